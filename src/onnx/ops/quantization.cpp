#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/quantize.h"
#include "graph/nn/reduction.h"
#include "onnx/ops/table.h"
#include "onnx/ops/window.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kAccumulator = DataType::Int32;

/// A scale or a zero point that is for the whole of x or for each position along an axis of it,
/// shaped to broadcast. One with more axes has that shape already.
Array spread(const Array& parameter, const Array& x, int64_t axis) {
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? along(parameter, axis, x.rank()) : parameter;
}

/// The same for QuantizeLinear and DequantizeLinear, where it may also be for blocks.
Array spread(const Node& n, const Array& parameter) {
  const int64_t axis = n.integer("axis", 1);
  const int64_t block = n.integer("block_size", 0);
  if (block <= 0 || product(parameter.shape()) == 1) return spread(parameter, n[0], axis);
  return slice(repeat(parameter, axis, block), axis, 0, n[0].extent(axis));
}

DataType type_attribute(const Node& n, std::string_view name, DataType otherwise) {
  return n.flag(name) ? to_data_type(n.get<int64_t>(name)) : otherwise;
}

/// Small floats as float32.
Array decoded(const Node& n, size_t i) {
  return n.small_type_of(i) != nullptr ? from_small(n[i], *n.small_type_of(i)) : n[i];
}

Array quantize_linear(const Node& n) {
  const Array given = decoded(n, 1);
  const DataType precision =
      type_attribute(n, "precision", is_float(given.dtype()) ? given.dtype() : DataType::Float32);
  const Array x = cast(decoded(n, 0), precision);
  const Array scale = cast(spread(n, given), precision);
  const int64_t code = n.flag("output_dtype") ? n.get<int64_t>("output_dtype")
                                              : static_cast<int64_t>(DataType::UInt8);
  const SmallType* small = n.has_input(2) ? n.small_type_of(2) : small_type(code);
  n.set_small_type(0, small);
  if (small != nullptr && small->is_float()) {
    const Array steps = widen(x / scale);
    return to_small(n.has_input(2) ? steps + cast(spread(n, decoded(n, 2)), steps.dtype()) : steps,
                    *small, {n.flag("saturate", true)});
  }
  const Array integers = quantize(
      x, scale, n.has_input(2) ? spread(n, n[2]) : nn::scalar(n.builder(), 0, storage_type(code)));
  return small != nullptr ? to_small(integers, *small, {}) : integers;
}

Array dequantize_linear(const Node& n) {
  const Array x = decoded(n, 0);
  const Array given = decoded(n, 1);
  const Array scale = cast(given, type_attribute(n, "output_dtype", given.dtype()));
  const Array zero_point = n.has_input(2) ? decoded(n, 2) : nn::scalar(n.builder(), 0, x.dtype());
  if (const int64_t block = n.integer("block_size", 0); block > 0 && product(scale.shape()) != 1) {
    return dequantize_blocks(x, scale, zero_point, n.integer("axis", 1), block);
  }
  return dequantize(x, spread(n, scale), spread(n, zero_point));
}

Arrays dynamic_quantize_linear(const Node& n) {
  const Array low = minimum(reduce_all(ScalarOp::Min, n[0]), 0);
  const Array range = maximum(reduce_all(ScalarOp::Max, n[0]), 0) - low;
  const Array scale = where(equal(range, 0), 1, range / UINT8_MAX);
  const Array zero_point = cast(round(-low / scale), DataType::UInt8);
  return {quantize(n[0], scale, zero_point), scale, zero_point};
}

/// Input `i` less the zero point in input `zero`, which may vary along `axis`.
Array centred(const Node& n, size_t i, size_t zero, int64_t axis) {
  if (!n.has_input(zero)) return n[i];
  if (const auto number = n.certain_number(zero); number && number->bits() == 0) return n[i];
  return centre(n[i], spread(n[zero], n[i], axis));
}

Array integer_matmul(const Node& n) {
  return matmul(centred(n, 0, 2, -2), centred(n, 1, 3, -1), kAccumulator);
}

