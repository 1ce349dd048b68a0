#pragma once

#include "lower/frame.h"
#include "lower/kernel_table.h"
#include "lower/overflow_flags.h"

namespace minitvm::lower {

/// Runs a kernel's nests: at compile time those that can be, and the others from the frame's code,
/// with temporary memory for what passes between them.
void emit_launches(Frame& frame, const FusedKernel& fused, const ScheduledKernel& scheduled,
                   const host::Address& output, size_t site, OverflowFlags& overflows);

}  // namespace minitvm::lower
