#pragma once

#include <minitvm/tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/ir/program.h"
#include "support/base/machine.h"

namespace minitvm::codegen {

/// A cache of object code for one machine, by the text of each nest.
using CompiledNests = std::map<std::string, std::string>;

/// A model as it is lowered for one kind of processor.
struct Variant {
  std::string name;
  const Machine* machine;
  const host::Program* program;
  /// This makes the packed weights at the first run, unless they are stored ready.
  const host::Program* packing = nullptr;
  int64_t packed_bytes = 0;
};

/// What a library's users need to know of it, apart from its inputs and outputs.
struct Traits {
  /// The names of its variants, from the fastest on, and the extensions that the last one needs.
  std::vector<std::string> variants;
  std::vector<std::string> features;
  bool is_language_model = false;
  bool is_random = false;
};

/// A model that is compiled but not yet linked, and so has no name.
struct ObjectCode {
  const System* system = kThisSystem;
  /// One archive of object files holds all the variants. WebAssembly has an archive for each,
  /// because an engine refuses a whole module for one instruction that it lacks.
  std::vector<std::string> archives;
  Tensor weights;
  Traits traits;

  std::string_view weight_bytes() const {
    return {static_cast<const char*>(weights.data()), static_cast<size_t>(weights.bytes())};
  }
};

/// The library that one archive of object code is to become.
struct Linkage {
  /// Where the weights will be. If MiniTVM's own loader supplies them, the library does not check
  /// them.
  enum class Weights : uint8_t { FromLoader, Inside, InFile };

  std::string file_name;
  bool is_static = false;
  /// Each function is exported as PREFIX_FUNCTION.
  std::string prefix;
  std::vector<std::string> functions;
  Weights weights = Weights::FromLoader;
  std::string weights_file;
  size_t archive = 0;
};

/// Takes the bytes of a file, a piece at a time.
using Sink = std::function<void(std::string_view)>;

/// Everything that needs LLVM. It is a library of its own, loaded at first use, so that a process
/// which only runs compiled models does not pay for it in memory.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The variants are for one system, and read these same stored weights.
  virtual ObjectCode compile(std::span<const Variant> variants, const Tensor& weights) const = 0;
  /// Compiles one of many programs without weights that have nests in common, as a tuner's trials
  /// do. It compiles only the nests that are not yet `known`.
  virtual ObjectCode compile(const host::Program& program, const Machine& machine,
                             CompiledNests& known) const = 0;

  /// Links the code with the runtime. On Windows it also returns the import library.
  virtual std::string link(const ObjectCode& code, const Linkage& linkage,
                           const Sink& library) const = 0;

  /// These give the LLVM IR and the assembly. For a GPU they give its C source, and the code that
  /// the driver gets.
  virtual std::string llvm_text(const host::Program& program, const Machine& machine) const = 0;
  virtual std::string assembly_text(const host::Program& program, const Machine& machine) const = 0;

  /// A processor's extensions, or nothing if it is unknown.
  virtual std::optional<std::vector<std::string>> features_of(const System& system,
                                                              const std::string& cpu) const = 0;
};

const Backend& backend();

/// Compiles a program whose weights are stored ready for it.
ObjectCode compile(const host::Program& program, const Tensor& weights, const Machine& machine);

/// Links a shared object for this process to load, which then supplies the weights. Throws Error if
/// the code is for another system.
std::string link_for_loading(const ObjectCode& code);

void expect_this_system(const System& system);

/// The folder that holds MiniTVM's own libraries.
std::filesystem::path installation_folder();

/// Tells this build of MiniTVM, with the LLVM and any NVRTC that it uses, from every other.
std::string compiler_identity(const Machine& machine);

}  // namespace minitvm::codegen

/// The one function that the library with LLVM exports.
extern "C" const minitvm::codegen::Backend* minitvm_backend();
