// The public operations that compute. Each checks its values, and calls the function in graph/nn
// that does the work.

#include <minitvm/operations.h>

#include <bit>

#include "graph/builder/unwrapping.h"
#include "graph/nn/activation.h"
#include "graph/nn/attention.h"
#include "graph/nn/floats.h"
#include "graph/nn/loss.h"
#include "graph/nn/math.h"
#include "graph/nn/normalization.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "graph/nn/running.h"
#include "graph/nn/special.h"
#include "graph/nn/window.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using nn::Array;

const auto& held_by(const Operand& operand) { return detail::Internals::held_by(operand); }

Scalar number_as(DataType dtype, Scalar number) {
  const Scalar converted = number.cast(dtype);
  const bool is_exact = converted.to_double() == number.to_double();
  if (!is_float(dtype) && !is_exact)
    fail("{} is no value of {}", to_string(number), name_of(dtype));
  return converted;
}

/// Applies a scalar operation, whose first operand is `condition` if there is one. Plain numbers
/// take the type of the first tensor among the operands.
Value elementwise(ScalarOp op, const std::vector<Operand>& operands,
                  const std::optional<Value>& condition = std::nullopt) {
  const auto model = std::ranges::find_if(operands, [](const Operand& operand) {
    return std::holds_alternative<Value>(held_by(operand));
  });
  if (model == operands.end()) fail("{} of plain numbers has no type", name_of(op));
  const auto& x = std::get<Value>(held_by(*model));
  const Overloaded convert{
      [&](const Value& y) -> nn::Operand { return beside(x, y); },
      [&]<class T>(T number) -> nn::Operand {
        return number_as(x.dtype(),
                         Scalar::from_bits(data_type_of<T>(), std::bit_cast<uint64_t>(number)));
      },
  };
  std::vector<nn::Operand> converted;
  if (condition) converted.emplace_back(beside(x, *condition));
  for (const Operand& operand : operands)
    converted.push_back(std::visit(convert, held_by(operand)));
  return made_from(x, nn::map(op, converted));
}

Ints all_axes(const Value& x) { return sequence(0, x.shape().size()); }
nn::Keep keep(bool axes) { return axes ? nn::Keep::Axes : nn::Keep::Nothing; }

Value reduce(ScalarOp combiner, const Value& x, const Ints& axes, bool keep_axes) {
  return made_from(x, nn::reduce(combiner, array_of(x), axes, keep(keep_axes)));
}

Ints or_default(const Ints& given, const Ints& usual) { return given.empty() ? usual : given; }

nn::Sliding sliding(size_t rank, const Ints& strides, const Ints& dilations, const Ints& padding) {
  const Dims border = to_dims(or_default(padding, Ints(rank, 0)));
  return {or_default(strides, Ints(rank, 1)), or_default(dilations, Ints(rank, 1)), border, border};
}

nn::Pooling pooling(const Ints& window, const PoolOptions& options) {
  return {window, sliding(window.size(), or_default(options.strides, window), {}, options.padding)};
}

}  // namespace

Value operator-(const Value& x) { return elementwise(ScalarOp::Neg, {x}); }
Value operator~(const Value& x) { return elementwise(ScalarOp::Not, {x}); }
Value operator+(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Add, {a, b}); }
Value operator-(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Sub, {a, b}); }
Value operator*(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Mul, {a, b}); }
Value operator/(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Div, {a, b}); }
Value operator%(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Rem, {a, b}); }
Value operator&(const Operand& a, const Operand& b) { return elementwise(ScalarOp::And, {a, b}); }
Value operator|(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Or, {a, b}); }
Value operator^(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Xor, {a, b}); }
Value operator<<(const Value& x, const Operand& count) {
  return elementwise(ScalarOp::ShiftLeft, {x, count});
}
Value operator>>(const Value& x, const Operand& count) {
  return elementwise(ScalarOp::ShiftRight, {x, count});
}

Value equal(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Equal, {a, b}); }
Value not_equal(const Operand& a, const Operand& b) { return ~equal(a, b); }
Value less(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Less, {a, b}); }
Value less_equal(const Operand& a, const Operand& b) {
  return elementwise(ScalarOp::LessEqual, {a, b});
}
Value greater(const Operand& a, const Operand& b) { return less(b, a); }
Value greater_equal(const Operand& a, const Operand& b) { return less_equal(b, a); }

Value where(const Value& condition, const Operand& if_true, const Operand& if_false) {
  return elementwise(ScalarOp::Select, {if_true, if_false}, condition);
}

Value minimum(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Min, {a, b}); }
Value maximum(const Operand& a, const Operand& b) { return elementwise(ScalarOp::Max, {a, b}); }
Value abs(const Value& x) { return elementwise(ScalarOp::Abs, {x}); }
Value sign(const Value& x) { return made_from(x, nn::sign(array_of(x))); }
Value floor_mod(const Value& a, const Value& b) {
  return made_from(a, nn::floor_mod(array_of(a), beside(a, b)));
}
Value relu(const Value& x) { return made_from(x, nn::relu(array_of(x))); }

