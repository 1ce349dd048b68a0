// These are the operators that ONNX Runtime's optimizers and model builders write, other than
// those of attention.

#include "graph/nn/activation.h"
#include "graph/nn/attention.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/ops/window.h"

namespace minitvm::onnx {
namespace {

/// Adds an optional input to x, if the node has it.
Array plus_input(const Node& n, const Array& x, std::string_view input) {
  return n.has_input(input) ? x + cast(n[input], x.dtype()) : x;
}

// ---- Fused activations and products

template <Array (*Activation)(const Array&)>
Array biased(const Node& n) {
  return cast(Activation(plus_input(n, widen(n["X"]), "bias")), n["X"].dtype());
}

Array bias_split_gelu(const Node& n) {
  const Array x = plus_input(n, widen(n["X"]), "bias");
  const Dim half = floordiv(x.extent(-1), 2);
  return cast(slice(x, -1, 0, half) * gelu(slice(x, -1, half, half)), n["X"].dtype());
}

Array fused_matmul(const Node& n) {
  const auto operand = [&](std::string_view input, std::string_view batch,
                           std::string_view matrix) {
    const Array x = n.flag(batch) ? move_axis(n[input], 0, -2) : n[input];
    return n.flag(matrix) && x.rank() >= 2 ? move_axis(x, -1, -2) : x;
  };
  const Array sums = matmul(operand("A", "transBatchA", "transA"),
                            operand("B", "transBatchB", "transB"), widened(n["A"].dtype()));
  return cast(n.has("alpha") ? sums * n.number("alpha", 1) : sums, n["A"].dtype());
}

Array activated(const Node& n, const Array& x, const std::vector<double>& params) {
  const std::string_view name = n.choice(
      "activation",
      {"Identity", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip"});
  const auto param = [&](size_t i) {
    if (i >= params.size()) fail("its activation lacks a parameter");
    return params[i];
  };
  if (name == "Relu") return relu(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Tanh") return tanh(x);
  if (name == "LeakyRelu") return where(less(x, 0), x * param(0), x);
  if (name == "HardSigmoid") return hard_sigmoid(x, param(0), param(1));
  if (name == "HardSwish") return hard_swish(x);
  return name == "Clip" ? clip(x, param(0), param(1)) : x;
}

Array fused_conv(const Node& n) {
  return activated(n, plus_input(n, convolve(n, n["X"], n["W"], n.optional_input("B")), "Z"),
                   n.numbers("activation_params"));
}

Array fused_gemm(const Node& n) {
  const bool is_leaky = n.has("activation") && n.get<std::string_view>("activation") == "LeakyRelu";
  return activated(
      n, gemm(n),
      {n.number("activation_alpha", is_leaky ? 0.01 : 0.2), n.number("activation_beta", 0.5)});
}

// ---- Normalization

double bert_epsilon_of(const Node& n) { return n.number("epsilon", 1e-12); }

/// Gives the outputs of a skip normalization: the result, the mean, the reciprocal of the standard
/// deviation, and the sum that was normalized.
Arrays skip_norm_outputs(const Node& n, const Array& result, const Array& total, bool is_centred) {
  const Array y = cast(result, n["input"].dtype());
  Arrays outputs{y, y, y, cast(total, y.dtype())};
  if (!n.wants_output(1) && !n.wants_output(2)) return outputs;
  const Array centre = mean(total, {-1}, nn::Keep::Axes) * (is_centred ? 1 : 0);
  const Array variance = mean((total - centre) * (total - centre), {-1}, nn::Keep::Axes);
  outputs[1] = cast(centre, DataType::Float32);
  outputs[2] = cast(1 / sqrt(variance + bert_epsilon_of(n)), DataType::Float32);
  return outputs;
}

Arrays skip_layer_norm(const Node& n) {
  const Array total = plus_input(n, widen(n["input"]) + widen(n["skip"]), "bias");
  const Array result =
      layer_norm(total, {-1}, bert_epsilon_of(n), n["gamma"], n.optional_input("beta"));
  return skip_norm_outputs(n, result, total, true);
}

Arrays skip_rms_norm(const Node& n) {
  const Array total = plus_input(n, widen(n["input"]) + widen(n["skip"]), "bias");
  return skip_norm_outputs(n, rms_norm(total, {-1}, bert_epsilon_of(n), n["gamma"]), total, false);
}

Arrays simplified_layer_norm(const Node& n) {
  const Ints axes = sequence(n["X"].axis(n.integer("axis", -1)), n["X"].rank());
  const Array x = widen(n["X"]);
  const double epsilon = n.number("epsilon", 1e-5);
  const Array y = cast(rms_norm(x, axes, epsilon, n["scale"]), n["scale"].dtype());
  if (!n.wants_output(1)) return {y};
  return {y, cast(1 / sqrt(mean(x * x, axes, nn::Keep::Axes) + epsilon), DataType::Float32)};
}

Array channels_last_group_norm(const Node& n) {
  const int64_t channels = n.flag("channels_last", true) ? -1 : 1;
  const Array x = move_axis(widen(n["X"]), channels, 1);
  const Array normal =
      group_norm(x, n.positive("groups"), n.number("epsilon", 1e-5), n["gamma"], n["beta"]);
  return cast(move_axis(n.flag("activation") ? swish(normal) : normal, 1, channels),
              n["X"].dtype());
}

Array pairwise_distances(const Node& n) {
  const Array a = n.of_rank("A", 2);
  const Array b = n.of_rank("B", 2);
  const Dims widths{a.extent(1), b.extent(1)};
  n.builder().require({equal(widths[0], widths[1]), "the rows have {} and {} elements", widths});
  const Array difference = unsqueeze(a, {1}) - b;
  const Array squares = sum(difference * difference, {2});
  return n.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? sqrt(squares) : squares;
}

}  // namespace

Arrays embed_layer_norm(const Node& n, const std::function<Array(std::string_view)>& weight) {
  const DataType dtype = weight("word_embedding").dtype();
  const auto rows = [&](std::string_view table, const Array& ids) {
    return widen(embedding(weight(table), ids));
  };
  const Array ids = n.of_rank("input_ids", 2);
  Array total =
      rows("word_embedding", ids) +
      rows("position_embedding",
           n.has_input("position_ids") ? n["position_ids"] : nn::iota(n.builder(), ids.extent(1)));
  if (n.has_input("segment_ids")) total = total + rows("segment_embedding", n["segment_ids"]);
  const Array lengths = n.has_input("mask") ? sum(cast(equal(n["mask"], 1), DataType::Int32), {1})
                                            : nn::full(n.builder(), {ids.extent(0)},
                                                       Scalar::from_int(DataType::Int32, 0));
  return {cast(layer_norm(total, {-1}, bert_epsilon_of(n), weight("gamma"), weight("beta")), dtype),
          lengths, cast(total, dtype)};
}

Operators microsoft_operators() {
  return {
      {"SimplifiedLayerNormalization", "X scale", "axis epsilon stash_type", simplified_layer_norm},
      {"com.microsoft.BiasAdd", "X bias skip", "",
       [](const Node& n) { return n["X"] + n["bias"] + n["skip"]; }},
      {"com.microsoft.BiasGelu", "X bias", "", biased<nn::gelu>},
      {"com.microsoft.BiasSplitGelu", "X bias", "", bias_split_gelu},
      {"com.microsoft.CDist", "A B", "metric", pairwise_distances},
      {"com.microsoft.EmbedLayerNormalization",
       "input_ids segment_ids word_embedding position_embedding segment_embedding gamma beta mask "
       "position_ids",
       "epsilon mask_index_type",
       [](const Node& n) {
         return embed_layer_norm(n, [&](std::string_view input) { return n[input]; });
       }},
      {"com.microsoft.FastGelu", "X bias", "", biased<nn::gelu_tanh>},
      {"com.microsoft.FusedConv", "X W B Z",
       "activation activation_params auto_pad dilations group kernel_shape pads strides",
       fused_conv},
      {"com.microsoft.FusedGemm", "A B C",
       "activation activation_alpha activation_beta alpha beta transA transB", fused_gemm},
      {"com.microsoft.FusedMatMul", "A B", "alpha transA transB transBatchA transBatchB",
       fused_matmul},
      {"com.microsoft.Gelu", "X", "", biased<nn::gelu>},
      {"com.microsoft.GroupNorm", "X gamma beta", "activation channels_last epsilon groups",
       channels_last_group_norm},
      {"com.microsoft.QuickGelu", "X", "alpha",
       [](const Node& n) { return swish(n["X"], n.number("alpha", 1.702)); }},
      {"com.microsoft.SkipLayerNormalization", "input skip gamma beta bias", "epsilon",
       skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", "input skip gamma bias", "epsilon",
       skip_rms_norm},
  };
}

}  // namespace minitvm::onnx
