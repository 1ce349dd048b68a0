// These are the operators that ONNX Runtime's quantizer writes. A product is built as a float
// operator between a dequantize and a quantize, and the compiler then multiplies the integers
// themselves, as it does for any model in the QDQ form. The rest are built on the integers here.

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

Array as_real(const Array& x) { return cast(x, DataType::Float32); }

/// A tensor of bytes, with one scale and one zero point for all of them.
struct Bytes {
  Array values;
  Array scale;
  Array zero_point;

  /// Gives each value's distance from the zero point, as int32.
  Array steps() const { return cast(values, DataType::Int32) - cast(zero_point, DataType::Int32); }
};

Array expect_bytes(const Array& x) {
  if (x.dtype() != DataType::Int8 && x.dtype() != DataType::UInt8) {
    fail("{} is not an integer of 8 bits", name_of(x.dtype()));
  }
  return x;
}

Bytes bytes_of(const Node& n, std::string_view input) {
  return {expect_bytes(n[input]), n.scalar_input(fmt::format("{}_scale", input)),
          zero_point_of(n, input, input)};
}

// ---- Arithmetic

/// As in ONNX Runtime, the scales and zero points are multiplied out before any element is read.
/// Fixed-point multipliers would be no faster, and would round some sums the other way.
Array quantized_sum(const Node& n) {
  const Array a = n.scalar_input("A_scale") / n.scalar_input("Y_scale");
  const Array b = n.scalar_input("B_scale") / n.scalar_input("Y_scale");
  const Array offset =
      as_real(zero_point_of(n, "Y", "A")) -
      (a * as_real(zero_point_of(n, "A", "A")) + b * as_real(zero_point_of(n, "B", "B")));
  const Array second = nn::map(ScalarOp::MulAdd, {as_real(n["B"]), b, offset});
  return cast(round(nn::map(ScalarOp::MulAdd, {as_real(n["A"]), a, second})), n["A"].dtype());
}

/// Floats hold the product of two bytes exactly, and multiply them faster than 32-bit integers do.
Array quantized_product(const Node& n) {
  const auto steps = [&](std::string_view input) {
    return as_real(n[input]) - as_real(zero_point_of(n, input, input));
  };
  const Array factor =
      n.scalar_input("A_scale") * n.scalar_input("B_scale") / n.scalar_input("Y_scale");
  const Array offset = as_real(zero_point_of(n, "Y", "A"));
  return cast(round(nn::map(ScalarOp::MulAdd, {steps("A") * steps("B"), factor, offset})),
              n["A"].dtype());
}

// ---- Functions of one byte

int64_t least_byte(const Array& like) { return like.dtype() == DataType::Int8 ? INT8_MIN : 0; }

Array every_byte(const Array& like) {
  return cast(nn::iota(like.builder(), 256) + least_byte(like), like.dtype());
}

/// A byte has few values, so a costly function of it is looked up in a table.
Array quantized_sigmoid(const Node& n) {
  const Bytes x = bytes_of(n, "X");
  const Array all = every_byte(x.values);
  const Array table = quantized_like(n, sigmoid(dequantize(all, x.scale, x.zero_point)), "X");
  return gather(table, {cast(x.values, DataType::Int64) - least_byte(all)});
}

/// Gives the bytes in the result's scale, with the negative ones multiplied by `slope`.
Array requantized(const Node& n, const Bytes& x, double slope = 1) {
  const Array scale = n.scalar_input("Y_scale");
  const DataType dtype = x.values.dtype();
  const Array zero_point = n.has_input("Y_zero_point") ? n.scalar_input("Y_zero_point")
                                                       : nn::scalar(n.builder(), 0, dtype);
  const auto in_floats = [&](const Array& bytes) {
    const Array real = dequantize(bytes, x.scale, x.zero_point);
    return quantize(slope == 1 ? real : where(less(real, 0), real * slope, real), scale,
                    zero_point);
  };
  const auto in_fixed_point = [&](const Array& bytes) {
    constexpr int64_t kFractionBits = 20;
    constexpr int64_t kOne = 1 << kFractionBits;
    const auto multiplier = [&](double factor) {
      return cast(round(x.scale / scale * (factor * kOne)), DataType::Int32);
    };
    const Array steps = Bytes{bytes, x.scale, x.zero_point}.steps();
    const Array factor =
        slope == 1 ? multiplier(1) : where(less(steps, 0), multiplier(slope), multiplier(1));
    const Array offset = cast(zero_point, DataType::Int32) * kOne + kOne / 2;
    const Array whole = nn::map(ScalarOp::ShiftRight, {steps * factor + offset, kFractionBits});
    const int64_t least = least_byte(zero_point);
    return cast(clip(whole, least, least + UINT8_MAX), zero_point.dtype());
  };
  // Fixed point is faster, but for a few scales it rounds some byte another way, or overflows. The
  // scales are constants in practice, so the compiler makes this choice and keeps only one side.
  const Array all = every_byte(x.values);
  return where(reduce_all(ScalarOp::And, equal(in_fixed_point(all), in_floats(all))),
               in_fixed_point(x.values), in_floats(x.values));
}

