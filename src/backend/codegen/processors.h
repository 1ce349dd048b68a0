#pragma once

#include <vector>

#include "support/base/machine.h"

namespace minitvm::codegen {

/// The kinds of processor that a portable library for this system has variants for, from the
/// fastest to the one that needs the least.
std::vector<ProcessorLevel> processor_levels(const System& system);

/// Describes a processor by its name in LLVM and its extensions.
Machine machine_with(const System& system, std::string cpu, std::vector<std::string> features);

}  // namespace minitvm::codegen
