#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/machine.h"
#include "kernel/program.h"

namespace minitvm::codegen {

/// Machine code for one machine, by the text of its nest.
using CompiledNests = std::map<std::string, std::string>;

/// All that needs LLVM. It is a library of its own, loaded at first use, so that a process which
/// only runs compiled models does not pay for it in memory.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Compiles a program and links it with the runtime and its weights into a shared object.
  virtual void write_library(const host::Program& program, std::span<const std::byte> weights,
                             const Machine& machine, const std::filesystem::path& path) const = 0;
  /// For many programs that have nests in common. It compiles only those that are not yet `known`.
  virtual void write_library(const host::Program& program, const Machine& machine,
                             CompiledNests& known, const std::filesystem::path& path) const = 0;

  /// For a GPU, these give its source and what the driver is given.
  virtual std::string llvm_text(const host::Program& program, const Machine& machine) const = 0;
  virtual std::string assembly_text(const host::Program& program, const Machine& machine) const = 0;

  /// A processor's extensions, or nothing if it is unknown.
  virtual std::optional<std::vector<std::string>> features_of(Architecture architecture,
                                                              const std::string& cpu) const = 0;
};

const Backend& backend();

/// Tells this build of MiniTVM, with the LLVM and any NVRTC that it uses, from every other.
std::string compiler_identity(const Machine& machine);

}  // namespace minitvm::codegen

/// What the back end's library exports.
extern "C" const minitvm::codegen::Backend* minitvm_backend();
