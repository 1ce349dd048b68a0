// A derivative that is zero times a slope that is infinite gives NaN. A guard makes that 0 where
// the zero means that a value takes no part.

#include "graph/nn/broadcast.h"
#include "graph/nn/math.h"
#include "graph/nn/reduction.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using namespace nn;

namespace {

Jacobian jacobian_of_primitive(const ir::Op& op, size_t i) {
  using enum ScalarOp;
  const auto* map = std::get_if<ir::Map>(&op);
  if (map == nullptr) return Jacobian::Dense;
  const bool only_chooses = contains(std::array{Abs, Min, Max, Select}, map->op);
  return only_chooses || fetched_by_partial(map->op, i).empty() ? Jacobian::Bounded
                                                                : Jacobian::Diagonal;
}

}  // namespace

Array zero_guard(const Array& term, const Array& is_zero) {
  // A plain choice of 0 would also cut off the higher derivatives, which need not be zero there.
  return composite({std::string(kZeroGuard)}, {term, broadcast_to(is_zero, term.shape())},
                   [](const Arrays& x) { return where(x[1], where(is_nan(x[0]), 0, x[0]), x[0]); });
}

Array is_all_zero(const Array& x) { return equal(reduce_all(ScalarOp::Add, abs(x)), 0); }

Array guarded(const Site& site, size_t i, const Array& given, const Array& term) {
  if (site.may_be_absent) {
    const auto* op = std::get_if<ir::Composite>(&site.op);
    const Jacobian jacobian = op != nullptr ? jacobian_of(*op) : jacobian_of_primitive(site.op, i);
    if (jacobian == Jacobian::Bounded) return term;
    return zero_guard(term, jacobian == Jacobian::Diagonal ? equal(given, 0) : is_all_zero(given));
  }
  // A root is always guarded, as exporters spell a norm with one, and its slope at 0 is infinite.
  const auto* map = std::get_if<ir::Map>(&site.op);
  if (map == nullptr || i != 0) return term;
  if (map->op == ScalarOp::Sqrt) return zero_guard(term, equal(given, 0));
  if (map->op != ScalarOp::Pow) return term;
  // Compiling drops this guard once it knows that the exponent is 1 or more.
  return zero_guard(term, where(less(site.operand(1), 1), equal(given, 0), 0));
}

}  // namespace minitvm::autodiff
