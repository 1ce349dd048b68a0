#pragma once

#include <cstdint>

#include "support/base/error.h"

namespace minitvm::onnx {

inline void expect_nodes_in_limit(int64_t count) {
  constexpr int64_t kLimit = 1'000'000;
  if (count > kLimit) fail("the model has more than {} nodes", kLimit);
}

}  // namespace minitvm::onnx
