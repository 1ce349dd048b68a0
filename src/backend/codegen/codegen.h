#pragma once

#include <minitvm/tensor.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/ir/program.h"
#include "support/base/machine.h"

namespace minitvm::codegen {

/// A cache of object code for one machine, by the text of each nest.
using CompiledNests = std::map<std::string, std::string>;

/// The bytes of a shared object. The weights lie apart from the rest, so that they are not copied.
struct LibraryImage {
  std::string head;
  Tensor weights;
  std::string tail;

  std::vector<std::string_view> pieces() const {
    const auto* blob = static_cast<const char*>(weights.data());
    return {head, {blob, static_cast<size_t>(weights.bytes())}, tail};
  }
};

/// Everything that needs LLVM. It is a library of its own, loaded at first use, so that a process
/// which only runs compiled models does not pay for it in memory.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Compiles a program and links it with the runtime and its weights into a shared object.
  virtual LibraryImage build(const host::Program& program, const Tensor& weights,
                             const Machine& machine) const = 0;
  /// Builds one of many programs without weights that have nests in common, as a tuner's trials do.
  /// It compiles only the nests that are not yet `known`, and gives the whole shared object.
  virtual std::string build(const host::Program& program, const Machine& machine,
                            CompiledNests& known) const = 0;

  /// These give the LLVM IR and the assembly. For a GPU they give its C source, and the code that
  /// the driver gets.
  virtual std::string llvm_text(const host::Program& program, const Machine& machine) const = 0;
  virtual std::string assembly_text(const host::Program& program, const Machine& machine) const = 0;

  /// A processor's extensions, or nothing if it is unknown.
  virtual std::optional<std::vector<std::string>> features_of(Architecture architecture,
                                                              const std::string& cpu) const = 0;
};

const Backend& backend();

/// The folder that holds MiniTVM's own libraries.
std::filesystem::path installation_folder();

/// Tells this build of MiniTVM, with the LLVM and any NVRTC that it uses, from every other.
std::string compiler_identity(const Machine& machine);

}  // namespace minitvm::codegen

/// The one function that the library with LLVM exports.
extern "C" const minitvm::codegen::Backend* minitvm_backend();
