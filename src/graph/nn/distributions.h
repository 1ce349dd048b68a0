#pragma once

// Each of these turns the hashes of a key and of each element's position into samples. Floats are
// float32 or float64, and parameters broadcast to the shape.

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Gives floats in (0, 1), which are symmetric about 1/2.
Array open_uniform(const Array& key, const Dims& shape, DataType dtype);
/// This is like `normal`, but works in the given type throughout.
Array standard_normal(const Array& key, const Dims& shape, DataType dtype);
/// The bounds and the result are float64.
Array truncated_normal(const Array& key, const Dims& shape, const Array& lower, const Array& upper);

/// Gives uint64 below `count`, or 0 if that is 0.
Array integers_below(const Array& key, const Dims& shape, const Array& count);
/// Gives positions in a float64 vector, each as often as its weight says.
Array weighted_positions(const Array& key, const Dims& shape, const Array& weights);

}  // namespace minitvm::nn
