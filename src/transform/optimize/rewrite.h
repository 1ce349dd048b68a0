#pragma once

#include "graph/ir/rewriter.h"
#include "graph/nn/array.h"

namespace minitvm::optimize {

/// Rewrites every function by a rule made for it. The entry's result types are inferred anew.
ir::Module rewrite_each(const ir::Module& module,
                        const std::function<ir::Rewriter::Rule(const ir::Function&)>& make_rule);

/// Rewrites every function by its own copy of one rule.
inline ir::Module rewrite_module(const ir::Module& module, const ir::Rewriter::Rule& rule) {
  return rewrite_each(module, [&](const ir::Function&) { return rule; });
}

/// Returns the node that computes `value` if it is of this kind, and otherwise null.
template <class Kind>
const ir::Node* defined_by(const ir::Builder& builder, ir::Value value) {
  const ir::Node* node = builder.definition(value);
  return node != nullptr && node->is<Kind>() ? node : nullptr;
}

/// Whether a cast only gives a narrow float the type that its arithmetic is done in.
inline bool is_widening(DataType from, DataType to) { return from != to && widened(from) == to; }

/// Returns the value's tensor if it is a constant, and otherwise null.
const Tensor* constant_of(const ir::Builder& builder, ir::Value value);

/// Returns the number if the value is a constant of one element, or a broadcast of one.
std::optional<double> splat_of(const ir::Builder& builder, ir::Value value);

/// Gives x through an identity that has one of the tags of markers.h.
nn::Array marked(std::string_view tag, const nn::Array& x);

}  // namespace minitvm::optimize
