// Weights that have a scale for each block of the depth stay packed in memory, since reading them
// is most of a language model's work. There are two ways to multiply by them.
//
// If the activations must stay floats, the product decodes each weight as it goes.
//
// Otherwise each row is rounded to bytes, with a step for each group of at most 32 elements, so an
// outlier costs precision only to its own group. A group's products are summed in integers, and
// scaled once. The weights' zero point leaves the inner loop, as in
//
//   sum(x * w)  =  scale * (step * sum(bytes * fields)  -  zero * step * sum(bytes))
//
// Activations of 16 bits are two planes of bytes, which share their weights. The operands are
//
//   bytes                    int8[rows, groups, planes, group]
//   steps, offsets           float32[rows, groups, planes]
//   words                    uint32[panels, groups, words in a group, 16]
//   scales, zeros            [panels, blocks, 16]
//
// A panel has 16 columns, so that a lane of a vector is a column. A word holds four steps of the
// depth, one in each byte. With 4-bit weights, the bytes' high halves hold the next four steps.

#include "transform/optimize/block_products.h"

#include <algorithm>
#include <numeric>

#include "backend/ir/instructions.h"
#include "graph/ir/markers.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/scalar.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using enum DataType;
using nn::Array;
using nn::Arrays;

constexpr int64_t kPanelColumns = 16;
constexpr int64_t kLongestGroup = 32;

/// Whether the value is a matrix of a known shape, whose blocks along the axis are whole words.
bool can_pack(const Quantized& w, int64_t axis) {
  const auto shape = as_constants(w.integers.shape());
  return shape && shape->size() == 2 && w.scale && w.block > 0 && w.block % 8 == 0 &&
         w.block_axis == axis && w.block <= shape->at(axis);
}

Array padded_to(const Array& x, int64_t axis, const Dim& extent) {
  return pad(x, axis, 0, extent - x.extent(axis), nn::scalar(x.builder(), 0, x.dtype()));
}

/// Hides a constant from constant folding, which would otherwise store the unpacked floats that are
/// made from it.
Array behind_barrier(const Array& x) { return marked(ir::kBarrier, x); }