Value pow(const Operand& base, const Operand& exponent) {
  const auto* x = std::get_if<Value>(&held_by(base));
  const auto* y = std::get_if<Value>(&held_by(exponent));
  if (x != nullptr && y != nullptr && is_integer(x->dtype()) && x->dtype() == y->dtype()) {
    return made_from(*x, nn::power(array_of(*x), beside(*x, *y)));
  }
  if (x != nullptr && x->dtype() != DataType::Bool) {
    // A power whose exponent is a plain number can often be a product or a root.
    if (const auto* whole = std::get_if<int64_t>(&held_by(exponent))) {
      return made_from(*x, is_float(x->dtype())
                               ? nn::power(array_of(*x), static_cast<double>(*whole))
                               : nn::power_of_integers(array_of(*x), *whole));
    }
    if (const auto* real = std::get_if<double>(&held_by(exponent));
        real != nullptr && is_float(x->dtype())) {
      return made_from(*x, nn::power(array_of(*x), *real));
    }
  }
  return elementwise(ScalarOp::Pow, {base, exponent});
}

Value floor(const Value& x) { return elementwise(ScalarOp::Floor, {x}); }
Value ceil(const Value& x) { return elementwise(ScalarOp::Ceil, {x}); }
Value round(const Value& x) { return elementwise(ScalarOp::Round, {x}); }
Value sqrt(const Value& x) { return elementwise(ScalarOp::Sqrt, {x}); }
Value exp(const Value& x) { return elementwise(ScalarOp::Exp, {x}); }
Value log(const Value& x) { return elementwise(ScalarOp::Log, {x}); }
Value sin(const Value& x) { return elementwise(ScalarOp::Sin, {x}); }
Value cos(const Value& x) { return elementwise(ScalarOp::Cos, {x}); }
Value expm1(const Value& x) { return made_from(x, nn::expm1(array_of(x))); }
Value log1p(const Value& x) { return made_from(x, nn::log1p(array_of(x))); }
Value tan(const Value& x) { return made_from(x, nn::tan(array_of(x))); }
Value asin(const Value& x) { return made_from(x, nn::asin(array_of(x))); }
Value acos(const Value& x) { return made_from(x, nn::acos(array_of(x))); }
Value atan(const Value& x) { return made_from(x, nn::atan(array_of(x))); }
Value sinh(const Value& x) { return made_from(x, nn::sinh(array_of(x))); }
Value cosh(const Value& x) { return made_from(x, nn::cosh(array_of(x))); }
Value asinh(const Value& x) { return made_from(x, nn::asinh(array_of(x))); }
Value acosh(const Value& x) { return made_from(x, nn::acosh(array_of(x))); }
Value atanh(const Value& x) { return made_from(x, nn::atanh(array_of(x))); }
Value atan2(const Operand& y, const Operand& x) { return elementwise(ScalarOp::Atan2, {y, x}); }
Value tanh(const Value& x) { return elementwise(ScalarOp::Tanh, {x}); }
Value erf(const Value& x) { return elementwise(ScalarOp::Erf, {x}); }
Value sigmoid(const Value& x) { return made_from(x, nn::sigmoid(array_of(x))); }
Value gelu(const Value& x) { return made_from(x, nn::gelu(array_of(x))); }
Value softplus(const Value& x) { return made_from(x, nn::softplus(array_of(x))); }
Value elu(const Value& x, double alpha) { return made_from(x, nn::elu(array_of(x), alpha)); }

Value log2(const Value& x) { return made_from(x, nn::log2(array_of(x))); }
Value log10(const Value& x) { return made_from(x, nn::log10(array_of(x))); }
Value cbrt(const Value& x) { return made_from(x, nn::cbrt(array_of(x))); }
Value sign_bit(const Value& x) { return made_from(x, nn::sign_bit(array_of(x))); }
Value hypot(const Value& a, const Value& b) {
  return made_from(a, nn::hypot(array_of(a), beside(a, b)));
}
Value log_add_exp(const Value& a, const Value& b) {
  return made_from(a, nn::log_add_exp(array_of(a), beside(a, b)));
}
Value next_after(const Value& x, const Value& target) {
  return made_from(x, nn::next_after(array_of(x), beside(x, target)));
}

Value erfc(const Value& x) { return made_from(x, nn::erfc(array_of(x))); }
Value erfinv(const Value& x) { return made_from(x, nn::erfinv(array_of(x))); }
Value erfcinv(const Value& x) { return made_from(x, nn::erfcinv(array_of(x))); }
Value lgamma(const Value& x) { return made_from(x, nn::lgamma(array_of(x))); }
Value digamma(const Value& x) { return made_from(x, nn::digamma(array_of(x))); }
Value logit(const Value& x) { return made_from(x, nn::logit(array_of(x))); }
Value sinc(const Value& x) { return made_from(x, nn::sinc(array_of(x))); }

