// An attention operator whose queries, keys and values are all dequantized bytes is meant to run in
// integers, but a file has no way to say how the softmax inside it is rounded. This pass rounds it
// as the quantizer rounds a softmax that is a node of its own.

#include <cfloat>
#include <set>

#include "graph/ir/markers.h"
#include "graph/nn/quantize.h"
#include "graph/nn/reduction.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"
#include "transform/optimize/use_def.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using nn::Array;

bool is_from_bytes(const Function& function, const UseDef& use_def, Value value) {
  const Node* node = use_def.producer(use_def.origin(value));
  if (node == nullptr) return false;
  if (node->is<Broadcast, Reshape, Transpose>())
    return is_from_bytes(function, use_def, node->operands[0]);
  return is_tagged(*node, "onnx.DequantizeLinear") &&
         function.type(value).dtype == DataType::Float32 &&
         size_of(function.type(node->operands[0]).dtype) == 1 &&
         is_integer(function.type(node->operands[0]).dtype);
}

/// The products by the values, in the attentions that are quantized.
std::set<const Node*> second_products(const Module& module, const Function& function) {
  const UseDef use_def(module, function);
  std::set<const Node*> found;
  for_each_node(function.body, [&](const Node& node) {
    const auto is_quantized = [&](Value x) { return is_from_bytes(function, use_def, x); };
    if (!is_attention(node) || !std::ranges::all_of(part(node.operands, 0, 3), is_quantized))
      return;
    const auto& inner = node.regions[0].nodes;
    found.insert(&*std::find_if(inner.rbegin(), inner.rend(), std::mem_fn(&Node::is<Contract>)));
  });
  return found;
}

Array product_in_bytes(const Op& op, const Array& weights, const Array& values) {
  const Array one = nn::scalar(weights.builder(), 1.0, DataType::Float32);
  const Array zero = nn::scalar(weights.builder(), 0.0, DataType::UInt8);
  const Array largest = reduce(ScalarOp::Max, weights, {-1}, nn::Keep::Axes);
  const Array step = maximum(largest * (1.0 / UINT8_MAX), FLT_MIN);
  const Array bytes = nn::dequantize(nn::quantize(weights / step, one, zero), one, zero);
  return nn::emit(op, {bytes, values}) / maximum(sum(bytes, {-1}, nn::Keep::Axes), 1);
}

}  // namespace

bool is_attention(const Node& node) { return is_tagged(node, "attention"); }

Module round_attention_weights(const Module& module) {
  return rewrite_each(module, [&](const Function& function) {
    return [products = second_products(module, function)](Rewriter& rewriter, const Node& node,
                                                          const Op& op, const Values& operands) {
      if (!products.contains(&node)) return rewriter.copy(node, op, operands);
      const nn::Arrays x = nn::arrays_of(rewriter.builder(), operands);
      return Values{product_in_bytes(op, x[0], x[1]).value()};
    };
  });
}

}  // namespace minitvm::optimize
