#include "graph/markers.h"

#include "autodiff/derive.h"
#include "graph/tuples.h"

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
                      const std::string& forward, const std::string& backward) {
  return builder.composite(
      {std::string(kCustomVjp), {{"forward", forward}, {"backward", backward}}}, operands, body);
}

}  // namespace minitvm::autodiff
