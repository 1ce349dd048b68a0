// The sum of (x - zx) * (w - zw) is the sum of x * w, less zx times that of (w - zw), less zw times
// that of x. The second is a constant if the weights are, and the third is usually not needed.

#include "transform/optimize/integer_products.h"

#include <algorithm>

#include "graph/ir/markers.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using nn::Array;

constexpr DataType kSum = DataType::Int32;
constexpr int64_t kFewChannels = 8;

bool has_zero(const Quantized& x) { return x.shift != 0 || x.zero; }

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

/// Which axes of a product's operands are summed over, and where the others end up.
class Roles {
 public:
  Roles(const ir::Op& op, size_t left_rank, size_t right_rank)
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

  /// An array of an operand's rank with 1 along its depth, shaped to broadcast to the result.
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

bool is_level(const Quantized& x, const Ints& depth) {
  const auto is_flat = [&](const std::optional<Array>& parameter) {
    return !parameter || parameter->rank() == 0 ||
           std::ranges::all_of(depth, [&](int64_t axis) { return parameter->extent(axis) == 1; });
  };
  return x.block == 0 && is_flat(x.scale) && is_flat(x.zero);
}

/// A sum of integers wraps like the original. One of reals must not.
bool may_overflow(const Quantized& x, const Quantized& w, const Ints& depth) {
  return x.scale && !always(at_most(product(pick(w.integers.shape(), depth)),
                                    longest_integer_sum(has_zero(w))));
}

template <class Op>
Array multiplied(Op op, const Array& x, const Array& w, DataType accumulator) {
  op.accumulator = accumulator;
  return nn::emit(op, {x, w});
}

/// Pads with the zero point. An image with few channels is padded plane by plane if that is how it
/// lies, where its rows fill vectors.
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

/// Hides a constant from folding, which would store what is made from it.
Array kept(const Array& x) {
  return nn::composite({std::string(ir::kBarrier)}, {x},
                       [](const nn::Arrays& same) { return same[0]; });
}

/// The weights become [blocks, words, nibbles, columns], or [blocks, bytes, columns].
std::optional<Array> blocked_product(const ir::Contract& op, const Array& x, const Quantized& w) {
  constexpr int64_t kNibbles = 8;
  const auto shape = as_constants(w.integers.shape());
  if (op.batch != 0 || op.depth != 1 || !shape || shape->size() != 2 || w.block_axis != 0 ||
      w.block % kNibbles != 0 || !w.scale || w.block > shape->front()) {
    return std::nullopt;
  }
  ir::Builder& builder = x.builder();
  const Dim blocks = ceildiv(shape->front(), w.block);
  const Dim columns = shape->back();
  const auto filled_up = [&](const Array& short_one, int64_t axis) {
    return pad(short_one, axis, 0, blocks * w.block - shape->front(),
               nn::scalar(builder, 0, short_one.dtype()));
  };
  const int64_t count = w.is_four_bits ? kNibbles : kNibbles / 2;
  const int64_t bits = 32 / count;
  const Dims depth{blocks, w.block / count, count};
  const auto shifts = [&](const Array& places) {
    return cast(broadcast_to(reshape(places, {count, 1}), joined(depth, {columns})),
                DataType::UInt32) *
           bits;
  };
  const Array fields =
      cast(reshape(filled_up(w.integers, 0), joined(depth, {columns})), DataType::UInt32) &
      ((1 << bits) - 1);
  // The first goes highest, so that a shift to the left by its place brings any of them there.
  const Array placed =
      nn::map(ScalarOp::ShiftLeft, {fields, shifts(count - 1 - nn::iota(builder, count))});
  const Array words = kept(sum(placed, {2}, nn::Keep::Axes));

  const Array top = nn::map(ScalarOp::ShiftLeft, {words, shifts(kept(nn::iota(builder, count)))});
  Array real = cast(nn::map(ScalarOp::ShiftRight, {cast(top, kSum), 32 - bits}), kReal);
  const auto per_block = [&](const Array& parameter) {
    return kept(reshape(broadcast_to(parameter, {blocks, columns}), {blocks, 1, 1, columns}));
  };
  if (has_zero(w)) real = real - per_block(zero_of(w, kReal));
  const Array rows = reshape(filled_up(x, -1), joined(part(x.shape(), 0, x.rank() - 1), depth));
  return nn::emit(ir::Contract{0, 3, kReal}, {rows, real * per_block(*w.scale)});
}

}  // namespace

std::optional<Array> integer_product(const ir::Op& op, const Quantized& x,
                                     const Quantized& weights) {
  Quantized w = weights;
  w.is_four_bits = false;  // the zero point need not fit them
  w = as_signed(w);
  const Roles roles(op, x.integers.rank(), w.integers.rank());
  if (!is_level(x, roles.left_depth) || !is_level(w, roles.right_depth) ||
      may_overflow(x, w, roles.right_depth)) {
    return std::nullopt;
  }
  const auto* conv = std::get_if<ir::Conv>(&op);
  const auto centred = [&] {
    return cast(w.integers, DataType::Int16) - zero_of(w, DataType::Int16);
  };
  // With groups, each would need the sum of its own inputs.
  const bool centres = conv != nullptr && conv->groups > 1 && has_zero(w);
  Array sums = conv != nullptr
                   ? convolved(*conv, x, centres ? centred() : w.integers)
                   : multiplied(std::get<ir::Contract>(op), x.integers, w.integers, kSum);
  if (has_zero(x)) {
    const Array totals = sum(cast(centred(), kSum), roles.right_depth, nn::Keep::Axes);
    sums = sums - roles.from_left(zero_of(x, kSum)) * roles.from_right(totals);
  }
  if (has_zero(w) && !centres) {
    const Dims window = joined(part(w.integers.shape(), 0, w.integers.rank() - 1), {1});
    const Array totals =
        conv != nullptr
            ? convolved(*conv, x,
                        nn::full(sums.builder(), window, Scalar::from_int(DataType::Int8, 1)))
            : roles.from_left(sum(cast(x.integers, kSum), roles.left_depth, nn::Keep::Axes));
    sums = sums - totals * roles.from_right(zero_of(w, kSum));
  }
  if (!x.scale || !w.scale) return sums;
  return cast(sums, kReal) * (roles.from_left(*x.scale) * roles.from_right(*w.scale));
}

std::optional<Array> weight_only_product(const ir::Op& op, const Array& x,
                                         const Quantized& weights) {
  const Quantized w = as_signed(weights);
  const auto* contract = std::get_if<ir::Contract>(&op);
  if (contract == nullptr || !w.scale) return std::nullopt;
  if (w.block != 0) return blocked_product(*contract, x, w);
  const Roles roles(op, x.rank(), w.integers.rank());
  if (!is_level(w, roles.right_depth)) return std::nullopt;
  Array sums = multiplied(*contract, x, w.integers, kReal);
  if (has_zero(w)) {
    const Array totals = roles.from_left(sum(x, roles.left_depth, nn::Keep::Axes));
    sums = sums - totals * roles.from_right(zero_of(w, kReal));
  }
  return sums * roles.from_right(*w.scale);
}

}  // namespace minitvm::optimize
