// A language model's weights in blocks are written as ONNX Runtime's own operators, as its model
// builder writes them. Unlike the standard ones, they can look up rows of 4 bits without
// dequantizing the table, and they say that the activations may be rounded.

#pragma once

#include "transform/quantize/editor.h"
#include "transform/quantize/rounding.h"

namespace minitvm::quantize {

/// Whether the operators take blocks of this size.
bool suits_n_bits(int64_t block);

/// Adds a MatMulNBits. `owner` is the layer whose weights these are.
nn::Array matmul_n_bits(Editor& editor, const nn::Array& x, const Layer& owner,
                        const RoundedWeights& rounded);

/// Adds a GatherBlockQuantized. The rows must be whole blocks.
nn::Array gather_n_bits(Editor& editor, const nn::Array& indices, const Layer& owner,
                        const RoundedWeights& rounded);

}  // namespace minitvm::quantize
