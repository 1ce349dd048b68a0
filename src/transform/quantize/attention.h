#pragma once

// Exporters write attention as two MatMuls with a Softmax between them. Both multiply two
// activations, and these functions tell them from other such products.

#include "transform/optimize/use_def.h"

namespace minitvm::quantize {

/// Whether the product's result is scaled, masked or reshaped on its way to a softmax, and goes
/// nowhere else.
bool gives_scores(const optimize::UseDef& use_def, const ir::Node& product);

/// Whether each row of the product's left operand, which has this rank, comes from a softmax or is
/// all zeros.
bool takes_softmax(const optimize::UseDef& use_def, const ir::Node& product, size_t rank);

/// Whether the value is a key-value cache: an input of the model, with new elements appended.
bool is_cache(const optimize::UseDef& use_def, ir::Value value);

}  // namespace minitvm::quantize
