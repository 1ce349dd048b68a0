// A product of quantized operands, with zero points zx and zw, is expanded so that its inner loop
// multiplies plain bytes:
//
//   sum((x - zx) * (w - zw))  =  sum(x * w)  -  zx * sum(w - zw)  -  zw * sum(x)
//
// The second term is a constant if the weights are. The third is usually absent, since weights
// usually have no zero point.

#include "transform/optimize/integer_products.h"

#include <algorithm>

#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "transform/optimize/phases.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using nn::Array;

constexpr DataType kSum = DataType::Int32;
constexpr int64_t kFewChannels = 8;

/// Tells which axes of a product's operands are summed over (its depth), and where the others end
/// up in the result.
class ProductAxes {
 public:
  ProductAxes(const ir::Op& op, size_t left_rank, size_t right_rank)
      : contract_(std::get_if<ir::Contract>(&op)) {
    if (contract_ == nullptr) {
      left_depth = sequence(0, left_rank);  // a window or a group may mix any of them
      right_depth = sequence(0, right_rank - 1);
      return;
    }
    left_depth = sequence(left_rank - contract_->depth, left_rank);
    right_depth = sequence(contract_->batch, contract_->batch + contract_->depth);
    rows_ = sequence(contract_->batch, left_rank - contract_->depth);
    const size_t rank = left_rank + right_rank - contract_->batch - (2 * contract_->depth);
    columns_ = sequence(left_rank - contract_->depth, rank);
  }

  /// These take an array of an operand's rank, with extents of 1 along its depth, and reshape it to
  /// broadcast to the result.
  Array from_left(const Array& x) const { return placed(x, left_depth, columns_); }
  Array from_right(const Array& x) const { return placed(x, right_depth, rows_); }

  Ints left_depth;
  Ints right_depth;

 private:
  static Array placed(const Array& x, const Ints& depth, const Ints& added) {
    return x.rank() == 0 ? x : unsqueeze(squeeze(x, depth), added);
  }

  const ir::Contract* contract_;
  Ints rows_;
  Ints columns_;
};

/// Whether the scale and the zero point stay the same along the summed axes, so that they can be
/// taken out of the sum.
bool is_constant_along(const Quantized& x, const Ints& depth) {
  const auto is_unit_along = [&](const std::optional<Array>& parameter) {
    return !parameter || parameter->rank() == 0 ||
           std::ranges::all_of(depth, [&](int64_t axis) { return parameter->extent(axis) == 1; });
  };
  return x.block == 0 && is_unit_along(x.scale) && is_unit_along(x.zero);
}

/// Whether an int32 may be too small for a sum that stands for real numbers. A sum that the model
/// itself does in integers is meant to wrap.
bool may_overflow(const Quantized& x, const Quantized& w, const Ints& depth) {
  return x.scale && !always(at_most(product(pick(w.integers.shape(), depth)),
                                    longest_integer_sum(has_zero(w))));
}

template <class Op>
Op summing_in(Op op, DataType accumulator) {
  op.accumulator = accumulator;
  return op;
}

template <class Op>
Array multiplied(const Op& op, const Array& x, const Array& w, DataType accumulator) {
  return nn::emit(summing_in(op, accumulator), {x, w});
}

/// Convolves the integers, padded with the zero point. An image with few channels that lies
/// channels-first in memory is padded in that layout, where its rows are long enough to fill
/// vectors.
Array convolved(ir::Conv op, const Quantized& x, const Array& w) {
  const size_t spatial = op.strides.size();
  const Dims none(spatial, 0);
  const Ints dense(spatial, 1);
  const bool pads = op.low != none || op.high != none || op.input_dilations != dense;
  const bool is_narrow = estimate(x.integers.extent(-1)) < kFewChannels;
  if (!pads || !(has_zero(x) || is_narrow)) return multiplied(op, x.integers, w, kSum);

  const ir::Node* transpose = defined_by<ir::Transpose>(w.builder(), x.integers.value());
  const Ints order =
      transpose != nullptr ? transpose->as<ir::Transpose>()->order : sequence(0, spatial + 2);
  const Array image =
      transpose != nullptr ? Array(w.builder(), transpose->operands[0]) : x.integers;
  const auto all_axes = [&](const auto& ends, const auto& middle) {
    return pick(joined(joined(ends, middle), ends), inverse_permutation(order));
  };
  const ir::Pad border{all_axes(Dims{0}, std::exchange(op.low, none)),
                       all_axes(Dims{0}, std::exchange(op.high, none)),
                       all_axes(Ints{1}, std::exchange(op.input_dilations, dense))};
  const Array padded = nn::emit(border, {image, cast(zero_of(x, kSum), image.dtype())});
  return multiplied(op, nn::transpose(padded, order), w, kSum);
}