/// Multiplies in floats, by signed weights. Eight 4-bit weights, or
/// four 8-bit ones, are packed into each uint32 at compile time, and shifts unpack them inside the
/// product. The product sees them as [blocks, words in a block, weights in a word, columns].
Array float_product(const Array& x, const Quantized& w) {
  constexpr int64_t kNibbles = 8;
  const auto shape = as_constants(w.integers.shape());
  ir::Builder& builder = x.builder();
  const Dim blocks = ceildiv(shape->front(), w.block);
  const Dim columns = shape->back();
  const auto padded_to_blocks = [&](const Array& y, int64_t axis) {
    return padded_to(y, axis, blocks * w.block);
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
      cast(reshape(padded_to_blocks(w.integers, 0), joined(depth, {columns})), DataType::UInt32) &
      ((1 << bits) - 1);
  // The first weight takes the highest bits. Shifting left by a weight's position then brings it to
  // the top, from where an arithmetic shift to the right extends its sign.
  const Array placed =
      nn::map(ScalarOp::ShiftLeft, {fields, shifts(count - 1 - nn::iota(builder, count))});
  const Array words = behind_barrier(sum(placed, {2}, nn::Keep::Axes));

  const Array top =
      nn::map(ScalarOp::ShiftLeft, {words, shifts(behind_barrier(nn::iota(builder, count)))});
  Array real = cast(nn::map(ScalarOp::ShiftRight, {cast(top, Int32), 32 - bits}), kReal);
  const auto per_block = [&](const Array& parameter) {
    return behind_barrier(
        reshape(broadcast_to(parameter, {blocks, columns}), {blocks, 1, 1, columns}));
  };
  if (has_zero(w)) real = real - per_block(zero_of(w, kReal));
  const Array rows =
      reshape(padded_to_blocks(x, -1), joined(part(x.shape(), 0, x.rank() - 1), depth));
  const Array weights = marked(ir::kDecoded, real * per_block(*w.scale));
  return nn::emit(ir::Contract{0, 3, kReal}, {rows, weights});
}

/// The fastest instruction that multiplies signed bytes by such weights exactly, or null.
const kernel::Instruction* instruction_for(const Quantized& w, const Machine& machine) {
  const kernel::Instruction* best = nullptr;
  for (const kernel::Instruction& row : kernel::instruction_table()) {
    if (row.depth == 4 && row.is_available_on(machine) &&
        (w.is_four_bits || row.exact_alternative.empty()) &&
        (best == nullptr || row.rate_on(machine) > best->rate_on(machine))) {
      best = &row;
    }
  }
  return best;
}

/// Gives the scales in 16 bits if that changes none, as is usual for a model trained in 16 bits.
Array narrowed(const Array& scales) {
  const ir::Builder& builder = scales.builder();
  const ir::Node* node = builder.definition(scales.value());
  while (node != nullptr && node->is<ir::Reshape, ir::Transpose, ir::Cast>()) {
    node = builder.definition(node->operands[0]);
  }
  if (node == nullptr || !node->is<ir::Constant>()) return scales;
  const Tensor& tensor = node->as<ir::Constant>()->value;
  for (const DataType narrow : {Float16, BFloat16}) {
    const auto survives = [&](int64_t i) {
      const Scalar scale = element(tensor, i);
      return scale.cast(narrow).to_double() == scale.to_double();
    };
    if (std::ranges::all_of(sequence(0, tensor.size()), survives)) return cast(scales, narrow);
  }
  return scales;
}

/// A matrix of weights in panels. Equal matrices give equal nodes, so a table of embeddings that is
/// also the last layer's weights is stored once.
class PackedWeights {
 public:
  /// The integers are [columns, depth].
  PackedWeights(const Quantized& w, const kernel::Instruction* instruction)
      : builder_(w.integers.builder()),
        bits(w.is_four_bits ? 4 : 8),
        is_signed(instruction != nullptr &&
                  !contains(instruction->operands, kernel::OperandTypes{UInt8, Int8})),
        group(std::gcd(w.block, kLongestGroup)),
        blocks(ceildiv(w.integers.extent(1), w.block)),
        groups(blocks * (w.block / group)),
        columns(w.integers.extent(0)) {
    // Four bits are stored from 0 to 15, which a byte of either sign can hold.
    const int64_t half = 1 << (bits - 1);
    const int64_t bias =
        (is_signed_integer(w.integers.dtype()) ? half : 0) - (is_signed && bits == 8 ? half : 0);
    const Array fields = cast(cast(w.integers, Int32) + bias, UInt32) & ((1 << bits) - 1);
    const Dims in_words{columns, groups, group * bits / 32, 32 / bits};
    const Array placed = nn::map(
        ScalarOp::ShiftLeft, {reshape(padded_to(fields, 1, groups * group), in_words), shifts()});
    const auto per_block = [&](const Array& x) { return broadcast_to(x, {columns, blocks}); };
    arrays = {in_panels(sum(placed, {3})), in_panels(per_block(narrowed(*w.scale)))};
    if (!w.zero) {
      zero = w.shift + bias;
    } else if (is_float(w.zero->dtype())) {
      arrays.push_back(in_panels(per_block(zero_of(w, kReal) + bias)));
    } else {
      const bool is_narrow = w.zero->dtype() == w.integers.dtype() && (bits == 8 || bias == 0);
      const DataType dtype = !is_narrow ? Int16 : bits == 8 && is_signed ? Int8 : UInt8;
      arrays.push_back(in_panels(per_block(cast(zero_of(w, Int32) + bias, dtype))));
    }
  }

  DataType field_type() const { return is_signed && bits == 8 ? Int8 : UInt8; }

  /// Turns words of [..., groups, words in a group] into floats of [..., groups, group].
  Array fields_of(const Array& words) const {
    const Array low = nn::map(ScalarOp::ShiftRight, {unsqueeze(words, {-1}), shifts()});
    const Array fields = cast(cast(low & ((1 << bits) - 1), field_type()), kReal);
    return reshape(fields, joined(part(words.shape(), 0, words.rank() - 1), {group}));
  }

  /// Repeats a parameter of [..., blocks] for each group.
  Array per_group(const Array& x) const {
    return repeat(cast(x, kReal), -1, floordiv(groups, blocks));
  }

 private:
  /// Where each of a word's weights lies in it.
  Array shifts() const {
    const Array step = nn::iota(builder_, 32 / bits);
    return cast(step % 4 * 8 + step / 4 * 4, UInt32);
  }

  /// A register tile is up to four panels wide, and must not reach past the last.
  static Array in_panels(const Array& x) {
    const Dim panels = ceildiv(x.extent(0), 4 * kPanelColumns) * 4;
    const Array whole = padded_to(x, 0, panels * kPanelColumns);
    const Array cut = reshape(whole, joined({panels, kPanelColumns}, part(x.shape(), 1)));
    return behind_barrier(move_axis(cut, 1, -1));
  }

  ir::Builder& builder_;

 public:
  const int64_t bits;
  /// Whether the instruction takes its weights as signed bytes.
  const bool is_signed;
  const int64_t group;
  const Dim blocks;
  const Dim groups;
  const Dim columns;
  /// The words and the scales. The zero points follow, unless all are `zero`.
  Arrays arrays;
  std::optional<int64_t> zero;
};

/// Rounds rows of [rows, groups, group], and gives their bytes and steps.
Arrays rounded_in_groups(const Array& rows, int64_t bits) {
  constexpr double kLeastStep = 1e-37;
  const double most = bits == 8 ? INT8_MAX : INT8_MAX * 256;
  const Array largest = reduce(ScalarOp::Max, abs(rows), {2}, nn::Keep::Axes);
  const Array step = maximum(largest * (1 / most), kLeastStep);
  const Array whole = unsqueeze(round(rows * (1 / step)), {2});
  if (bits == 8) return {cast(whole, Int8), step};
  // The low byte is signed too, so the high one is rounded to the nearest.
  const Array is_high = cast(nn::iota(rows.builder(), 2), Int32);
  const Array centred = cast(cast(whole, Int16), Int32) + unsqueeze(is_high * 128, {1});
  return {cast(nn::map(ScalarOp::ShiftRight, {centred, unsqueeze(is_high * 8, {1})}), Int8),
          step * cast(is_high * 255 + 1, kReal)};
}

Array define_block_product(const Arrays& x, const PackedWeights& w) {
  const auto by_column = [&](const Array& panels) {
    const Array moved = move_axis(panels, -1, 1);
    const Dims shape = joined({moved.extent(0) * kPanelColumns}, part(moved.shape(), 2));
    return slice(reshape(moved, shape), 0, 0, w.columns);
  };
  const auto parameter = [&](const Array& panels) {
    return unsqueeze(transpose(w.per_group(by_column(panels)), {1, 0}), {1, 2});
  };
  const auto by_group = [](const Array& rows) { return unsqueeze(move_axis(rows, 1, 0), {3}); };
  // These are [groups, rows, planes, columns].
  const Array dots =
      nn::emit(ir::Contract{1, 1, kReal},
               {move_axis(x[0], 1, 0), move_axis(w.fields_of(by_column(x[3])), 0, 2)});
  const Array offsets = w.zero ? by_group(x[2]) : by_group(x[2]) * parameter(x[5]);
  return sum((dots * by_group(x[1]) + offsets) * parameter(x[4]), {0, 2});
}

Array integer_block_product(const Array& x, const PackedWeights& w, int64_t activation_bits,
                            const kernel::Instruction& instruction) {
  const Dims rows = part(x.shape(), 0, x.rank() - 1);
  Arrays operands = rounded_in_groups(
      reshape(padded_to(x, -1, w.groups * w.group), {product(rows), w.groups, w.group}),
      activation_bits);
  const Array totals = cast(sum(cast(operands[0], Int32), {3}), kReal);
  operands.push_back(totals * operands[1] * -w.zero.value_or(1));
  const ir::Composite op{std::string(ir::kBlockProduct),
                         {{"bits", w.bits},
                          {"type", static_cast<int64_t>(w.is_signed ? Int8 : UInt8)},
                          {"instruction", std::string(instruction.name)}}};
  const Array sums = nn::composite(op, joined(operands, w.arrays),
                                   [&](const Arrays& own) { return define_block_product(own, w); });
  return reshape(sums, joined(rows, {w.columns}));
}

Quantized transposed(Quantized w) {
  w.integers = transpose(w.integers, {1, 0});
  for (std::optional<Array>* parameter : {&w.scale, &w.zero}) {
    if (*parameter && (*parameter)->rank() == 2) *parameter = transpose(**parameter, {1, 0});
  }
  w.block_axis = 1 - w.block_axis;
  return w;
}

}  // namespace

