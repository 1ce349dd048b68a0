#include "nn/movement.h"
#include "nn/product.h"
#include "nn/quantize.h"
#include "nn/reduction.h"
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

Array zero_point_of(const Node& n, DataType dtype) {
  return n.has_input(2) ? spread(n, n[2]) : nn::scalar(n.builder(), 0, dtype);
}

Array quantize_linear(const Node& n) {
  const DataType of_scale = is_float(n[1].dtype()) ? n[1].dtype() : DataType::Float32;
  const DataType precision = type_attribute(n, "precision", of_scale);
  return quantize(cast(n[0], precision), cast(spread(n, n[1]), precision),
                  zero_point_of(n, type_attribute(n, "output_dtype", DataType::UInt8)));
}

Array dequantize_linear(const Node& n) {
  const Array scale = cast(spread(n, n[1]), type_attribute(n, "output_dtype", n[1].dtype()));
  return dequantize(n[0], scale, zero_point_of(n, n[0].dtype()));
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
  // The difference of two bytes fits 16 bits, and the narrower operands are, the faster.
  return cast(n[i], DataType::Int16) - cast(spread(n[zero], n[i], axis), DataType::Int16);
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

}  // namespace

Operators quantization_operators() {
  constexpr std::string_view kConv = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"ConvInteger", 4, kConv, integer_conv},
      {"DequantizeLinear", 3, "axis block_size output_dtype", dequantize_linear},
      {"DynamicQuantizeLinear", 1, "", dynamic_quantize_linear},
      {"MatMulInteger", 4, "", integer_matmul},
      {"QLinearConv", 9, kConv, quantized_conv},
      {"QLinearMatMul", 8, "", quantized_matmul},
      {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantize_linear},
  };
}

}  // namespace minitvm::onnx
