#include "onnx/import/ops/quantization.h"

#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/quantize.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/ops/window.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kAccumulator = DataType::Int32;

/// Shapes a scale or a zero point to broadcast against x. It may be one number, a vector along
/// `axis`, or a tensor that broadcasts already.
Array broadcastable(const Array& parameter, const Array& x, int64_t axis) {
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? along(parameter, axis, x.rank()) : parameter;
}

/// Shapes a scale or a zero point of QuantizeLinear or DequantizeLinear, which may also have an
/// element for each block.
Array broadcastable(const Node& n, const Array& parameter) {
  const int64_t axis = n.integer("axis", 1);
  const int64_t block = n.integer("block_size", 0);
  if (block <= 0 || product(parameter.shape()) == 1) return broadcastable(parameter, n["x"], axis);
  return slice(repeat(parameter, axis, block), axis, 0, n["x"].extent(axis));
}

DataType type_attribute(const Node& n, std::string_view name, DataType otherwise) {
  return n.flag(name) ? to_data_type(n.get<int64_t>(name)) : otherwise;
}

/// Gives an input, converted to float32 if it is a float of 8 bits or fewer.
Array decoded(const Node& n, std::string_view input) {
  const SmallType* small = n.small_type_of(input);
  return small != nullptr ? from_small(n[input], *small) : n[input];
}

Array quantize_linear(const Node& n) {
  const Array given = decoded(n, "y_scale");
  const DataType precision =
      type_attribute(n, "precision", is_float(given.dtype()) ? given.dtype() : DataType::Float32);
  const Array x = cast(decoded(n, "x"), precision);
  const Array scale = cast(broadcastable(n, given), precision);
  const int64_t code = n.flag("output_dtype") ? n.get<int64_t>("output_dtype")
                                              : static_cast<int64_t>(DataType::UInt8);
  const SmallType* small =
      n.has_input("y_zero_point") ? n.small_type_of("y_zero_point") : small_type(code);
  n.set_small_type(0, small);
  if (small != nullptr && small->is_float()) {
    const Array steps = widen(x / scale);
    return to_small(n.has_input("y_zero_point")
                        ? steps + cast(broadcastable(n, decoded(n, "y_zero_point")), steps.dtype())
                        : steps,
                    *small, {n.flag("saturate", true)});
  }
  const Array integers =
      quantize(x, scale,
               n.has_input("y_zero_point") ? broadcastable(n, n["y_zero_point"])
                                           : nn::scalar(n.builder(), 0, storage_type(code)));
  return small != nullptr ? to_small(integers, *small, {}) : integers;
}

Array dequantize_linear(const Node& n) {
  const Array x = decoded(n, "x");
  const Array given = decoded(n, "x_scale");
  const Array scale = cast(given, type_attribute(n, "output_dtype", given.dtype()));
  const Array zero_point = n.has_input("x_zero_point") ? decoded(n, "x_zero_point")
                                                       : nn::scalar(n.builder(), 0, x.dtype());
  if (const int64_t block = n.integer("block_size", 0); block > 0 && product(scale.shape()) != 1) {
    return dequantize_blocks(x, scale, zero_point, {n.integer("axis", 1), block});
  }
  return dequantize(x, broadcastable(n, scale), broadcastable(n, zero_point));
}

/// Gives the bytes, the scale and the zero point.
Arrays quantized_over_own_range(const Array& x) {
  const Array low = minimum(reduce_all(ScalarOp::Min, x), 0);
  const Array range = maximum(reduce_all(ScalarOp::Max, x), 0) - low;
  const Array scale = where(equal(range, 0), 1, range / UINT8_MAX);
  const Array zero_point = cast(round(-low / scale), DataType::UInt8);
  return {quantize(x, scale, zero_point), scale, zero_point};
}

