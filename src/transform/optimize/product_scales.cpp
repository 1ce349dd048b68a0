// Exporters scale attention's queries and keys after they have been cut into heads. A product reads
// a view where it lies, but a scaled view has to be copied first. So (q * a) . (k * b) becomes
// (q . k) * (a * b), and the scale joins the product's epilogue.

#include "graph/nn/array.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

/// A smaller scale may be there to keep the product from overflowing.
constexpr double kLeastScale = 1.0 / 256;

/// Gives the operand without its scale, and multiplies `scale` by that.
Value unscaled(Builder& b, Value operand, double& scale) {
  const Node* node = b.definition(operand);
  if (node == nullptr) return operand;
  // Rounding to bfloat16 has the same relative error at any scale.
  if (node->is<Transpose, Reshape>() || rounds_to_bfloat16(*node)) {
    const Op view = node->op;
    const Value source = node->operands[0];
    const Value bare = unscaled(b, source, scale);
    return bare == source ? operand : b.apply(view, {bare});
  }
  if (node->op != Op(Map{ScalarOp::Mul}) || b.dtype(operand) != DataType::Float32) return operand;
  const Node* source = b.definition(node->operands[0]);
  const double factor = splat_of(b, node->operands[1]).value_or(0);
  if (source == nullptr || !source->is<Transpose, Reshape, Slice>() ||
      !(factor >= kLeastScale && factor <= 1)) {
    return operand;
  }
  scale *= factor;
  return node->operands[0];
}

}  // namespace

bool is_batch_of_products(const Node& node) {
  const auto* op = node.as<Contract>();
  return op != nullptr && op->batch > 0 && op->accumulator == DataType::Float32;
}

Module scale_after_products(const Module& module) {
  return rewrite_module(
      module, [](Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
        if (!is_batch_of_products(node)) return rewriter.copy(node, op, operands);
        Builder& b = rewriter.builder();
        double scale = 1;
        const Values bare = map_each(operands, [&](Value x) { return unscaled(b, x, scale); });
        const nn::Array product(b, b.apply(op, bare));
        return Values{(scale == 1 ? product : product * scale).value()};
      });
}

}  // namespace minitvm::optimize
