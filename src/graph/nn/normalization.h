#pragma once

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// With the reduced axes kept, and narrow floats as float32.
struct Moments {
  Array mean;
  Array centred;
  Array variance;
};

/// In two passes: the mean square less the squared mean is lost to rounding when the mean is large.
Moments moments(const Array& x, const Ints& axes);

/// `scale` and `bias` broadcast to x.
Array layer_norm(const Array& x, const Ints& axes, double epsilon, const Array& scale,
                 const std::optional<Array>& bias);
Array rms_norm(const Array& x, const Ints& axes, double epsilon, const Array& scale);

// In these, x is [batch, channels, ...] and the other operands have an element for each channel.

Array group_norm(const Array& x, const Dim& groups, double epsilon, const Array& scale,
                 const Array& bias);
/// With given statistics, as at inference.
Array batch_norm(const Array& x, double epsilon, const Array& scale, const Array& bias,
                 const Array& mean, const Array& variance);

}  // namespace minitvm::nn
