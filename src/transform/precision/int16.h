#pragma once

// Products of float32 operands that are computed in int16, which every x86 with AVX2 multiplies up
// to twice as fast as float32. Each row of the left operand and each column of the right one is
// scaled to a Euclidean length of 32767, and rounded:
//
//   x . w  =  round(x / sx) . round(w / sw) * sx * sw,   where sx = |x| / 32767, sw = |w| / 32767
//
// No element exceeds its vector's length, so each fits int16. By the Cauchy-Schwarz inequality no
// partial sum exceeds the product of the two lengths, so each fits int32. An outlier adds little to
// a long vector's length, so it costs far fewer bits than it would if the largest element set the
// scale.

#include "graph/nn/array.h"

namespace minitvm::precision {

/// Whether the node is a primitive float32 product that sums whole rows of its left operand, and
/// is large enough to pay for scaling them. That includes a pointwise convolution.
bool suits_int16(const ir::Function& function, const ir::Node& node);

nn::Array int16_product(ir::Op op, const nn::Array& x, const nn::Array& weights);

}  // namespace minitvm::precision
