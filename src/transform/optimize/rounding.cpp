// A product reads its operands through views, where they lie, but a rounded view would have to be
// copied first. So each rounding moves up past the views, into the kernel that makes the value. The
// queries, keys and values of attention are then three views of one rounded tensor.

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

}  // namespace

bool rounds_to_bfloat16(const Node& node) { return node.op == Op(Cast{DataType::BFloat16}); }

Module round_early(const Module& module) {
  return rewrite_module(module, [](Rewriter& rewriter, const Node& node, const Op& op,
                                   const Values& operands) {
    return rounds_to_bfloat16(node) ? Values{rounded_at_source(rewriter.builder(), op, operands[0])}
                                    : rewriter.copy(node, op, operands);
  });
}

}  // namespace minitvm::optimize