Array quantized_leaky_relu(const Node& n) {
  return requantized(n, bytes_of(n, "X"), n.number("alpha", 0.01));
}

Array quantized_concat(const Node& n) {
  const Arrays inputs = n.inputs("inputs");
  if (inputs.empty() || inputs.size() % 3 != 0) fail("each tensor needs a scale and a zero point");
  const Arrays parts = map_each(sequence(0, inputs.size() / 3), [&](int64_t i) {
    const Arrays one = part(inputs, 3 * i);
    return requantized(n, {expect_bytes(one[0]), reshape(one[1], {}), reshape(one[2], {})});
  });
  return nn::concat(parts, n.get<int64_t>("axis"));
}

Array quantized_where(const Node& n) {
  return where(n["condition"], requantized(n, bytes_of(n, "A")), requantized(n, bytes_of(n, "B")));
}

// ---- Reductions

/// Rounds a number of the result's steps, and gives it in the type of the input X.
Array in_result_type(const Node& n, const Array& steps) {
  return cast(round(steps) + as_real(zero_point_of(n, "Y", "X")), n["X"].dtype());
}

Array quantized_softmax(const Node& n) {
  const Bytes x = bytes_of(n, "X");
  const Dims& shape = x.values.shape();
  const int64_t axis = x.values.axis(n.integer("axis", -1));
  // An older Softmax works over all the axes from that one on.
  const bool is_older = n.get<int64_t>("opset") < 13;
  const Dims rows = is_older ? joined(part(shape, 0, axis), {product(part(shape, axis))}) : shape;
  const Array wide = cast(reshape(x.values, rows), DataType::Int32);
  // The mask changes no distance, but shows the compiler that each is inside the table.
  const Array below = reduce(ScalarOp::Max, wide, {axis}, nn::Keep::Axes) - wide;
  const Array powers = gather(exp(-as_real(nn::iota(n.builder(), 256)) * x.scale),
                              {cast(below, DataType::Int64) & UINT8_MAX});
  const Array factor = 1 / (n.scalar_input("Y_scale") * sum(powers, {axis}, nn::Keep::Axes));
  return reshape(in_result_type(n, powers * factor), shape);
}

Array quantized_average_pool(const Node& n) {
  const int64_t channels = n.flag("channels_last") ? -1 : 1;
  const Bytes x = bytes_of(n, "X");
  const Array steps = move_axis(x.steps(), channels, 1);
  const nn::Pooling pooling = pooling_of(n, steps);
  const Array factor = x.scale / n.scalar_input("Y_scale") /
                       window_counts(as_real(steps), pooling, n.flag("count_include_pad"));
  // Here ONNX Runtime adds the zero point before it rounds, which decides the many ties.
  const Array mean =
      as_real(sum_pool(steps, pooling)) * factor + as_real(zero_point_of(n, "Y", "X"));
  return move_axis(cast(round(mean), x.values.dtype()), 1, channels);
}

Array mean_of_bytes(const Node& n, const Ints& axes, nn::Keep keep) {
  const Bytes x = bytes_of(n, "X");
  const Dim count = product(pick(x.values.shape(), x.values.axes(axes)));
  const bool is_short = always(at_most(count, INT32_MAX / UINT8_MAX));
  const DataType wide = is_short ? DataType::Int32 : DataType::Int64;
  const Array total = sum(cast(x.values, wide), axes, keep) - cast(x.zero_point, wide) * count;
  return in_result_type(n, as_real(total) * (x.scale / (n.scalar_input("Y_scale") * count)));
}

Array quantized_global_average_pool(const Node& n) {
  const Ints axes = spatial_axes(n["X"]);
  return mean_of_bytes(n, n.flag("channels_last") ? sequence(1, axes.size() + 1) : axes,
                       nn::Keep::Axes);
}

Array quantized_mean(const Node& n) {
  return mean_of_bytes(n, n.integers("axes", sequence(0, n["X"].rank())),
                       n.flag("keepdims", true) ? nn::Keep::Axes : nn::Keep::Nothing);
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