/// Gives the sums of the products once the zero points are taken off.
Array exact_sums(const ir::Op& op, const Quantized& x, const Quantized& w) {
  const ProductAxes axes(op, x.integers.rank(), w.integers.rank());
  const auto* conv = std::get_if<ir::Conv>(&op);
  const auto centred = [&] {
    return cast(w.integers, DataType::Int16) - zero_of(w, DataType::Int16);
  };
  // A grouped convolution subtracts the zero point from its weights beforehand, since the third
  // term would need a separate sum of inputs for each group.
  const bool centres = conv != nullptr && conv->groups > 1 && has_zero(w);
  Array sums = conv != nullptr
                   ? convolved(*conv, x, centres ? centred() : w.integers)
                   : multiplied(std::get<ir::Contract>(op), x.integers, w.integers, kSum);
  if (has_zero(x)) {
    const Array totals = sum(cast(centred(), kSum), axes.right_depth, nn::Keep::Axes);
    sums = sums - axes.from_left(zero_of(x, kSum)) * axes.from_right(totals);
  }
  if (has_zero(w) && !centres) {
    const Dims window = joined(part(w.integers.shape(), 0, w.integers.rank() - 1), {1});
    const Array totals =
        conv != nullptr
            ? convolved(*conv, x,
                        nn::full(sums.builder(), window, Scalar::from_int(DataType::Int8, 1)))
            : axes.from_left(sum(cast(x.integers, kSum), axes.left_depth, nn::Keep::Axes));
    sums = sums - totals * axes.from_right(zero_of(w, kSum));
  }
  return sums;
}

}  // namespace

Array zero_of(const Quantized& x, DataType dtype) {
  const Array shift = nn::scalar(x.integers.builder(), x.shift, dtype);
  return x.zero ? cast(*x.zero, dtype) + shift : shift;
}

Quantized as_signed(Quantized x) {
  if (is_signed_integer(x.integers.dtype())) return x;
  const int64_t half = x.is_four_bits ? 8 : 128;
  x.integers = cast(x.integers - half, DataType::Int8);
  x.shift -= half;
  return x;
}

std::optional<Array> integer_product(const ir::Op& op, const Quantized& x,
                                     const Quantized& weights) {
  Quantized w = weights;
  // The zero point need not fit in four bits, so the weights are shifted as whole bytes.
  w.is_four_bits = false;
  w = as_signed(w);
  const ProductAxes axes(op, x.integers.rank(), w.integers.rank());
  if (!is_constant_along(x, axes.left_depth) || !is_constant_along(w, axes.right_depth) ||
      may_overflow(x, w, axes.right_depth)) {
    return std::nullopt;
  }
  const auto convolve = [&](const ir::Conv& phase, const Array& taps) {
    Quantized some = w;
    some.integers = taps;
    return exact_sums(phase, x, some);
  };
  // The filters of several phases are joined, and would not line up with their own zero points.
  const auto* conv = w.zero ? nullptr : std::get_if<ir::Conv>(&op);
  const Array sums = conv != nullptr
                         ? in_phases(summing_in(*conv, kSum), x.integers, w.integers, convolve)
                         : exact_sums(op, x, w);
  if (!x.scale || !w.scale) return sums;
  return cast(sums, kReal) * (axes.from_left(*x.scale) * axes.from_right(*w.scale));
}

std::optional<Array> two_byte_product(const ir::Op& op, const Array& x, const Quantized& weights) {
  // A row's largest element becomes this, which is 256 * (high - 128) + (low - 128).
  constexpr double kMostSteps = 32000;
  constexpr double kLeastScale = 1e-37;
  if (op != ir::Op(ir::Contract()) || weights.integers.rank() != 2 || !weights.scale)
    return std::nullopt;
  ir::Builder& builder = x.builder();
  const Array largest = reduce(ScalarOp::Max, abs(x), {-1}, nn::Keep::Axes);
  const Array scale = maximum(largest * (1 / kMostSteps), kLeastScale);
  const Array steps = cast(round(x * (1 / scale)) + ((256 * 128) + 128), DataType::UInt16);
  const Array shifts = cast(nn::iota(builder, 2) * 8, DataType::UInt16);
  const Array bytes =
      cast(nn::map(ScalarOp::ShiftRight, {steps, along(shifts, 0, x.rank() + 1)}), DataType::UInt8);
  const std::optional<Array> both = integer_product(
      op, {.integers = bytes, .shift = 128, .scale = nn::scalar(builder, 1, kReal)}, weights);
  if (!both) return std::nullopt;
  return (select(*both, 0, 1) * 256 + select(*both, 0, 0)) * scale;
}

std::optional<Array> weight_only_product(const ir::Op& op, const Array& x,
                                         const Quantized& weights) {
  const Quantized w = as_signed(weights);
  const auto* contract = std::get_if<ir::Contract>(&op);
  if (contract == nullptr || !w.scale) return std::nullopt;
  const ProductAxes axes(op, x.rank(), w.integers.rank());
  if (!is_constant_along(w, axes.right_depth)) return std::nullopt;
  Array sums = multiplied(*contract, x, w.integers, kReal);
  if (has_zero(w)) {
    const Array totals = axes.from_left(sum(x, axes.left_depth, nn::Keep::Axes));
    sums = sums - totals * axes.from_right(zero_of(w, kReal));
  }
  return sums * axes.from_right(*w.scale);
}

}  // namespace minitvm::optimize
