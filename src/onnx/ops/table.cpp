#include "onnx/ops/table.h"

#include <map>

namespace minitvm::onnx {

Arrays Operator::apply(const Node& node) const {
  if (node.message().inputs.size() > max_inputs) {
    fail("it takes at most {} inputs, not {}", max_inputs, node.message().inputs.size());
  }
  const std::string listed = fmt::format(" {} ", attributes);
  for (const auto& attribute : node.message().attributes) {
    if (listed.find(fmt::format(" {} ", attribute.first)) == std::string::npos) {
      fail("the attribute '{}' is not supported", attribute.first);
    }
  }
  return std::visit([&](auto function) { return Arrays{function(node)}; }, build);
}

const Operator* find_operator(const proto::Node& node) {
  static const auto kTable = [] {
    std::map<std::string_view, Operator> table;
    for (const Operators& family :
         {activation_operators(), control_operators(), elementwise_operators(),
          indexing_operators(), normalization_operators(), product_operators(),
          quantization_operators(), reduction_operators(), resize_operators(), shape_operators(),
          source_operators(), window_operators()}) {
      for (const Operator& op : family) {
        ensure(table.emplace(op.name, op).second, "an operator has two rows");
      }
    }
    return table;
  }();
  const auto found = kTable.find(node.op_type);
  return node.domain.empty() && found != kTable.end() ? &found->second : nullptr;
}

}  // namespace minitvm::onnx