/// Subtracts from an input its zero point, which is optional and may vary along `axis`.
Array centred(const Node& n, std::string_view input, std::string_view zero_point, int64_t axis) {
  if (!n.has_input(zero_point)) return n[input];
  if (const auto number = n.certain_number(zero_point); number && number->bits() == 0)
    return n[input];
  return centre(n[input], broadcastable(n[zero_point], n[input], axis));
}

Array integer_matmul(const Node& n) {
  return matmul(centred(n, "A", "a_zero_point", -2), centred(n, "B", "b_zero_point", -1),
                kAccumulator);
}

Array integer_conv(const Node& n) {
  return convolve(n, centred(n, "x", "x_zero_point", 1), centred(n, "w", "w_zero_point", 0),
                  std::nullopt, kAccumulator);
}

/// Turns the int32 sums of a QLinear operator, one unit of which is worth `scale`, into its output.
Array requantize(const Node& n, const Array& sums, const Array& scale, int64_t axis) {
  return quantize(cast(sums, scale.dtype()) * scale, widen(broadcastable(n["y_scale"], sums, axis)),
                  broadcastable(n["y_zero_point"], sums, axis));
}

Array quantized_matmul(const Node& n) {
  const Array sums = matmul(centred(n, "a", "a_zero_point", -2),
                            centred(n, "b", "b_zero_point", -1), kAccumulator);
  const Array scale =
      widen(broadcastable(n["a_scale"], sums, -2)) * widen(broadcastable(n["b_scale"], sums, -1));
  return requantize(n, sums, scale, -2);
}

Array quantized_conv(const Node& n) {
  const int64_t channels = n.flag("channels_last") ? -1 : 1;
  const Array x = move_axis(centred(n, "x", "x_zero_point", channels), channels, 1);
  const Array sums =
      convolve(n, x, centred(n, "w", "w_zero_point", 0), n.optional_input("B"), kAccumulator);
  const Array scale =
      widen(broadcastable(n["x_scale"], sums, 1)) * widen(broadcastable(n["w_scale"], sums, 1));
  return move_axis(requantize(n, sums, scale, 1), 1, channels);
}

}  // namespace

Array dequantized(const Node& n, std::string_view input, int64_t axis) {
  const Array x = n[input];
  const auto zero_point = n.optional_input(fmt::format("{}_zero_point", input));
  return dequantize(
      x, broadcastable(n[fmt::format("{}_scale", input)], x, axis),
      zero_point ? broadcastable(*zero_point, x, axis) : nn::scalar(n.builder(), 0, x.dtype()));
}

Array dynamically_rounded(const Array& x) {
  const Arrays parts = quantized_over_own_range(x);
  return dequantize(parts[0], parts[1], parts[2]);
}

Operators quantization_operators() {
  constexpr std::string_view kConv = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"ConvInteger", "x w x_zero_point w_zero_point", kConv, integer_conv},
      {"DequantizeLinear", "x x_scale x_zero_point", "axis block_size output_dtype",
       dequantize_linear, Trait::SmallTypes},
      {"DynamicQuantizeLinear", "x", "",
       [](const Node& n) { return quantized_over_own_range(n["x"]); }},
      {"MatMulInteger", "A B a_zero_point b_zero_point", "", integer_matmul},
      {"QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B", kConv,
       quantized_conv},
      {"QLinearMatMul", "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point", "",
       quantized_matmul},
      {"QuantizeLinear", "x y_scale y_zero_point",
       "axis block_size output_dtype precision saturate", quantize_linear, Trait::SmallTypes},
      {"com.microsoft.DequantizeLinear", "x x_scale x_zero_point", "axis block_size",
       dequantize_linear, Trait::SmallTypes},
      {"com.microsoft.QLinearConv",
       "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B",
       "auto_pad channels_last dilations group kernel_shape pads strides", quantized_conv},
      {"com.microsoft.QuantizeLinear", "x y_scale y_zero_point", "axis block_size", quantize_linear,
       Trait::SmallTypes},
  };
}

}  // namespace minitvm::onnx
