#pragma once

#include <shared_mutex>
#include <string>
#include <vector>

#include "backend/codegen/codegen.h"

namespace minitvm::codegen {

/// Compiling takes this lock shared, and linking takes it exclusively, because lld is not reentrant
/// and resets LLVM's global options, which compiling reads.
std::shared_mutex& llvm_globals();

/// Links object files, the runtime and the weights into a shared object, in this process's memory.
LibraryImage link(const std::vector<std::string>& objects, const Tensor& weights,
                  Architecture architecture);

}  // namespace minitvm::codegen
