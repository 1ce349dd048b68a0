#include "transform/autodiff_api/common.h"

#include <set>

#include "graph/nn/array.h"
#include "support/base/error.h"

namespace minitvm::autodiff {

using ir::Type;

SharedRules rules_of(const GradientRegistry& registry) {
  const auto& state = detail::Internals::held_by(registry);
  return state ? SharedRules(state, &state->rules) : nullptr;
}

bool holds_floats(const Type& type) {
  return type.is_tensor() ? is_float(type.dtype) : std::ranges::any_of(type.elements, holds_floats);
}

void expect_differentiable(const Type& type, std::string_view what) {
  if (is_differentiable(type)) return;
  fail("{} is {}, and only floats have derivatives", what, to_string(type));
}

ir::Value ones_like(ir::Builder& builder, ir::Value value) {
  const Type& type = builder.type(value);
  if (type.kind == Type::Kind::Pack) fail("a result that is a pack must be given its cotangent");
  if (type.is_tensor()) {
    return nn::full(builder, type.shape, Scalar::from_int(type.dtype, 1)).value();
  }
  const ir::Values ones = map_each(sequence(0, type.elements.size()), [&](int64_t i) {
    return ones_like(builder, builder.apply(ir::Element{i}, {value}));
  });
  return builder.apply(ir::Tuple{}, ones);
}

Derived hessian_product(ir::Builder& builder, Functions& functions, const Derived& first,
                        const ir::Values& wrt, const ir::Values& tangents, const SharedRules& rules,
                        Copies* copies) {
  const ir::Values all = joined(first.outputs, first.derivatives);
  if (rules) {  // forward mode cannot use a user's rules
    Optionals cotangents(first.outputs.size());
    cotangents.insert(cotangents.end(), tangents.begin(), tangents.end());
    return reverse(builder, functions, all, cotangents, wrt, rules, copies);
  }
  const Derived second = forward(builder, functions, all, wrt, tangents, copies);
  return {second.outputs, part(second.derivatives, first.outputs.size())};
}

ir::Values ancestors(const ir::Builder& builder, const ir::Values& roots) {
  std::set<ir::Value> found;  // values are numbered as they are made
  std::set<const ir::Node*> seen;
  for (ir::Values waiting = roots; !waiting.empty();) {
    const ir::Value value = waiting.back();
    waiting.pop_back();
    found.insert(value);
    const ir::Node* node = builder.definition(value);
    if (node != nullptr && seen.insert(node).second) append(waiting, ir::uses_of(*node));
  }
  return {found.begin(), found.end()};
}

}  // namespace minitvm::autodiff
