#pragma once

#include "backend/lower/frame.h"
#include "backend/lower/kernel_table.h"
#include "backend/lower/overflow_flags.h"

namespace minitvm::lower {

/// Runs a kernel's nests: at compile time those that can be, and the others from the frame's code,
/// with temporary memory for what passes between them.
void emit_launches(Frame& frame, const FusedKernel& fused, const ScheduledKernel& scheduled,
                   const host::Address& output, size_t site, OverflowFlags& overflows);

}  // namespace minitvm::lower
