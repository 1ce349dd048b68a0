#pragma once

// What the public functions share: the derivatives that a pass starts from, and checks on them.

#include <minitvm/autodiff_rules.h>

#include <string_view>

#include "support/base/handle.h"
#include "transform/autodiff/activity.h"
#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {

struct GradientRegistry::State {
  Rules rules;
};

/// Null if the registry has none of the user's.
SharedRules rules_of(const GradientRegistry& registry);

/// Whether it is a float tensor, or a tuple with one in it.
bool holds_floats(const ir::Type& type);
/// Throws Error unless it holds floats or packs.
void expect_differentiable(const ir::Type& type, std::string_view what);

/// Throws Error for a pack, whose fields are not known.
ir::Value ones_like(ir::Builder& builder, ir::Value value);

/// `first` is the result of `reverse` by `wrt`. The outputs are its outputs and then its gradients,
/// and the derivatives are the Hessian times `tangents`.
Derived hessian_product(ir::Builder& builder, Functions& functions, const Derived& first,
                        const ir::Values& wrt, const ir::Values& tangents,
                        const SharedRules& rules);

/// The values that `roots` are made from, themselves included, each after those that it uses.
ir::Values ancestors(const ir::Builder& builder, const ir::Values& roots);

}  // namespace minitvm::autodiff
