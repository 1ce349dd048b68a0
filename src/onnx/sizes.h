#pragma once

// Keeps the formulas for sizes from growing with the model.

#include "graph/nn/array.h"

namespace minitvm::onnx {

/// The same size as one symbol, so that what is computed from it stays short.
Dim named(ir::Builder& builder, const Dim& size);
/// The same value, with its long extents named.
nn::Array with_short_extents(nn::Array x);

/// Consecutive slices of these sizes, which must fill the axis.
nn::Arrays parts_of(const nn::Array& x, int64_t axis, const Dims& sizes);

}  // namespace minitvm::onnx
