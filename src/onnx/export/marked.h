// The nodes that quantization has marked are ONNX nodes already, and are written as they are.

#pragma once

#include <string>

#include "graph/ir/ir.h"
#include "onnx/export/encode.h"

namespace minitvm::onnx {

std::string op_type_of(const ir::Node& marked);
encode::Attributes attributes_of(const ir::Node& marked);

/// Whether export writes the node itself and not its body, so that runtimes see a quantized layer.
bool is_exported_whole(const ir::Function& function, const ir::Node& node);

}  // namespace minitvm::onnx
