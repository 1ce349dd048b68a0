#include "onnx/export/marked.h"

#include <array>

#include "support/base/containers.h"
#include "transform/quantize/editor.h"

namespace minitvm::onnx {

std::string op_type_of(const ir::Node& marked) {
  return ir::name_of(marked.op).substr(std::string_view("onnx.").size());
}

encode::Attributes attributes_of(const ir::Node& marked) {
  // A Gemm before opset 7 had "broadcast". Its only floats, alpha and beta, are 1 in a marked node.
  const std::array<std::string, 4> others{quantize::kFileInputs, quantize::kFileOperands,
                                          quantize::kFourBits, "broadcast"};
  encode::Attributes attributes;
  for (const auto& [name, setting] : marked.as<ir::Composite>()->settings) {
    if (contains(others, name)) continue;
    if (const auto* number = std::get_if<int64_t>(&setting)) attributes.emplace(name, *number);
    if (const auto* numbers = std::get_if<Ints>(&setting)) attributes.emplace(name, *numbers);
    if (const auto* text = std::get_if<std::string>(&setting)) attributes.emplace(name, *text);
  }
  return attributes;
}

bool is_exported_whole(const ir::Function& function, const ir::Node& node) {
  if (!quantize::is_marked(node) || node.operands.size() < 2) return false;
  constexpr std::array<std::string_view, 6> kOperators{
      "QuantizeLinear", "DequantizeLinear", "Conv", "Gemm", "MatMul", "Gather"};
  const bool clips_bytes =
      op_type_of(node) == "Clip" && is_integer(function.type(node.operands[0]).dtype);
  // Mixed precision may have narrowed the operands since, and then only the body is right.
  const auto is_narrow = [](const ir::Type& type) { return is_narrow_float(type.dtype); };
  return (clips_bytes || contains(kOperators, op_type_of(node))) &&
         std::ranges::none_of(function.types_of(joined(node.operands, node.results)), is_narrow);
}

}  // namespace minitvm::onnx
