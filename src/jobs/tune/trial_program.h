#pragma once

#include <cstdint>
#include <vector>

#include "backend/ir/program.h"

namespace minitvm::tuning {

enum class Phase : uint8_t {
  Prepare,  // fills the weights, as compiling a model does
  Run,
};

/// A program that holds no data, so that it compiles quickly and its caller decides what lies in
/// which cache. Its inputs are bytes: the phase and the values of `all_sizes` as int64, then the
/// weights, whose size is fixed, then each of the kernel's parameters.
host::Program trial_program(const kernel::Kernel& kernel, const std::vector<kernel::Nest>& nests);

inline constexpr size_t kWeightsInput = 1;

}  // namespace minitvm::tuning
