#include "transform/quantize/attention.h"

#include <algorithm>

#include "graph/ir/markers.h"
#include "transform/precision/operations.h"
#include "transform/quantize/editor.h"
#include "transform/quantize/network.h"

namespace minitvm::quantize {
namespace {

bool is_softmax_of_rows(const ir::Node* node, size_t rank) {
  const auto is_along_rows = [&](const ir::Node& inner) {
    return is_tagged(inner, "softmax") &&
           setting_or(inner, "axes", Ints()) == Ints{static_cast<int64_t>(rank) - 1};
  };
  return node != nullptr && precision::is_or_holds(*node, is_along_rows) &&
         is_one_of(*node, {"Softmax"});
}

}  // namespace

bool gives_scores(const optimize::UseDef& use_def, const ir::Node& product) {
  const ir::Node* next = use_def.only_reader(product.results[0]);
  while (next != nullptr && is_one_of(*next, {"Add", "Div", "Mul", "Reshape", "Sub", "Where"})) {
    next = use_def.only_reader(next->results[0]);
  }
  return next != nullptr && is_one_of(*next, {"Softmax"});
}

bool takes_softmax(const optimize::UseDef& use_def, const ir::Node& product, size_t rank) {
  const ir::Node* source = use_def.producer(product.operands[0]);
  // PyTorch writes where(isnan(weights), 0, weights).
  if (source != nullptr && is_tagged(*source, "onnx.Where") && source->operands.size() == 3) {
    const ir::Node* test = use_def.producer(source->operands[0]);
    const Tensor* fill = floats_of(use_def, source->operands[1]);
    if (test == nullptr || !is_tagged(*test, "onnx.IsNaN") ||
        test->operands[0] != source->operands[2] || fill == nullptr || fill->size() != 1 ||
        fill->values<float>()[0] != 0) {
      return false;
    }
    source = use_def.producer(source->operands[2]);
  }
  return is_softmax_of_rows(source, rank);
}

bool is_cache(const optimize::UseDef& use_def, ir::Value value) {
  const ir::Node* node = use_def.producer(value);
  if (node == nullptr) return false;
  const auto is_input = [&](ir::Value operand) {
    const ir::Input* input = use_def.input(operand);
    return input != nullptr && !input->weight;
  };
  if (is_one_of(*node, {"Concat"}) && std::ranges::any_of(node->operands, is_input)) return true;
  return is_one_of(*node, {"Expand", "Mul", "Reshape", "Transpose", "Unsqueeze"}) &&
         is_cache(use_def, node->operands[0]);
}

}  // namespace minitvm::quantize
