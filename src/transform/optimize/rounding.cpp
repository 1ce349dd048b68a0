// A product reads its operands through views, where they lie, but a rounded view would have to be
// copied first. So each rounding moves up past the views, into the kernel that makes the value. The
// queries, keys and values of attention are then three views of one rounded tensor.

#include <algorithm>

#include "graph/nn/array.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

/// For a slice to be rounded with its source, that may be this many times as large.
constexpr int64_t kMostSlices = 4;

Value rounded_at_source(Builder& b, const Op& cast, Value value) {
  const Node* node = b.definition(value);
  const auto size = [&](Value x) { return estimate(product(b.shape(x))); };
  if (node == nullptr || !node->is<Reshape, Transpose, Broadcast, Slice>() ||
      size(node->operands[0]) / kMostSlices > size(value)) {
    return b.apply(cast, {value});
  }
  const Node view = *node;
  return b.apply(view.op, {rounded_at_source(b, cast, view.operands[0])});
}

/// Gives the same value, with its elementwise work done before its reshapes and transposes. That is
/// possible as far back as each step has only one operand that is not a number.
Value with_views_last(Builder& b, Value result) {
  constexpr size_t kMostSteps = 24;
  Value value = result;
  std::vector<Node> steps;
  const auto is_number = [&](Value x) { return size_of(b.dtype(x)) <= 4 && splat_of(b, x); };
  for (const Node* node = b.definition(value);
       node != nullptr && node->is<Reshape, Transpose, Map, Cast>() && steps.size() < kMostSteps &&
       std::ranges::all_of(part(node->operands, 1), is_number);
       node = b.definition(value)) {
    steps.insert(steps.begin(), *node);
    value = node->operands[0];
  }
  if (std::ranges::none_of(steps, &Node::is<Transpose>)) return result;
  for (const Node& step : steps) {
    if (!step.is<Map, Cast>()) continue;
    Values operands{value};
    for (const Value number : part(step.operands, 1)) {
      const Scalar scalar = Scalar::from_double(b.dtype(number), splat_of(b, number).value());
      operands.push_back(nn::full(b, b.shape(value), scalar).value());
    }
    value = b.apply(step.op, operands);
  }
  for (const Node& step : steps) {
    if (!step.is<Map, Cast>()) value = b.apply(step.op, {value});
  }
  return value;
}

}  // namespace

bool rounds_to_bfloat16(const Node& node) { return node.op == Op(Cast{DataType::BFloat16}); }

bool may_round_early(const Node& node) {
  return rounds_to_bfloat16(node) || node.op == Op(Cast{DataType::UInt8}) ||
         node.op == Op(Cast{DataType::Int8});
}

Module round_early(const Module& module) {
  return rewrite_module(
      module, [](Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
        if (!may_round_early(node)) return rewriter.copy(node, op, operands);
        Builder& b = rewriter.builder();
        return Values{rounds_to_bfloat16(node) ? rounded_at_source(b, op, operands[0])
                                               : with_views_last(b, b.apply(op, operands))};
      });
}

}  // namespace minitvm::optimize
