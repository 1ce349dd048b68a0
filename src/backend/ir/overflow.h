#pragma once

// How a float16 overflow gets from a kernel to the host program. A nest cannot end a run from a
// worker thread or a GPU, so it only raises flags, which the host program reads later.

#include <map>
#include <string>

#include "backend/ir/loops.h"

namespace minitvm::kernel {

/// A nest's parameter that points to its kernel's flags, one for each checked node.
const Buffer& overflow_flags();
/// A nest's parameter that points to one more flag, which is raised with any other. All kernels
/// share it, so the host program has only this one to read while all is well.
const Buffer& any_overflow_flag();

bool has_overflow_check(const Expr& expr);

/// The nodes that a kernel checks, by their flags.
std::map<int64_t, std::string> checked_nodes(const Kernel& kernel);

/// Gives a nest the two parameters above if it has checks. Without them, as in the tuner's trials,
/// its checks do nothing.
void add_overflow_flags(Nest& nest);
bool has_overflow_flags(const Nest& nest);

}  // namespace minitvm::kernel
