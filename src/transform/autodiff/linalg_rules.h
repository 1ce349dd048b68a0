#pragma once

// The derivatives of the composites of linear algebra. Several have more than one result, and a
// solver's operands share most of the work for their cotangents. So a rule takes all the
// derivatives on one side of the node, and gives all those on the other.

#include <optional>
#include <string>
#include <vector>

#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

/// Whether the operation is a composite with the tag of one of these rules.
bool is_linalg(const ir::Op& op);
/// Whether the node also has the operands, results and settings that its rule expects.
bool has_linalg_rule(const ir::Node& node);
std::vector<std::string> linalg_rules();
/// The positions that the rule passes to `Site::fetch`.
Ints fetched_by_linalg(const ir::Composite& op);

Optionals push_forward_linalg(const Site& site, const Optionals& tangents);
/// Gives a cotangent for each operand that has one.
Optionals pull_back_linalg(const Site& site, const Optionals& cotangents);

namespace matrices {

/// One derivative for each operand or each result, of which at least one is there.
using Derivatives = std::vector<std::optional<nn::Array>>;
using Rule = Derivatives(const Site& site, const Derivatives& given);

/// Adds two derivatives, of which at least one is there.
nn::Array plus(const std::optional<nn::Array>& a, const std::optional<nn::Array>& b);

// ---- linalg_solvers.cpp

Rule forward_triangular, reverse_triangular;
Rule forward_solve, reverse_solve;
Rule forward_least_squares, reverse_least_squares;
Rule forward_determinant, reverse_determinant;
Rule forward_log_determinant, reverse_log_determinant;

// ---- linalg_factors.cpp

Rule forward_cholesky, reverse_cholesky;
Rule forward_lu, reverse_lu;
Rule forward_qr, reverse_qr;
Rule forward_eigh, reverse_eigh;
Rule forward_svd, reverse_svd;

}  // namespace matrices
}  // namespace minitvm::autodiff
