// A power whose exponents are known multiples of a half becomes products and a root. This runs
// after differentiation, so it also finds the lower powers that a derivative has.

#include <array>
#include <cmath>
#include <set>

#include "graph/nn/broadcast.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {

using namespace ir;

namespace {

/// The rounding error of the products grows with the exponent, by up to half a unit for each.
constexpr double kLargestExponent = 64;

using Exponents = std::set<double>;

bool is_small_half(double number) {
  return std::abs(number) <= kLargestExponent && 2 * number == std::floor(2 * number);
}

/// Gives every number that the elements may equal, if all are known and are small halves.
std::optional<Exponents> exponents_in(const Builder& builder, Value value) {
  const Node* node = builder.definition(value);
  if (node == nullptr) return std::nullopt;
  Exponents found;
  if (const auto* constant = node->as<Constant>()) {
    for (int64_t i = 0; i < constant->value.size(); ++i) {
      const double number = element(constant->value, i).to_double();
      if (!is_small_half(number)) return std::nullopt;
      found.insert(number);
    }
    return found;
  }
  if (const auto* iota = node->as<Iota>()) {
    const auto count = iota->extent.as_constant();
    if (!count || !is_small_half(static_cast<double>(*count))) return std::nullopt;
    for (int64_t i = 0; i < *count; ++i) found.insert(static_cast<double>(i));
    return found;
  }
  if (node->is<Broadcast, Reshape, Transpose, Slice>() ||
      (node->is<Cast>() && is_float(builder.dtype(value)))) {
    return exponents_in(builder, node->operands[0]);
  }
  // The derivative of a power subtracts 1 from its exponents.
  const auto* map = node->as<Map>();
  if (map == nullptr || !contains(std::array{ScalarOp::Neg, ScalarOp::Add, ScalarOp::Sub,
                                             ScalarOp::Mul, ScalarOp::Div},
                                  map->op)) {
    return std::nullopt;
  }
  const std::optional<double> other =
      map->op == ScalarOp::Neg ? 0.0 : splat_of(builder, node->operands[1]);
  const auto inner = other ? exponents_in(builder, node->operands[0]) : std::nullopt;
  if (!other || !inner) return std::nullopt;
  const DataType dtype = builder.dtype(value);
  for (const double number : *inner) {
    const std::vector<Scalar> operands{Scalar::from_double(dtype, number),
                                       Scalar::from_double(dtype, *other)};
    const double result = evaluate(map->op, part(operands, 0, arity(map->op))).to_double();
    if (!is_small_half(result)) return std::nullopt;
    found.insert(result);
  }
  return found;
}

/// Multiplies together the repeated squares that the bits of each exponent call for. If there is
/// only one exponent, every choice here is constant, and simplifying leaves just the products.
nn::Array power_by_squaring(const nn::Array& base, const nn::Array& exponent,
                            const Exponents& possible) {
  using namespace nn;
  const auto is_any = [&](const auto& test) { return std::ranges::any_of(possible, test); };
  Array x = base;
  Array bits = abs(exponent);
  Array result = scalar(base.builder(), 1, base.dtype());
  if (is_any([](double e) { return e != std::floor(e); })) {
    // Unlike a root, such a power takes -0 and minus infinity as positive.
    const Array has_half = less(floor(bits), bits);
    x = where(has_half, where(equal(x, -kInfinity), kInfinity, x) + 0, x);
    result = where(has_half, sqrt(x), 1);
  }
  for (int weight = 1; is_any([&](double e) { return std::abs(e) >= weight; }); weight *= 2) {
    const Array higher = floor(bits * 0.5);
    result = where(less(bits - higher * 2, 1), result, result * x);
    bits = higher;
    x = x * x;
  }
  if (is_any([](double e) { return e < 0; })) result = where(less(exponent, 0), 1 / result, result);
  return broadcast_to(result, base.shape());
}

}  // namespace

Module expand_powers(const Module& module) {
  const auto rule = [](Rewriter& rewriter, const Node& node, const Op& op,
                       const Values& operands) -> Values {
    Builder& builder = rewriter.builder();
    const auto possible =
        op == Op(Map{ScalarOp::Pow}) ? exponents_in(builder, operands[1]) : std::nullopt;
    if (!possible) return rewriter.copy(node, op, operands);
    const nn::Array base(builder, operands[0]);
    const nn::Array exponent =
        possible->size() == 1
            ? nn::scalar(builder, Scalar::from_double(base.dtype(), *possible->begin()))
            : nn::Array(builder, operands[1]);
    return {cast(power_by_squaring(widen(base), widen(exponent), *possible), base.dtype()).value()};
  };
  return simplify(rewrite_module(module, rule));
}

}  // namespace minitvm::optimize
