#include "graph/ir/markers.h"

#include "graph/ir/debugging.h"
#include "graph/ir/tuples.h"
#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {

using namespace ir;

ir::Value alias(Builder& builder, ir::Value x) {
  const ir::Values leaves = map_each(take_apart(builder, {x}), [&](ir::Value leaf) {
    return builder.type(leaf).is_tensor()
               ? builder.apply(Reshape{builder.shape(leaf)}, {leaf})
               : builder.apply(AddPacks{}, {leaf, builder.apply(Pack{})});
  });
  return put_together(builder, {builder.type(x)}, leaves)[0];
}

ir::Value stop_gradient(Builder& builder, ir::Value x) {
  return builder.composite({std::string(kStopGradient)}, {x}, std::identity())[0];
}

ir::Values checkpoint(Builder& builder, const ir::Values& operands, const Builder::Body& body) {
  return builder.composite({std::string(kCheckpoint)}, operands, body);
}

ir::Values custom_vjp(Builder& builder, const ir::Values& operands, const Builder::Body& body,
                      const std::optional<CustomRule>& rule, bool is_inside_rule) {
  Composite op{std::string(kCustomVjp)};
  if (rule) op.settings = {{"forward", rule->forward}, {"backward", rule->backward}};
  if (rule && rule->jvp) op.settings.emplace("jvp", *rule->jvp);
  if (is_inside_rule) op.settings.emplace(kInsideRule, int64_t{1});
  // A rule that calls its own function would print that function's lines a second time.
  if (is_inside_rule) op.settings.emplace(kSilent, int64_t{1});
  return builder.composite(op, operands, body);
}

}  // namespace minitvm::autodiff
