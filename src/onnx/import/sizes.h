#pragma once

// A symbolic size is a formula, which could double in length at each layer of a model. These
// functions replace a long formula by a new symbol, whose value is computed at run time.

#include "graph/nn/array.h"

namespace minitvm::onnx {

/// Gives the same size as one symbol, so that what is computed from it stays short.
Dim as_symbol(ir::Builder& builder, const Dim& size);
/// Gives the same value, with each long extent replaced by a symbol.
nn::Array with_short_extents(nn::Array x);

/// Gives consecutive slices of these sizes, which must fill the axis.
nn::Arrays parts_of(const nn::Array& x, int64_t axis, const Dims& sizes);

}  // namespace minitvm::onnx
