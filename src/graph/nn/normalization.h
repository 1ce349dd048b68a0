#pragma once

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Moments keep the reduced axes, and are float32 for 16-bit floats.
struct Moments {
  Array mean;
  Array centred;
  Array variance;
};

/// This takes two passes, because the mean square less the squared mean is lost to rounding when
/// the mean is large.
Moments moments(const Array& x, const Ints& axes);

/// `scale` and `bias` broadcast to x.
Array layer_norm(const Array& x, const Ints& axes, double epsilon, const Array& scale,
                 const std::optional<Array>& bias);
Array rms_norm(const Array& x, const Ints& axes, double epsilon, const Array& scale);

// In these, x is [batch, channels, ...] and the other operands have an element for each channel.

Array group_norm(const Array& x, const Dim& groups, double epsilon, const Array& scale,
                 const Array& bias);
/// This uses the given statistics, as at inference.
Array batch_norm(const Array& x, double epsilon, const Array& scale, const Array& bias,
                 const Array& mean, const Array& variance);

}  // namespace minitvm::nn
