// Composites that have a rule of their own. A body is written to give the right value, and its
// derivative may still cancel in a tail, overflow in a branch that is not chosen, or differ from
// PyTorch's at a kink.

#include <cmath>
#include <map>
#include <numbers>

#include "graph/nn/activation.h"
#include "graph/nn/math.h"
#include "graph/nn/reduction.h"
#include "transform/autodiff/linalg_rules.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using namespace nn;

namespace {

/// A product of the Jacobian by one operand, or of its transpose, with the array x.
struct JacobianProduct {
  const Site& site;
  size_t operand;
  Array x;
  bool transposed;

  Array input() const { return widen(site.operand(0)); }
  Array output() const { return widen(site.result()); }
  template <class T = double>
  const T& setting(const std::string& name) const {
    return std::get<T>(std::get<ir::Composite>(site.op).settings.at(name));
  }
  Array total(const Array& terms) const { return sum(terms, setting<Ints>("axes"), Keep::Axes); }
};

struct StableRule {
  Jacobian jacobian;
  /// The values that the rule reads, as positions among the operands followed by the result.
  Ints fetched;
  Array (*times)(const JacobianProduct&);
  std::vector<std::string> settings = {};
  size_t operands = 1;
};

Array through_relu(const JacobianProduct& p) { return where(greater(p.site.result(), 0), p.x, 0); }

/// On the bound itself, the derivative is the first operand's.
Array through_bound(const JacobianProduct& p, const Array& is_beyond) {
  return p.operand == 0 ? where(is_beyond, 0, p.x) : where(is_beyond, p.x, 0);
}

Array through_clamp_min(const JacobianProduct& p) {
  return through_bound(p, less(p.site.operand(0), p.site.operand(1)));
}

Array through_clamp_max(const JacobianProduct& p) {
  return through_bound(p, greater(p.site.operand(0), p.site.operand(1)));
}

Array through_zero_guard(const JacobianProduct& p) {
  const Array is_zero = p.site.operand(1);
  return p.transposed ? where(is_zero & is_nan(p.site.operand(0)), 0, p.x)
                      : zero_guard(p.x, is_zero);
}

Array through_elu(const JacobianProduct& p) {
  const Array is_positive = greater(p.input(), 0);
  return where(is_positive, p.x, p.x * p.setting("alpha") * exp(where(is_positive, 0, p.input())));
}

Array through_celu(const JacobianProduct& p) {
  return p.x * exp(where(greater(p.input(), 0), 0, p.input()) / p.setting("alpha"));
}

Array through_sigmoid(const JacobianProduct& p) { return p.x * p.output() * (1 - p.output()); }
Array through_softplus(const JacobianProduct& p) { return p.x * sigmoid(p.input()); }

Array through_hard_sigmoid(const JacobianProduct& p) {
  const Array line = p.input() * p.setting("slope") + p.setting("offset");
  return where(greater(line, 0) & less(line, 1), p.x * p.setting("slope"), 0);
}

Array through_hard_swish(const JacobianProduct& p) {
  const Array a = p.input();
  return p.x * where(less_equal(a, -3), 0, where(less(a, 3), a * (1.0 / 3) + 0.5, 1));
}

Array through_softsign(const JacobianProduct& p) {
  const Array inverse = 1 / (1 + abs(p.input()));
  return p.x * inverse * inverse;
}

Array through_gelu_tanh(const JacobianProduct& p) {
  // Beyond this the slope is 0 or 1 in every float type, and the cube might overflow.
  constexpr double kFlat = 30;
  constexpr double kCubic = 0.044715;
  const double scale = 2 * std::sqrt(2 / std::numbers::pi);
  const Array a = clip(p.input(), -kFlat, kFlat);
  const Array gate = sigmoid(scale * a * (1 + kCubic * a * a));
  return p.x * gate * (1 + (1 - gate) * scale * a * (1 + 3 * kCubic * a * a));
}

Array through_tan(const JacobianProduct& p) { return p.x * (1 + p.output() * p.output()); }
Array through_sinh(const JacobianProduct& p) { return p.x * cosh(p.input()); }
Array through_cosh(const JacobianProduct& p) { return p.x * sinh(p.input()); }

/// Each of the two forms is accurate, and has an accurate derivative, on its own side of 0.5.
Array one_minus_square(const Array& a) {
  return where(less(abs(a), 0.5), 1 - a * a, (1 - a) * (1 + a));
}

Array through_asin(const JacobianProduct& p) { return p.x / sqrt(one_minus_square(p.input())); }
Array through_acos(const JacobianProduct& p) { return -through_asin(p); }
Array through_atanh(const JacobianProduct& p) { return p.x / one_minus_square(p.input()); }

Array through_asinh(const JacobianProduct& p) {
  const Array is_huge = greater(abs(p.input()), kHuge);
  const Array usual = where(is_huge, 0, p.input());
  return p.x / where(is_huge, abs(p.input()), sqrt(1 + usual * usual));
}

Array through_acosh(const JacobianProduct& p) {
  return p.x / (sqrt(p.input() - 1) * sqrt(p.input() + 1));
}

Array through_softmax(const JacobianProduct& p) {
  return p.output() * (p.x - p.total(p.x * p.output()));
}

Array through_log_softmax(const JacobianProduct& p) {
  const Array weights = exp(p.output());
  return p.x - (p.transposed ? weights * p.total(p.x) : p.total(p.x * weights));
}

const std::map<std::string, StableRule>& stable_table() {
  using enum Jacobian;
  static const std::map<std::string, StableRule> table{
      {"acos", {Diagonal, {0}, through_acos}},
      {"acosh", {Diagonal, {0}, through_acosh}},
      {"asin", {Diagonal, {0}, through_asin}},
      {"asinh", {Diagonal, {0}, through_asinh}},
      {"atanh", {Diagonal, {0}, through_atanh}},
      {"celu", {Diagonal, {0}, through_celu, {"alpha"}}},
      {"clamp_max", {Bounded, {0, 1}, through_clamp_max, {}, 2}},
      {"clamp_min", {Bounded, {0, 1}, through_clamp_min, {}, 2}},
      {"cosh", {Diagonal, {0}, through_cosh}},
      {"elu", {Diagonal, {0}, through_elu, {"alpha"}}},
      {"gelu_tanh", {Diagonal, {0}, through_gelu_tanh}},
      {"hard_sigmoid", {Diagonal, {0}, through_hard_sigmoid, {"slope", "offset"}}},
      {"hard_swish", {Diagonal, {0}, through_hard_swish}},
      {"log_softmax", {Dense, {1}, through_log_softmax, {"axes"}}},
      {"relu", {Bounded, {1}, through_relu}},
      {"sigmoid", {Diagonal, {1}, through_sigmoid}},
      {"sinh", {Diagonal, {0}, through_sinh}},
      {"softmax", {Dense, {1}, through_softmax, {"axes"}}},
      {"softplus", {Diagonal, {0}, through_softplus}},
      {"softsign", {Diagonal, {0}, through_softsign}},
      {"tan", {Diagonal, {1}, through_tan}},
      {std::string(kZeroGuard), {Bounded, {0, 1}, through_zero_guard, {}, 2}},
  };
  return table;
}

}  // namespace

bool has_stable_rule(const ir::Node& node) {
  const auto& op = std::get<ir::Composite>(node.op);
  const auto found = stable_table().find(op.tag);
  if (found == stable_table().end()) return has_linalg_rule(node);
  // A user may have given the name to an operation of another form.
  const StableRule& rule = found->second;
  return node.operands.size() == rule.operands && node.results.size() == 1 &&
         std::ranges::all_of(rule.settings,
                             [&](const std::string& name) { return op.settings.contains(name); });
}

std::vector<std::string> stable_rules() {
  return map_each(stable_table(), [](const auto& entry) { return entry.first; });
}

Jacobian jacobian_of(const ir::Composite& op) { return stable_table().at(op.tag).jacobian; }
Ints fetched_by_jacobian(const ir::Composite& op) { return stable_table().at(op.tag).fetched; }

Array times_jacobian(const Site& site, size_t i, const Array& x, bool transposed) {
  const StableRule& rule = stable_table().at(std::get<ir::Composite>(site.op).tag);
  const Array exact = rule.jacobian == Jacobian::Bounded ? x : widen(x);
  return cast(rule.times({site, i, exact, transposed}), x.dtype());
}

}  // namespace minitvm::autodiff
