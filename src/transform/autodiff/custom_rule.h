#pragma once

#include <minitvm/graph_builder.h>

namespace minitvm::autodiff {

/// `custom_vjp` of derive.h, with bodies in place of named functions. They may use the values
/// around them, which get no gradient from the rule.
Values with_custom_rule(GraphBuilder& builder, const Values& operands,
                        const GraphBuilder::Body& body, const GraphBuilder::Body& forward,
                        const GraphBuilder::Body& backward, bool is_inside_rule);

/// A call inside a rule whose own rule is left out, which ends the tracing of rules that recurse.
Values with_rule_left_out(GraphBuilder& builder, const Values& operands,
                          const GraphBuilder::Body& body);

}  // namespace minitvm::autodiff
