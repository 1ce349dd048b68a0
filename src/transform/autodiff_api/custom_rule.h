#pragma once

#include <minitvm/graph_builder.h>

namespace minitvm::autodiff {

/// Builds the `custom_vjp` of derive.h from bodies, in place of named functions. The bodies may
/// capture the values around them, which get no gradient from the rule.
Values with_custom_rule(GraphBuilder& builder, const Values& operands,
                        const GraphBuilder::Body& body, const GraphBuilder::Body& forward,
                        const GraphBuilder::Body& backward, bool is_inside_rule);

/// Builds the same from a forward-mode rule, which takes the operands and then their tangents. The
/// reverse rule is its transpose.
Values with_custom_jvp(GraphBuilder& builder, const Values& operands,
                       const GraphBuilder::Body& body, const GraphBuilder::Body& jvp,
                       bool is_inside_rule);

/// Builds a custom_vjp with no rule, for a call that is made from inside a rule. This is what ends
/// the tracing of a recursive rule. If `has_plain_jvp`, forward mode goes through its body.
Values with_rule_left_out(GraphBuilder& builder, const Values& operands,
                          const GraphBuilder::Body& body, bool has_plain_jvp);

}  // namespace minitvm::autodiff
