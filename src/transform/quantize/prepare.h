#pragma once

#include <map>
#include <string>

#include "transform/quantize/editor.h"

namespace minitvm::quantize {

/// Rewrites a float model so that every product and convolution that could be quantized is an ONNX
/// node with a name, whatever the model came from, and folds its batch norms. The nodes that
/// are folded away are added to `folded`, as OnnxSource keeps them.
ir::Module prepared(const ir::Module& module, std::map<std::string, int64_t>& folded);

/// The editor's current Conv, Gemm or MatMul with new operands: an input, weights, and perhaps a
/// vector of biases, whether or not it had one before.
nn::Array with_layer_operands(Editor& editor, const ir::Node& node, const nn::Arrays& operands);

}  // namespace minitvm::quantize
