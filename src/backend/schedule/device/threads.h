#pragma once

#include "backend/schedule/device/tensor_cores.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

inline constexpr int64_t kWarp = 32;

/// Turns a nest into what one thread of a block runs: its thread loops go, each local buffer gets
/// a place in registers or in shared memory, and barriers guard the latter. The loops over
/// `tensorized` are given to tensor cores. Throws Illegal, as when the device has too few threads.
kernel::Nest for_one_thread(kernel::Nest nest, const Machine& machine,
                            const TensorizedLoops& tensorized);

/// The variables of the statement's thread loops that run more than once: z, then y, then x.
Symbols thread_variables(const kernel::Stmt& stmt);

}  // namespace minitvm::schedule
