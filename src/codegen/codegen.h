#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "base/machine.h"
#include "kernel/program.h"

namespace minitvm::codegen {

/// Compiles a program and links it with the runtime and its weights into a shared object.
void write_library(const host::Program& program, std::span<const std::byte> weights,
                   const Machine& machine, const std::filesystem::path& path);

/// Machine code for one machine, by the text of its nest.
using CompiledNests = std::map<std::string, std::string>;
/// For many programs that have nests in common. It compiles only those that are not yet `known`.
void write_library(const host::Program& program, const Machine& machine, CompiledNests& known,
                   const std::filesystem::path& path);

std::string llvm_text(const host::Program& program, const Machine& machine);
std::string assembly_text(const host::Program& program, const Machine& machine);

/// Tells this build of MiniTVM, with the LLVM that it runs on, from every other.
std::string compiler_identity();

}  // namespace minitvm::codegen
