#pragma once

#include <minitvm/graph.h>

namespace minitvm::quantize {

/// The last step of quantization-aware training: stores as integers the weights that a trainable
/// model rounds as it runs. Throws Error if there are none.
Graph with_integer_weights(const Graph& graph);

}  // namespace minitvm::quantize
