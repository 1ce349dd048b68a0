#pragma once

#include <functional>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "support/base/machine.h"

namespace llvm {
class Module;
}

namespace minitvm::codegen {

/// Generating code takes this lock shared, and linking takes it exclusively, because lld is not
/// reentrant and resets LLVM's global options, which generating reads.
std::shared_mutex& llvm_globals();

enum class Output : uint8_t { Llvm, Assembly, Object };

/// Makes an empty module, lets `define` fill it, and compiles it.
std::string generate(const Machine& machine, const std::string& name, Output output,
                     const std::function<void(llvm::Module&)>& define);

/// A processor's extensions, or nothing if LLVM does not know it.
std::optional<std::vector<std::string>> llvm_features_of(const System& system,
                                                         const std::string& cpu);

}  // namespace minitvm::codegen
