#include "graph/nn/math.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {

using namespace ir;

Module expand_powers(const Module& module) {
  const auto rule = [](Rewriter& rewriter, const Node& node, const Op& op,
                       const Values& operands) -> Values {
    Builder& builder = rewriter.builder();
    if (const auto* map = node.as<Map>(); map != nullptr && map->op == ScalarOp::Pow) {
      const Node* spread = defined_by<Broadcast>(builder, operands[1]);
      const Tensor* exponent =
          constant_of(builder, spread != nullptr ? spread->operands[0] : operands[1]);
      if (exponent != nullptr && exponent->size() == 1) {
        return {nn::power({builder, operands[0]}, element(*exponent, 0).to_double()).value()};
      }
    }
    return rewriter.copy(node, op, operands);
  };
  return rewrite_each(module, [&](const Function&) { return Rewriter::Rule(rule); });
}

}  // namespace minitvm::optimize
