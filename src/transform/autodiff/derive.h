#pragma once

// Differentiation of values in a graph that is being built. A derivative is more nodes in the same
// builder, so it can be differentiated again.
//
// A derivative has its value's type. For a tensor that is not a float it is zeros; for a pack, a
// pack of the derivatives of its float and pack fields, or null for zero.

#include <optional>
#include <string>
#include <vector>

#include "graph/ir/builder.h"
#include "transform/autodiff/copies.h"
#include "transform/autodiff/functions.h"

namespace minitvm::autodiff {

struct Derived {
  /// The outputs again, from the run that the derivatives rely on. Using these in place of the
  /// originals leaves those dead, so that no loop or call runs twice.
  ir::Values outputs;
  ir::Values derivatives;
};

// Without `copies`, a derivative can be differentiated again only by values that it did not copy:
// those that are not computed from its `wrt`. See copies.h.

/// The gradient of sum(outputs * cotangents) by each of `wrt`, which may be any values in scope.
/// An absent cotangent is zero. Throws Error if `missing_derivatives` lists anything.
Derived reverse(ir::Builder& builder, Functions& functions, const ir::Values& outputs,
                const Optionals& cotangents, const ir::Values& wrt, const SharedRules& rules = {},
                Copies* copies = nullptr);

/// The change of each output as `wrt` move along `tangents`.
Derived forward(ir::Builder& builder, Functions& functions, const ir::Values& outputs,
                const ir::Values& wrt, const ir::Values& tangents, Copies* copies = nullptr);

/// The operations between `wrt` and `outputs` that have no derivative, each with the node that it
/// came from. Any inside called functions are found later, when Functions::complete differentiates
/// those.
std::vector<std::string> missing_derivatives(const ir::Builder& builder, const ir::Values& outputs,
                                             const ir::Values& wrt, const SharedRules& rules = {});

/// The names of the primitives and composites that have a rule of their own, in order.
std::vector<std::string> builtin_rules();

/// A new value that equals x. Differentiating by it leaves out the other uses of x, which is what
/// keeps a function's argument apart from the same value captured by a closure.
ir::Value alias(ir::Builder& builder, ir::Value x);

ir::Value stop_gradient(ir::Builder& builder, ir::Value x);

/// The body's results. Reverse mode keeps nothing from inside it, and runs it again instead.
ir::Values checkpoint(ir::Builder& builder, const ir::Values& operands,
                      const ir::Builder::Body& body);

/// The names of functions of the module.
struct CustomRule {
  /// Takes the operands, and gives the results and then any residuals.
  std::string forward;
  /// Takes the residuals and then a cotangent for each result, and gives each operand's gradient.
  std::string backward;
  /// Takes the operands and then their tangents, and gives the results and then theirs.
  std::optional<std::string> jvp = {};
};

/// This setting marks a custom_vjp that is called from inside another's rule. Only higher
/// derivatives meet such a call. Forward mode goes through its body, as if the rule had spelled
/// that out.
inline constexpr std::string_view kInsideRule = "inside_rule";

/// The body's results, with a derivative rule. It is an Error to differentiate by a value that the
/// body captures, in reverse mode without a rule, or in forward mode with no `jvp` outside a rule.
ir::Values custom_vjp(ir::Builder& builder, const ir::Values& operands,
                      const ir::Builder::Body& body, const std::optional<CustomRule>& rule,
                      bool is_inside_rule);

}  // namespace minitvm::autodiff
