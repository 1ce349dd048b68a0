#include "transform/autodiff/linalg_rules.h"

#include <algorithm>
#include <map>

#include "graph/linalg/linalg.h"

namespace minitvm::autodiff {
namespace {

struct LinalgRule {
  matrices::Rule* forward;
  matrices::Rule* reverse;
  size_t operands;
  /// The values that the rule reads, as positions among the operands followed by the results.
  Ints fetched;
  std::vector<std::string> settings = {};
};

const std::map<std::string_view, LinalgRule>& linalg_table() {
  using namespace matrices;
  using namespace nn::linalg;
  static const std::map<std::string_view, LinalgRule> table{
      {kCholesky, {forward_cholesky, reverse_cholesky, 1, {1}}},
      {kDeterminant, {forward_determinant, reverse_determinant, 1, {0}}},
      {kEigh, {forward_eigh, reverse_eigh, 1, {1, 2}}},
      {kLeastSquares, {forward_least_squares, reverse_least_squares, 5, {0, 1, 2, 3, 4, 5}}},
      {kLogDeterminant, {forward_log_determinant, reverse_log_determinant, 3, {0, 1, 2}}},
      {kLu, {forward_lu, reverse_lu, 1, {1, 2}}},
      {kQr, {forward_qr, reverse_qr, 1, {1, 2, 3}}},
      {kSolve, {forward_solve, reverse_solve, 4, {0, 1, 2, 4}, {"transposed"}}},
      {kSolveTriangular, {forward_triangular, reverse_triangular, 2, {0, 2}, {"lower", "unit"}}},
      {kSvd, {forward_svd, reverse_svd, 1, {1, 2, 3}}},
  };
  return table;
}

const LinalgRule& linalg_rule(const ir::Op& op) {
  return linalg_table().at(std::get<ir::Composite>(op).tag);
}

/// Applies a rule. If all that it is given may stand for no derivative, its terms are guarded.
Optionals by_linalg_rule(matrices::Rule* rule, const Site& site, const Optionals& given) {
  std::optional<nn::Array> is_unused;
  const auto as_array = [&](const std::optional<ir::Value>& value) -> std::optional<nn::Array> {
    if (!value) return std::nullopt;
    const nn::Array x(site.builder, *value);
    if (site.may_be_absent) is_unused = is_unused ? *is_unused & is_all_zero(x) : is_all_zero(x);
    return x;
  };
  const auto as_value = [&](const std::optional<nn::Array>& term) -> std::optional<ir::Value> {
    if (!term) return std::nullopt;
    return (is_unused ? zero_guard(*term, *is_unused) : *term).value();
  };
  return map_each(rule(site, map_each(given, as_array)), as_value);
}

}  // namespace

bool is_linalg(const ir::Op& op) {
  const auto* composite = std::get_if<ir::Composite>(&op);
  return composite != nullptr && linalg_table().contains(composite->tag);
}

bool has_linalg_rule(const ir::Node& node) {
  if (!is_linalg(node.op)) return false;
  const LinalgRule& rule = linalg_rule(node.op);
  const ir::Settings& settings = node.as<ir::Composite>()->settings;
  return node.operands.size() == rule.operands &&
         std::ranges::all_of(rule.settings,
                             [&](const std::string& name) { return settings.contains(name); });
}

std::vector<std::string> linalg_rules() {
  return map_each(linalg_table(), [](const auto& entry) { return std::string(entry.first); });
}

Ints fetched_by_linalg(const ir::Composite& op) { return linalg_rule(op).fetched; }

Optionals push_forward_linalg(const Site& site, const Optionals& tangents) {
  return by_linalg_rule(linalg_rule(site.op).forward, site, tangents);
}

Optionals pull_back_linalg(const Site& site, const Optionals& cotangents) {
  return by_linalg_rule(linalg_rule(site.op).reverse, site, cotangents);
}

nn::Array matrices::plus(const std::optional<nn::Array>& a, const std::optional<nn::Array>& b) {
  if (a && b) return *a + *b;
  return a ? *a : b.value();
}

}  // namespace minitvm::autodiff
