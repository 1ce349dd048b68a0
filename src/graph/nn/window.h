#pragma once

// Convolution and pooling work on [batch, channels, spatial...] as in ONNX and PyTorch.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// This says how windows slide. Each list has an element for each spatial axis.
struct Sliding {
  Ints strides;
  Ints dilations;
  Dims low;  // padding
  Dims high;
};

/// Gives the length that a window covers.
inline Dim window_span(const Dim& size, int64_t dilation) { return (size - 1) * dilation + 1; }

/// The filter is [out, in / groups, window...]. With an accumulator, the result has that type.
Array conv(const Array& x, const Array& filter, const std::optional<Array>& bias,
           const Sliding& sliding, int64_t groups = 1,
           std::optional<DataType> accumulator = std::nullopt);

/// The filter is [in, out / groups, window...]. Padding is cut off the result, or added if
/// negative.
Array conv_transpose(const Array& x, const Array& filter, const std::optional<Array>& bias,
                     const Sliding& sliding, int64_t groups = 1);

struct Pooling {
  Ints sizes;
  Sliding sliding;
  /// Whether a last window may run over the padding, provided that it starts before it.
  bool ceil_mode = false;
};

Array max_pool(const Array& x, const Pooling& pooling);
/// Gives the row-major position in x of each window's first maximum.
Array max_pool_positions(const Array& x, const Pooling& pooling);
Array sum_pool(const Array& x, const Pooling& pooling);
/// Counts the elements that each window averages, in the type of x.
Operand window_counts(const Array& x, const Pooling& pooling, bool count_padding);
Array average_pool(const Array& x, const Pooling& pooling, bool count_padding);

}  // namespace minitvm::nn
