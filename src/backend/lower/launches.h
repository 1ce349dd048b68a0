#pragma once

#include "backend/lower/frame.h"
#include "backend/lower/kernel_table.h"
#include "backend/lower/overflow_flags.h"

namespace minitvm::lower {

/// Emits the launches of a kernel's nests, with temporary memory for what passes between them. A
/// nest that reads only constants goes into the weight plan instead, and runs at compile time.
void emit_launches(Frame& frame, const FusedKernel& fused, const ScheduledKernel& scheduled,
                   const std::vector<host::Address>& outputs, size_t site,
                   OverflowFlags& overflows);

}  // namespace minitvm::lower
