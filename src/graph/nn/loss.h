#pragma once

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Gives the loss of each sample, for classes along the last axis. The labels are integers, without
/// that axis, or probabilities. A class that has no share adds nothing, even if its logit is
/// -infinity. A sample whose integer label is `ignore_index` has a loss of 0.
Array cross_entropy(const Array& logits, const Array& labels, int64_t ignore_index);

}  // namespace minitvm::nn
