#pragma once

// Helpers that the public functions of autodiff have in common.

#include <minitvm/autodiff_rules.h>

#include <string_view>

#include "support/base/handle.h"
#include "transform/autodiff/activity.h"
#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {

struct GradientRegistry::State {
  Rules rules;
};

/// The user's rules in the registry, or null if it has none.
SharedRules rules_of(const GradientRegistry& registry);

/// Whether the type is a float tensor, or a tuple that holds one.
bool holds_floats(const ir::Type& type);
/// Throws Error unless the type holds floats or packs.
void expect_differentiable(const ir::Type& type, std::string_view what);

/// The default cotangent of a value. Throws Error for a pack, whose fields are not known.
ir::Value ones_like(ir::Builder& builder, ir::Value value);

/// `first` is the result of `reverse` by `wrt`. The outputs are its outputs and then its gradients,
/// and the derivatives are the Hessian times `tangents`.
Derived hessian_product(ir::Builder& builder, Functions& functions, const Derived& first,
                        const ir::Values& wrt, const ir::Values& tangents, const SharedRules& rules,
                        Copies* copies = nullptr);

/// The values that `roots` are made from, themselves included, each after those that it uses.
ir::Values ancestors(const ir::Builder& builder, const ir::Values& roots);

}  // namespace minitvm::autodiff
