// Every function here gives a condition that is necessary for some claim about an expression. Where
// it cannot tell, it gives the condition that always holds.

#include "backend/lower/masks.h"

#include <map>
#include <optional>
#include <tuple>

namespace minitvm::lower {
namespace {

using namespace kernel;
using enum ScalarOp;

Condition only_if(bool claim) { return {claim ? 0 : -1}; }

Condition either(const Condition& a, const Condition& b) {
  return never(a) || always(b) ? b : never(b) || always(a) ? a : a | b;
}

Condition both(const Condition& a, const Condition& b) {
  return never(a) || always(b) ? a : never(b) || always(a) ? b : a & b;
}

std::optional<ScalarOp> op_of(const Expr& expr) {
  return expr->as<Apply>() != nullptr ? std::optional(expr->as<Apply>()->op) : std::nullopt;
}

std::optional<double> number_in(const Expr& expr) {
  const auto* number = expr->as<Literal>();
  return number != nullptr ? std::optional(number->value.to_double()) : std::nullopt;
}

/// The integer as a Dim, if it is made from positions and sizes in a few steps.
std::optional<Dim> as_dim(const Expr& expr, int steps = 8) {
  if (const auto* index = expr->as<Index>()) return index->dim;
  if (expr->dtype != DataType::Int64 || steps == 0) return std::nullopt;
  if (const auto number = number_in(expr); number && std::abs(*number) <= kMaxExtent) {
    return Dim(static_cast<int64_t>(*number));
  }
  if (op_of(expr) != Add && op_of(expr) != Sub) return std::nullopt;
  const auto a = as_dim(expr->operands[0], steps - 1);
  const auto b = as_dim(expr->operands[1], steps - 1);
  if (!a || !b) return std::nullopt;
  return op_of(expr) == Add ? *a + *b : *a - *b;
}

class MaskAnalysis {
 public:
  /// The claim is that the expression equals the number, or if not `equals`, that it differs.
  Condition may(const Expr& expr, double number, bool equals) {
    const auto key = std::tuple(expr, number, equals);
    if (!known_.contains(key)) {
      const Condition found = analyse(expr, number, equals);
      known_.emplace(key, found);
    }
    return known_.at(key);
  }

 private:
  Condition may_be(const Expr& flag, bool wanted) { return may(flag, 0, !wanted); }

  Condition analyse(const Expr& expr, double number, bool equals) {
    const Exprs& x = expr->operands;
    if (const auto own = number_in(expr)) return only_if((*own == number) == equals);
    if (op_of(expr) == Select) {
      return either(both(may_be(x[0], true), may(x[1], number, equals)),
                    both(may_be(x[0], false), may(x[2], number, equals)));
    }
    if (expr->dtype == DataType::Bool && number == 0) return analyse_flag(expr, !equals);
    return number == -kInfinity && !equals ? analyse_score(expr) : Condition();
  }

  Condition analyse_flag(const Expr& flag, bool wanted) {
    const Exprs& x = flag->operands;
    const std::optional<ScalarOp> op = op_of(flag);
    if (flag->as<Convert>() != nullptr) return may(x[0], 0, !wanted);
    if (op == Not) return may_be(x[0], !wanted);
    if (op == And || op == Or) {
      return ((op == And) == wanted ? both : either)(may_be(x[0], wanted), may_be(x[1], wanted));
    }
    if (op == Equal && number_in(x[1]) == 0) return may(x[0], 0, wanted);
    if (op != Less && op != LessEqual) return {};
    const auto a = as_dim(x[0]);
    const auto b = as_dim(x[1]);
    if (!a || !b) return {};
    const Condition holds = at_most(*a + (op == Less ? 1 : 0), *b);
    return wanted ? holds : !holds;
  }

  /// The claim is that the score is not minus infinity. Adding that hides any score, even a NaN.
  Condition analyse_score(const Expr& score) {
    const Exprs& x = score->operands;
    const auto visible = [&](const Expr& part) { return may(part, -kInfinity, false); };
    const std::optional<ScalarOp> op = op_of(score);
    if (op == Add) return both(visible(x[0]), visible(x[1]));
    const bool scales = (op == Mul || op == Div) && number_in(x[1]) > 0;
    const bool converts = score->as<Convert>() != nullptr && is_float(x[0]->dtype);
    return scales || converts ? visible(x[0]) : Condition();
  }

  std::map<std::tuple<Expr, double, bool>, Condition> known_;
};

}  // namespace

Condition where_visible(const Expr& score, const Symbol& key) {
  Condition bounds;
  for (const Condition& part : open_parts(MaskAnalysis().may(score, -kInfinity, false))) {
    const std::optional<Dim> stride = stride_of(part.slack, key);
    if (stride == Dim(1) || stride == Dim(-1)) bounds = both(bounds, part);
  }
  return bounds;
}

}  // namespace minitvm::lower
