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
      if (const auto exponent = splat_of(builder, operands[1])) {
        return {nn::power({builder, operands[0]}, *exponent).value()};
      }
    }
    return rewriter.copy(node, op, operands);
  };
  return rewrite_module(module, rule);
}

}  // namespace minitvm::optimize
