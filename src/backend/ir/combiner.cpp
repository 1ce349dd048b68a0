#include "backend/ir/combiner.h"

#include <limits>

namespace minitvm::kernel {
namespace {

using enum ScalarOp;

template <class... Operands>
Expr compute(ScalarOp code, const Operands&... operands) {
  return kernel::apply(code, {operands...});
}

/// The greatest score starts as the lowest finite number. If it were minus infinity, a hidden score
/// less the greatest would be NaN.
Exprs softmax_identities(DataType dtype) {
  const double lowest = dtype == DataType::Float64 ? std::numeric_limits<double>::lowest()
                                                   : std::numeric_limits<float>::lowest();
  return {zero(dtype), literal(Scalar::from_double(dtype, lowest)), zero(dtype)};
}

Exprs combine_softmax(const Exprs& old, const Exprs& term) {
  const Expr rises = compute(Less, old[1], term[1]);
  const Expr top = compute(Select, rises, term[1], old[1]);
  // The side with the greater score keeps its weight, so one exponential is enough. That weight is
  // NaN if the score is infinite, as it is in a plain softmax.
  const Expr lower = compute(Exp, compute(Sub, compute(Select, rises, old[1], term[1]), top));
  const Expr same = compute(Add, compute(Sub, top, top), literal(Scalar::from_int(top->dtype, 1)));
  const Expr old_weight = compute(Select, rises, lower, same);
  const Expr new_weight = compute(Select, rises, same, lower);
  const auto weighted = [&](size_t i) {
    return compute(MulAdd, old[i], old_weight, compute(Mul, term[i], new_weight));
  };
  return {weighted(0), top, weighted(2)};
}

Exprs moments_identities(DataType dtype) { return Exprs(5, zero(dtype)); }

Expr is_finite(const Expr& x) {
  return compute(Less, compute(Abs, x), literal(Scalar::from_double(x->dtype, kInfinity)));
}

/// Gives the sum and what rounding drops from it, as in Kahan's method.
std::pair<Expr, Expr> compensated_sum(const Expr& total, const Expr& dropped, const Expr& more) {
  const Expr increment = compute(Add, more, dropped);
  const Expr sum = compute(Add, total, increment);
  const Expr rest = compute(Sub, increment, compute(Sub, sum, total));
  // Once the sum is infinite, the rest would be NaN and would spoil it.
  return {sum, compute(Select, is_finite(rest), rest, zero(sum->dtype))};
}

Exprs combine_moments(const Exprs& old, const Exprs& term) {
  const Expr count = compute(Add, old[2], term[2]);
  const Expr distance = compute(Sub, compute(Sub, term[0], old[0]), old[3]);
  const Expr shift = compute(Mul, distance, compute(Div, term[2], count));
  const Expr squares = compute(MulAdd, compute(Mul, shift, old[2]), distance, term[1]);
  const auto [mean, mean_dropped] = compensated_sum(old[0], old[3], shift);
  const auto [all_squares, squares_dropped] = compensated_sum(old[1], old[4], squares);
  // An infinite mean stays so, where the distance from it would make it NaN.
  return {compute(Select, is_finite(old[0]), mean, compute(Add, old[0], term[0])), all_squares,
          count, mean_dropped, squares_dropped};
}

}  // namespace

const OnlineReduction kOnlineSoftmax{"softmax", softmax_identities, combine_softmax};
const OnlineReduction kOnlineSoftmaxInBFloat16{"softmax_bf16", softmax_identities, combine_softmax};
const OnlineReduction kOnlineSoftmaxInBytes{"softmax_u8", softmax_identities, combine_softmax};
const OnlineReduction kOnlineMoments{"moments", moments_identities, combine_moments};

Exprs Combiner::identities(DataType dtype) const {
  return op_ ? Exprs{literal(identity_of(*op_, dtype).value())} : online_->identities(dtype);
}

}  // namespace minitvm::kernel
