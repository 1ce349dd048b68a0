// The public operations. Each checks its values, and calls the function in graph/nn that does the
// work.

#include <minitvm/operations.h>

#include <bit>

#include "graph/builder/frame.h"
#include "graph/nn/activation.h"
#include "graph/nn/attention.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/loss.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "graph/nn/ordering.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "graph/nn/window.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using nn::Array;

const auto& held_by(const Operand& operand) { return detail::Internals::held_by(operand); }

builder::Frame& frame_of(const Value& x) { return *state_of(x).frame; }

/// Unwraps `y`, which must be a tensor of the same function as `x`.
Array beside(const Value& x, const Value& y) {
  const Array array(frame_of(x).builder, frame_of(x).unwrap(y));
  if (!array.type().is_tensor()) fail("expected a tensor, not {}", to_string(array.type()));
  return array;
}

std::optional<Array> beside(const Value& x, const std::optional<Value>& y) {
  return y ? std::optional(beside(x, *y)) : std::nullopt;
}

nn::Arrays beside(const Value& x, const Values& others) {
  return map_each(others, [&](const Value& other) { return beside(x, other); });
}

Array array_of(const Value& x) { return beside(x, x); }

/// Wraps a result as a Value of the same function as `x`.
Value made_from(const Value& x, const Array& result) { return frame_of(x).wrap(result.value()); }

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

Dims dims_of(const Value& x, const std::vector<Extent>& shape) {
  return map_each(shape, [&](const Extent& extent) { return frame_of(x).sizes.find(extent); });
}

Ints all_axes(const Value& x) { return sequence(0, x.shape().size()); }
nn::Keep keep(bool axes) { return axes ? nn::Keep::Axes : nn::Keep::Nothing; }

Value reduce(ScalarOp combiner, const Value& x, const Ints& axes, bool keep_axes) {
  return made_from(x, nn::reduce(combiner, array_of(x), axes, keep(keep_axes)));
}

nn::Arrays checked_coordinates(const Value& x, const Values& indices) {
  if (indices.empty() || indices.size() > x.shape().size()) {
    fail("{} indices into a tensor of rank {}", indices.size(), x.shape().size());
  }
  return nn::broadcast(map_each(sequence(0, indices.size()), [&](int64_t axis) {
    return nn::checked_indices(beside(x, indices[axis]), array_of(x).extent(axis));
  }));
}

Value scatter_by(std::optional<ScalarOp> combiner, const Value& x, const Values& indices,
                 const Value& updates) {
  const Array array = array_of(x);
  const nn::Arrays places = checked_coordinates(x, indices);
  const Dims shape = joined(places[0].shape(), part(array.shape(), places.size()));
  return made_from(
      x, nn::scatter(array, places, nn::broadcast_to(beside(x, updates), shape), combiner));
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
  if (x != nullptr && is_float(x->dtype())) {
    // A power whose exponent is a plain number can often be a product or a root.
    if (const auto* whole = std::get_if<int64_t>(&held_by(exponent))) {
      return made_from(*x, nn::power(array_of(*x), static_cast<double>(*whole)));
    }
    if (const auto* real = std::get_if<double>(&held_by(exponent))) {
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
Value atan2(const Operand& y, const Operand& x) { return elementwise(ScalarOp::Atan2, {y, x}); }
Value tanh(const Value& x) { return elementwise(ScalarOp::Tanh, {x}); }
Value erf(const Value& x) { return elementwise(ScalarOp::Erf, {x}); }
Value sigmoid(const Value& x) { return made_from(x, nn::sigmoid(array_of(x))); }
Value gelu(const Value& x) { return made_from(x, nn::gelu(array_of(x))); }
Value softplus(const Value& x) { return made_from(x, nn::softplus(array_of(x))); }
Value elu(const Value& x, double alpha) { return made_from(x, nn::elu(array_of(x), alpha)); }

Value cast(const Value& x, DataType dtype) { return made_from(x, nn::cast(array_of(x), dtype)); }

Value length(const Value& x, int64_t axis) {
  const Array array = array_of(x);
  return made_from(x, nn::scalar(array.builder(), array.extent(axis)));
}

Value iota(const Value& count) {
  const Array array = array_of(count);
  ir::Builder& builder = array.builder();
  return made_from(count, nn::iota(builder, builder.read(array.value(), {0, kMaxExtent})));
}

Value reshape(const Value& x, const std::vector<Extent>& shape) {
  const Array array = array_of(x);
  Dims dims = dims_of(x, shape);
  if (const size_t open = index_of(dims, Dim(-1)); open < dims.size()) {
    dims[open] = 1;
    const auto is_negative = [](const Dim& extent) { return never(at_most(0, extent)); };
    if (std::ranges::any_of(dims, is_negative))
      fail("reshape: only one extent may be -1, and none less");
    if (product(dims) == 0) fail("reshape: -1 could be anything beside an extent of 0");
    dims[open] = floordiv(product(array.shape()), product(dims));
  }
  return made_from(x, nn::reshape(array, dims));
}

Value broadcast_to(const Value& x, const std::vector<Extent>& shape) {
  return made_from(x, nn::broadcast_to(array_of(x), dims_of(x, shape)));
}

Value transpose(const Value& x, const Ints& order) {
  return made_from(x, nn::transpose(array_of(x), nn::wrap_axes(order, x.shape().size())));
}

Value slice(const Value& x, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop,
            int64_t step) {
  if (step == 0) fail("slice: the step is 0");
  step = std::clamp(step, -kMaxExtent, kMaxExtent);
  const Array array = array_of(x);
  const Dim& extent = array.extent(axis);
  const Dim least = step > 0 ? 0 : -1;
  const Dim greatest = extent + least;
  const auto place = [&](std::optional<int64_t> index, const Dim& usual) {
    if (!index) return usual;
    if (*index >= kMaxExtent || *index < -kMaxExtent) return *index > 0 ? greatest : least;
    return *index < 0 ? max(extent + *index, least) : min(*index, greatest);
  };
  const Dim first = place(start, step > 0 ? least : greatest);
  const Dim end = place(stop, step > 0 ? greatest : least);
  const Dim size = max(ceildiv(step > 0 ? end - first : first - end, std::abs(step)), 0);
  return made_from(x, nn::slice(array, axis, first, size, step));
}

Value select(const Value& x, int64_t axis, int64_t index) {
  const Array array = array_of(x);
  const Dim place = nn::checked_index(array.builder(), index, array.extent(axis));
  return made_from(x, nn::select(array, axis, place));
}

Value concat(const Values& parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  return made_from(parts[0], nn::concat(beside(parts[0], parts), axis));
}

Value gather(const Value& x, const Value& indices, int64_t axis) {
  const Array array = array_of(x);
  const Array checked = nn::checked_indices(beside(x, indices), array.extent(axis));
  return made_from(x, nn::take(array, checked, axis));
}

Value gather_nd(const Value& x, const Values& indices) {
  return made_from(x, nn::gather(array_of(x), checked_coordinates(x, indices)));
}

Value scatter(const Value& x, const Values& indices, const Value& updates) {
  return scatter_by(std::nullopt, x, indices, updates);
}

Value scatter_add(const Value& x, const Values& indices, const Value& updates) {
  return scatter_by(ScalarOp::Add, x, indices, updates);
}

Value nonzero(const Value& x) { return made_from(x, nn::nonzero(array_of(x))); }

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

Value cross_entropy(const Value& logits, const Value& labels) {
  return made_from(logits, nn::cross_entropy(array_of(logits), beside(logits, labels)));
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