std::optional<Array> block_product(const ir::Op& op, const Array& x, const Quantized& weights,
                                   const Machine& machine) {
  if (op != ir::Op(ir::Contract()) || !can_pack(weights, 0)) return std::nullopt;
  const kernel::Instruction* instruction = instruction_for(weights, machine);
  if (weights.activation_bits == 0 || instruction == nullptr) {
    return float_product(x, as_signed(weights));
  }
  return integer_block_product(x, PackedWeights(transposed(weights), instruction),
                               weights.activation_bits, *instruction);
}

std::optional<Array> block_lookup(const Quantized& table, const Array& indices,
                                  const Machine& machine) {
  if (!can_pack(table, 1)) return std::nullopt;
  const PackedWeights w(table, instruction_for(table, machine));
  const Arrays rows = map_each(w.arrays, [&](const Array& panels) {
    return gather(move_axis(panels, -1, 1), {indices / kPanelColumns, indices % kPanelColumns});
  });
  const auto parameter = [&](size_t i) { return unsqueeze(w.per_group(rows[i]), {-1}); };
  const Array fields = w.fields_of(rows[0]);
  const Array reals = (w.zero ? fields - *w.zero : fields - parameter(2)) * parameter(1);
  return slice(reshape(reals, joined(indices.shape(), {w.groups * w.group})), -1, 0,
               table.integers.extent(1));
}

}  // namespace minitvm::optimize
