#pragma once

#include <functional>

#include "graph/nn/array.h"

namespace minitvm::onnx {

/// This is nn::scan, for operands and results of which some may be strings. It can stack strings
/// only if it has some among its operands.
nn::Arrays scan_with_strings(ir::Scan op, nn::Arrays operands,
                             const std::function<nn::Arrays(const nn::Arrays&)>& body);

}  // namespace minitvm::onnx