Value cast(const Value& x, DataType dtype) { return made_from(x, nn::cast(array_of(x), dtype)); }

Value sum(const Value& x) { return sum(x, all_axes(x)); }
Value mean(const Value& x) { return mean(x, all_axes(x)); }
Value prod(const Value& x) { return prod(x, all_axes(x)); }
Value amin(const Value& x) { return amin(x, all_axes(x)); }
Value amax(const Value& x) { return amax(x, all_axes(x)); }

Value sum(const Value& x, const Ints& axes, bool keep_axes) {
  return reduce(ScalarOp::Add, x, axes, keep_axes);
}

Value mean(const Value& x, const Ints& axes, bool keep_axes) {
  return made_from(x, nn::mean(array_of(x), axes, keep(keep_axes)));
}

Value prod(const Value& x, const Ints& axes, bool keep_axes) {
  return reduce(ScalarOp::Mul, x, axes, keep_axes);
}

Value amin(const Value& x, const Ints& axes, bool keep_axes) {
  return reduce(ScalarOp::Min, x, axes, keep_axes);
}

Value amax(const Value& x, const Ints& axes, bool keep_axes) {
  return reduce(ScalarOp::Max, x, axes, keep_axes);
}

Value log_sum_exp(const Value& x, const Ints& axes, bool keep_axes) {
  return made_from(x, nn::log_sum_exp(array_of(x), axes, keep(keep_axes)));
}

Value argmin(const Value& x, int64_t axis) {
  return made_from(x, nn::arg_extreme(ScalarOp::Min, array_of(x), axis));
}

Value argmax(const Value& x, int64_t axis) {
  return made_from(x, nn::arg_extreme(ScalarOp::Max, array_of(x), axis));
}

Value cumsum(const Value& x, int64_t axis) { return made_from(x, nn::cumsum(array_of(x), axis)); }
Value cumprod(const Value& x, int64_t axis) {
  return made_from(x, nn::running(ScalarOp::Mul, array_of(x), axis));
}
Value cummin(const Value& x, int64_t axis) {
  return made_from(x, nn::running(ScalarOp::Min, array_of(x), axis));
}
Value cummax(const Value& x, int64_t axis) {
  return made_from(x, nn::running(ScalarOp::Max, array_of(x), axis));
}

Value matmul(const Value& a, const Value& b) {
  return made_from(a, nn::matmul(array_of(a), beside(a, b)));
}

Value einsum(std::string_view equation, const Values& operands) {
  if (operands.empty()) fail("einsum needs an operand");
  return made_from(operands[0], nn::einsum(equation, beside(operands[0], operands)));
}

Value softmax(const Value& x, int64_t axis) {
  return made_from(x, nn::softmax(array_of(x), {axis}));
}

Value log_softmax(const Value& x, int64_t axis) {
  return made_from(x, nn::log_softmax(array_of(x), {axis}));
}

Value cross_entropy(const Value& logits, const Value& labels, int64_t ignore_index) {
  return made_from(logits,
                   nn::cross_entropy(array_of(logits), beside(logits, labels), ignore_index));
}

Value attention(const Value& query, const Value& key, const Value& value,
                const AttentionOptions& options) {
  return made_from(query,
                   nn::attention(array_of(query), beside(query, key), beside(query, value),
                                 {beside(query, options.mask), options.causal, options.scale}));
}

Value layer_norm(const Value& x, const Value& scale, const std::optional<Value>& bias,
                 double epsilon) {
  const size_t rank = x.shape().size();
  const size_t count = scale.shape().size();
  if (count == 0 || count > rank)
    fail("layer_norm: the scale needs 1 to {} axes, not {}", rank, count);
  return made_from(x, nn::layer_norm(array_of(x), sequence(rank - count, rank), epsilon,
                                     beside(x, scale), beside(x, bias)));
}

Value conv(const Value& x, const Value& filter, const std::optional<Value>& bias,
           const ConvOptions& options) {
  for (const Value& other : {filter, bias.value_or(filter)}) {
    if (other.dtype() == x.dtype()) continue;
    fail("conv mixes {} and {}", name_of(x.dtype()), name_of(other.dtype()));
  }
  const size_t spatial = std::max<size_t>(filter.shape().size(), 2) - 2;
  const nn::Sliding slide = sliding(spatial, options.strides, options.dilations, options.padding);
  return made_from(
      x, nn::conv(array_of(x), beside(x, filter), beside(x, bias), slide, options.groups));
}

Value max_pool(const Value& x, const Ints& window, const PoolOptions& options) {
  return made_from(x, nn::max_pool(array_of(x), pooling(window, options)));
}

Value average_pool(const Value& x, const Ints& window, const PoolOptions& options) {
  return made_from(x, nn::average_pool(array_of(x), pooling(window, options), false));
}

}  // namespace minitvm
