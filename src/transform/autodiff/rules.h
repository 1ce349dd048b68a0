#pragma once

// Each operation is described once, and both modes follow from that: an elementwise one by its
// partial derivatives, a linear one by its transpose, a bilinear one by two, and a reduction by the
// weights that make it a sum.

#include <functional>
#include <optional>

#include "graph/ir/debugging.h"
#include "graph/nn/array.h"
#include "transform/autodiff/functions.h"

namespace minitvm::autodiff {

/// A node as a rule sees it. Its values are fetched on demand, since in reverse mode each one that
/// is used has to be kept.
struct Site {
  ir::Builder& builder;
  ir::Op op;
  ir::Types operand_types;
  ir::Types result_types;
  /// Returns a value by its position among the operands followed by the results.
  std::function<ir::Value(size_t)> fetch;
  /// Whether a derivative that the rule is given may be zeros that stand for none. See presence.h.
  bool may_be_absent = false;

  nn::Array operand(size_t i) const { return {builder, fetch(i)}; }
  nn::Array result() const { return operand(operand_types.size()); }
  const Dims& shape(size_t i) const { return operand_types[i].shape; }
};

/// The tangents of the results, given at least one of an operand.
Optionals push_forward(const Site& site, const Optionals& tangents);

/// Adds the node's contribution to `sum`, which is the cotangent of operand i so far. In a loop, a
/// contribution that touches few elements is added in place, so that indexing stays linear in time.
ir::Value pull_back(const Site& site, size_t i, const Optionals& cotangents,
                    const std::optional<ir::Value>& sum, bool in_loop);

/// The positions that `pull_back` passes to `Site::fetch` for operand i.
Ints fetched_by_pull_back(const ir::Op& op, size_t operands, size_t i);

// ---- partials.cpp

/// x times the derivative of an elementwise result by operand i.
nn::Array times_partial(const Site& site, ScalarOp op, size_t i, const nn::Array& x);
Ints fetched_by_partial(ScalarOp op, size_t i);
bool gives_floats(ScalarOp op);

// ---- stable.cpp

enum class Jacobian : uint8_t {
  Bounded,   // each element of a derivative is passed on or dropped, so no guard is needed
  Diagonal,  // each is scaled by a slope of its own
  Dense,
};

/// Whether the node, which must be a composite, has a numerically stable rule of its own.
bool has_stable_rule(const ir::Node& node);
std::vector<std::string> stable_rules();
Jacobian jacobian_of(const ir::Composite& op);
Ints fetched_by_jacobian(const ir::Composite& op);
/// A stable composite's Jacobian by operand i, or its transpose, times x.
nn::Array times_jacobian(const Site& site, size_t i, const nn::Array& x, bool transposed);

// ---- guards.cpp

using ir::kZeroGuard;
/// The term, with any NaN replaced by 0 where `is_zero` holds. `is_zero` marks the elements whose
/// incoming derivative is 0.
nn::Array zero_guard(const nn::Array& term, const nn::Array& is_zero);
nn::Array is_all_zero(const nn::Array& x);
/// The term that a rule for operand i made of the derivative `given`, with any guard that it needs.
nn::Array guarded(const Site& site, size_t i, const nn::Array& given, const nn::Array& term);

// ---- reductions.cpp

/// The derivative of a Reduce's result by each element of the operand. It is absent if it is 1
/// everywhere.
std::optional<nn::Array> reduce_weights(const Site& site, const ir::Reduce& op);
/// The derivative of a combining Scatter's result by each element of operand 0 or 1. It is absent
/// if it is 1 everywhere.
std::optional<nn::Array> scatter_weights(const Site& site, const ir::Scatter& op, size_t i);

// ---- transposes.cpp

/// The transpose of a linear operation, or of a bilinear one in operand i, applied to g.
nn::Array transpose(const Site& site, size_t i, const nn::Array& g);
nn::Array unpad(const nn::Array& g, const ir::Pad& op, const Dims& shape);

// ---- conv.cpp

nn::Array transpose_conv(const Site& site, const ir::Conv& op, size_t i, const nn::Array& g);

/// The index operands of a Gather or Scatter.
nn::Arrays indices_of(const Site& site);

}  // namespace minitvm::autodiff