Array integer_conv(const Node& n) {
  return convolve(n, centred(n, 0, 2, 1), centred(n, 1, 3, 0), std::nullopt, kAccumulator);
}

/// The end of a QLinear operator, whose inputs are three pairs of a scale and a zero point, each of
/// the first two after its data.
Array requantize(const Node& n, const Array& sums, int64_t first_axis, int64_t second_axis) {
  const Array scale =
      widen(spread(n[1], sums, first_axis)) * widen(spread(n[4], sums, second_axis));
  return quantize(cast(sums, scale.dtype()) * scale, widen(spread(n[6], sums, first_axis)),
                  spread(n[7], sums, first_axis));
}

Array quantized_matmul(const Node& n) {
  return requantize(n, matmul(centred(n, 0, 2, -2), centred(n, 3, 5, -1), kAccumulator), -2, -1);
}

Array quantized_conv(const Node& n) {
  const Array x = centred(n, 0, 2, 1);
  return requantize(n, convolve(n, x, centred(n, 3, 5, 0), n.optional_input(8), kAccumulator), 1,
                    1);
}

/// The first `count` numbers of `bits` bits in each row of bytes, the lowest bits first.
Array unpacked(const Array& bytes, const Dim& rows, int64_t bits, const Dim& count) {
  const Dim length = ceildiv(count * bits, 8);
  const Array shifts = cast(nn::iota(bytes.builder(), 8 / bits) * bits, DataType::UInt8);
  const Array shifted = nn::map(ScalarOp::ShiftRight, {reshape(bytes, {rows, length, 1}), shifts});
  return slice(reshape(shifted & ((1 << bits) - 1), {rows, length * (8 / bits)}), 1, 0, count);
}

Array matmul_n_bits(const Node& n) {
  const int64_t depth = n.get<int64_t>("K");
  const int64_t columns = n.get<int64_t>("N");
  const int64_t bits = n.integer("bits", 4);
  const int64_t block = n.get<int64_t>("block_size");
  if (bits != 2 && bits != 4 && bits != 8) fail("'bits' is {}, not 2, 4 or 8", bits);
  if (block < 8 || block % 8 != 0) fail("'block_size' is {}, not a multiple of 8", block);
  if (depth < 1 || columns < 1) fail("'K' and 'N' must be positive");
  if (n[1].dtype() != DataType::UInt8) fail("B is {}, not uint8", name_of(n[1].dtype()));
  if (n.has_input(4)) fail("group indices are not supported");

  const Dim blocks = ceildiv(depth, block);
  Array zero_point = nn::scalar(n.builder(), 1 << (bits - 1), DataType::UInt8);
  if (n.has_input(3)) {
    zero_point = is_float(n[3].dtype()) ? reshape(n[3], {columns, blocks})
                                        : unpacked(n[3], columns, bits, blocks);
  }
  const Array integers = slice(unpacked(n[1], columns, bits, blocks * block), 1, 0, depth);
  const Array weights = dequantize_blocks(integers, widen(reshape(n[2], {columns, blocks})),
                                          zero_point, 1, block, bits);
  const Array result = matmul(widen(n[0]), transpose(weights, {1, 0}));
  return cast(n.has_input(5) ? result + widen(n[5]) : result, n[0].dtype());
}

}  // namespace

Operators quantization_operators() {
  constexpr std::string_view kConv = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"ConvInteger", 4, kConv, integer_conv},
      {"DequantizeLinear", 3, "axis block_size output_dtype", dequantize_linear, Trait::SmallTypes},
      {"DynamicQuantizeLinear", 1, "", dynamic_quantize_linear},
      {"MatMulInteger", 4, "", integer_matmul},
      {"QLinearConv", 9, kConv, quantized_conv},
      {"QLinearMatMul", 8, "", quantized_matmul},
      {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantize_linear,
       Trait::SmallTypes},
      {"com.microsoft.MatMulNBits", 6, "K N accuracy_level bits block_size", matmul_n_bits},
  };
}

}  // namespace minitvm::onnx
