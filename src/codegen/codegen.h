#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "base/machine.h"
#include "kernel/program.h"

namespace minitvm::codegen {

/// Compiles a program and links it with the runtime and its weights into a shared object.
void write_library(const host::Program& program, std::span<const std::byte> weights,
                   const Machine& machine, const std::filesystem::path& path);

std::string llvm_text(const host::Program& program, const Machine& machine);
std::string assembly_text(const host::Program& program, const Machine& machine);

/// Tells this build of MiniTVM, with the LLVM that it runs on, from every other.
std::string compiler_identity();

}  // namespace minitvm::codegen
