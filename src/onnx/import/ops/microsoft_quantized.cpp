// These are the operators that ONNX Runtime's quantizer writes. Most are a float operator between a
// dequantize and a quantize, and are built as just that. The compiler then multiplies the integers
// themselves, as it does for any model in the QDQ form.

#include "graph/nn/activation.h"
#include "graph/nn/attention.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "graph/nn/product.h"
#include "graph/nn/quantize.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/ops/window.h"

namespace minitvm::onnx {
namespace {

/// Gives the zero point of a tensor, such as "Y", whose type is that of the input `like`.
Array zero_point_of(const Node& n, std::string_view tensor, std::string_view like) {
  const std::string name = fmt::format("{}_zero_point", tensor);
  return n.has_input(name) ? n.scalar_input(name) : nn::scalar(n.builder(), 0, n[like].dtype());
}

/// Quantizes a result to the type of an input, with the inputs Y_scale and Y_zero_point.
Array quantized_like(const Node& n, const Array& y, std::string_view input) {
  return quantize(y, n.scalar_input("Y_scale"), zero_point_of(n, "Y", input));
}

/// As in ONNX Runtime, the scales and zero points are multiplied out before any element is read.
Array quantized_sum(const Node& n) {
  const auto real = [](const Array& x) { return cast(x, DataType::Float32); };
  const Array a = n.scalar_input("A_scale") / n.scalar_input("Y_scale");
  const Array b = n.scalar_input("B_scale") / n.scalar_input("Y_scale");
  const Array offset = real(zero_point_of(n, "Y", "A")) - (a * real(zero_point_of(n, "A", "A")) +
                                                           b * real(zero_point_of(n, "B", "B")));
  const Array second = nn::map(ScalarOp::MulAdd, {real(n["B"]), b, offset});
  return cast(round(nn::map(ScalarOp::MulAdd, {real(n["A"]), a, second})), n["A"].dtype());
}

Array quantized_product(const Node& n) {
  const auto steps = [&](std::string_view input) {
    return cast(n[input], DataType::Float32) -
           cast(zero_point_of(n, input, input), DataType::Float32);
  };
  const Array factor =
      n.scalar_input("A_scale") * n.scalar_input("B_scale") / n.scalar_input("Y_scale");
  const Array offset = cast(zero_point_of(n, "Y", "A"), DataType::Float32);
  return cast(round(nn::map(ScalarOp::MulAdd, {steps("A") * steps("B"), factor, offset})),
              n["A"].dtype());
}

/// Applies a function to the input X, with its channels first.
Array quantized_unary(const Node& n, const std::function<Array(const Array&)>& function) {
  const int64_t channels = n.flag("channels_last") ? -1 : 1;
  const Array x = dequantized(n, "X");
  if (channels == 1) return quantized_like(n, function(x), "X");
  return move_axis(quantized_like(n, function(move_axis(x, channels, 1)), "X"), 1, channels);
}

/// A byte has few values, so a costly function of it is looked up in a table.
Array quantized_sigmoid(const Node& n) {
  const DataType dtype = n["X"].dtype();
  if (size_of(dtype) != 1) fail("{} is not a type of 8 bits", name_of(dtype));
  const int64_t least = dtype == DataType::Int8 ? INT8_MIN : 0;
  const Array bytes = cast(nn::iota(n.builder(), 256) + least, dtype);
  const Array reals = dequantize(bytes, n.scalar_input("X_scale"), zero_point_of(n, "X", "X"));
  return gather(quantized_like(n, sigmoid(reals), "X"), {cast(n["X"], DataType::Int64) - least});
}

Array quantized_leaky_relu(const Node& n) {
  return quantized_unary(
      n, [&](const Array& x) { return where(less(x, 0), x * n.number("alpha", 0.01), x); });
}

Array quantized_softmax(const Node& n) {
  return quantized_unary(n, [&](const Array& x) {
    const int64_t axis = x.axis(n.integer("axis", -1));
    if (n.get<int64_t>("opset") >= 13) return softmax(x, {axis});
    // An older Softmax works over all the axes from that one on.
    const Dims& shape = x.shape();
    const Array rows = reshape(x, {product(part(shape, 0, axis)), product(part(shape, axis))});
    return reshape(softmax(rows, {1}), shape);
  });
}

Array quantized_average_pool(const Node& n) {
  return quantized_unary(n, [&](const Array& x) {
    return average_pool(x, pooling_of(n, x), n.flag("count_include_pad"));
  });
}

Array quantized_global_average_pool(const Node& n) {
  return quantized_unary(n,
                         [](const Array& x) { return mean(x, spatial_axes(x), nn::Keep::Axes); });
}

Array quantized_mean(const Node& n) {
  const nn::Keep keep = n.flag("keepdims", true) ? nn::Keep::Axes : nn::Keep::Nothing;
  return quantized_unary(
      n, [&](const Array& x) { return mean(x, n.integers("axes", sequence(0, x.rank())), keep); });
}

Array quantized_concat(const Node& n) {
  const Arrays inputs = n.inputs("inputs");
  if (inputs.empty() || inputs.size() % 3 != 0) fail("each tensor needs a scale and a zero point");
  const Arrays parts = map_each(sequence(0, inputs.size() / 3), [&](int64_t i) {
    const Arrays one = part(inputs, 3 * i);
    return quantized_like(n, dequantize(one[0], reshape(one[1], {}), reshape(one[2], {})),
                          "inputs");
  });
  return nn::concat(parts, n.get<int64_t>("axis"));
}

Array quantized_where(const Node& n) {
  return quantized_like(n, where(n["condition"], dequantized(n, "A"), dequantized(n, "B")), "A");
}

Array channels_last_max_pool(const Node& n) {
  const Array x = move_axis(n["X"], -1, 1);
  return move_axis(max_pool(x, pooling_of(n, x)), 1, -1);
}

// ---- Products

Array plus_bias(const Node& n, const Array& sums) {
  return n.has_input("bias") ? sums + n["bias"] : sums;
}

Array quantized_gemm(const Node& n) {
  const Array a = dequantized(n, "A");
  const Array b = dequantized(n, "B", n.flag("transB") ? 0 : 1);
  Array y =
      matmul(n.flag("transA") ? move_axis(a, 0, 1) : a, n.flag("transB") ? move_axis(b, 0, 1) : b);
  if (n.has_input("C")) {
    const Array unit =
        n.scalar_input("A_scale") * reshape(n["B_scale"], {product(n["B_scale"].shape())});
    y = y + broadcast_to(cast(n["C"], y.dtype()) * unit, y.shape());
  }
  y = y * n.number("alpha", 1);
  return n.has_input("Y_scale") ? quantized_like(n, y, "A") : y;
}

Array matmul_integer_to_float(const Node& n) {
  const Array sums = matmul(dequantized(n, "A", -1), dequantized(n, "B", -1));
  return plus_bias(n, sums);
}

Array dynamic_quantize_matmul(const Node& n) {
  return plus_bias(n, matmul(dynamically_rounded(n["A"]), dequantized(n, "B", -1)));
}

Arrays quantized_attention(const Node& n) {
  return attention_of_projection(n, matmul(dequantized(n, "input"), dequantized(n, "weights", -1)));
}

Arrays quantized_embed_layer_norm(const Node& n) {
  return embed_layer_norm(n, [&](std::string_view input) { return dequantized(n, input); });
}

}  // namespace

Operators microsoft_quantized_operators() {
  constexpr std::string_view kUnary = "X X_scale X_zero_point Y_scale Y_zero_point";
  constexpr std::string_view kBinary =
      "A A_scale A_zero_point B B_scale B_zero_point Y_scale Y_zero_point";
  return {
      {"com.microsoft.DynamicQuantizeMatMul", "A B B_scale B_zero_point bias", "",
       dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", "A B A_scale B_scale A_zero_point B_zero_point bias",
       "", matmul_integer_to_float},
      {"com.microsoft.NhwcMaxPool", "X", "auto_pad ceil_mode dilations kernel_shape pads strides",
       channels_last_max_pool},
      {"com.microsoft.QAttention",
       "input weights bias input_scale weights_scale mask_index input_zero_point "
       "weights_zero_point past",
       "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional",
       quantized_attention},
      {"com.microsoft.QEmbedLayerNormalization",
       "input_ids segment_ids word_embedding position_embedding segment_embedding gamma beta mask "
       "word_embedding_scale position_embedding_scale segment_embedding_scale gamma_scale "
       "beta_scale word_embedding_zero_point position_embedding_zero_point "
       "segment_embedding_zero_point gamma_zero_point beta_zero_point",
       "epsilon mask_index_type", quantized_embed_layer_norm},
      {"com.microsoft.QGemm",
       "A A_scale A_zero_point B B_scale B_zero_point C Y_scale Y_zero_point",
       "alpha beta=1 transA transB", quantized_gemm},
      {"com.microsoft.QLinearAdd", kBinary, "", quantized_sum},
      {"com.microsoft.QLinearAveragePool", kUnary,
       "auto_pad ceil_mode channels_last count_include_pad dilations kernel_shape pads strides",
       quantized_average_pool},
      {"com.microsoft.QLinearConcat", "Y_scale Y_zero_point inputs...", "axis", quantized_concat},
      {"com.microsoft.QLinearGlobalAveragePool", kUnary, "channels_last",
       quantized_global_average_pool},
      {"com.microsoft.QLinearLeakyRelu", kUnary, "alpha", quantized_leaky_relu},
      {"com.microsoft.QLinearMul", kBinary, "", quantized_product},
      {"com.microsoft.QLinearReduceMean", kUnary, "axes keepdims", quantized_mean},
      {"com.microsoft.QLinearSigmoid", kUnary, "", quantized_sigmoid},
      {"com.microsoft.QLinearSoftmax", kUnary, "axis opset", quantized_softmax},
      {"com.microsoft.QLinearWhere",
       "condition A A_scale A_zero_point B B_scale B_zero_point Y_scale Y_zero_point", "",
       quantized_where},
  };
}

}  // namespace minitvm::onnx
