#pragma once

// Rounds a matrix in blocks so that the layer's outputs change least, rather than its weights. This
// is the method of GPTQ (Frantar and others, 2022), in the form that QuIP gives it. The inputs are
// taken one at a time, and the error of each is made up for by those that are not yet rounded, as
// far as the inputs are correlated. Each block's scale is searched for, since the best one usually
// clips a little.

#include "transform/quantize/rounding.h"

namespace minitvm::quantize {

/// `gram` is the sum of x * transpose(x) over the layer's inputs x. Without it the inputs are taken
/// to be independent and alike. The scales are float16 numbers, unless they are too small or large.
RoundedWeights round_with_compensation(const Layer& layer, const Grid& grid, int64_t block,
                                       const std::optional<Tensor>& gram);

}  // namespace minitvm::quantize
