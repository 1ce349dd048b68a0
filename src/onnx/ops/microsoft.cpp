// The operators that ONNX Runtime's optimizers and model builders write.

#include "graph/nn/activation.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "onnx/ops/attention.h"
#include "onnx/ops/table.h"
#include "onnx/ops/window.h"

namespace minitvm::onnx {
namespace {

void expect_unset(const Node& n, const std::vector<std::string_view>& flags) {
  for (const std::string_view flag : flags) {
    if (n.flag(flag)) fail("{}={} is not supported", flag, n.integer(flag, 0));
  }
}

Array plus_input(const Node& n, const Array& x, size_t i) {
  return n.has_input(i) ? x + cast(n[i], x.dtype()) : x;
}

// ---- Fused activations and products

template <Array (*Activation)(const Array&)>
Array biased(const Node& n) {
  return cast(Activation(plus_input(n, widen(n[0]), 1)), n[0].dtype());
}

Array bias_split_gelu(const Node& n) {
  const Array x = plus_input(n, widen(n[0]), 1);
  const Dim half = floordiv(x.extent(-1), 2);
  return cast(slice(x, -1, 0, half) * gelu(slice(x, -1, half, half)), n[0].dtype());
}

Array fused_matmul(const Node& n) {
  const auto operand = [&](size_t i, std::string_view batch, std::string_view matrix) {
    const Array x = n.flag(batch) ? move_axis(n[i], 0, -2) : n[i];
    return n.flag(matrix) && x.rank() >= 2 ? move_axis(x, -1, -2) : x;
  };
  const Array sums = matmul(operand(0, "transBatchA", "transA"),
                            operand(1, "transBatchB", "transB"), widened(n[0].dtype()));
  return cast(n.has("alpha") ? sums * n.number("alpha", 1) : sums, n[0].dtype());
}

Array activated(const Node& n, const Array& x, const std::vector<double>& params) {
  const std::string_view name = n.choice(
      "activation", {"Identity", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"});
  const auto param = [&](size_t i) {
    if (i >= params.size()) fail("its activation lacks a parameter");
    return params[i];
  };
  if (name == "Relu") return relu(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Tanh") return tanh(x);
  if (name == "LeakyRelu") return where(less(x, 0), x * param(0), x);
  if (name == "HardSigmoid") return hard_sigmoid(x, param(0), param(1));
  return name == "Clip" ? clip(x, param(0), param(1)) : x;
}

Array fused_conv(const Node& n) {
  return activated(n, plus_input(n, convolve(n, n[0], n[1], n.optional_input(2)), 3),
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

/// Between the result and the sum lie the statistics, which only training uses.
Arrays with_sum(const Node& n, const Array& result, const Array& total) {
  if (n.wants_output(1) || n.wants_output(2)) return {result};
  return {result, result, result, cast(total, n[0].dtype())};
}

Arrays skip_layer_norm(const Node& n) {
  const Array total = plus_input(n, widen(n[0]) + widen(n[1]), 4);
  const Array result = layer_norm(total, {-1}, bert_epsilon_of(n), n[2], n.optional_input(3));
  return with_sum(n, cast(result, n[0].dtype()), total);
}

Arrays skip_rms_norm(const Node& n) {
  const Array total = plus_input(n, widen(n[0]) + widen(n[1]), 3);
  return with_sum(n, cast(rms_norm(total, {-1}, bert_epsilon_of(n), n[2]), n[0].dtype()), total);
}

Array simplified_layer_norm(const Node& n) {
  const Ints axes = sequence(n[0].axis(n.integer("axis", -1)), n[0].rank());
  return cast(rms_norm(widen(n[0]), axes, n.number("epsilon", 1e-5), n[1]), n[1].dtype());
}

Arrays embed_layer_norm(const Node& n) {
  const auto rows = [&](size_t table, const Array& ids) {
    return widen(gather(n.of_rank(table, 2), {checked_positions(ids, n[table].extent(0))}));
  };
  const Array ids = n.of_rank(0, 2);
  Array total =
      rows(2, ids) + rows(3, n.has_input(8) ? n[8] : nn::iota(n.builder(), ids.extent(1)));
  if (n.has_input(1)) total = total + rows(4, n[1]);
  const Array lengths =
      n.has_input(7) ? sum(cast(equal(n[7], 1), DataType::Int32), {1})
                     : nn::full(n.builder(), {ids.extent(0)}, Scalar::from_int(DataType::Int32, 0));
  return {cast(layer_norm(total, {-1}, bert_epsilon_of(n), n[5], n[6]), n[2].dtype()), lengths,
          cast(total, n[2].dtype())};
}

Array channels_last_group_norm(const Node& n) {
  const int64_t channels = n.flag("channels_last", true) ? -1 : 1;
  const Array x = move_axis(widen(n[0]), channels, 1);
  const Array normal = group_norm(x, n.positive("groups"), n.number("epsilon", 1e-5), n[1], n[2]);
  return cast(move_axis(n.flag("activation") ? swish(normal) : normal, 1, channels), n[0].dtype());
}

// ---- Attention

Scoring scoring_of(const Node& n) {
  const double scale = n.number("scale", 0);
  return {scale == 0 ? std::nullopt : std::optional(scale), n.number("softcap", 0)};
}

/// Which keys a mask of integers keeps: it holds lengths, ends and then starts, or a flag for each.
Array kept_by(const Array& mask, const Array& key) {
  if (mask.rank() == 2) return unsqueeze(greater(mask, 0), {1, 2});
  if (mask.rank() == 3) return unsqueeze(greater(mask, 0), {1});
  if (mask.rank() != 1) fail("a mask of rank {} is not supported", mask.rank());
  const Dim& batch = key.extent(0);
  const Array position = nn::iota(key.builder(), key.extent(2));
  const Array bounds = cast(mask, DataType::Int64);
  const Dim& size = mask.extent(0);
  key.builder().require({equal(size, batch) | equal(size, 2 * batch) | equal(size, 3 * batch + 2),
                         "a mask of {} elements for a batch of {} is not supported",
                         {size, batch}});
  const auto bound = [&](const Dim& first) {
    return along(gather(bounds, {nn::iota(key.builder(), batch) + first}), 0, 4);
  };
  // In the longest form the lengths are followed by offsets into packed batches, which hide
  // nothing.
  const Array has_starts = equal(nn::scalar(key.builder(), size), 2 * batch);
  return less(position, bound(0)) & less_equal(where(has_starts, bound(batch), 0), position);
}

/// Hidden keys are given a low score, rather than none.
Array masked_attention(const Node& n, const Arrays& heads, size_t mask, size_t bias,
                       const Dim& past) {
  const Array &query = heads[0], &key = heads[1];
  Sight sight;
  if (n.has_input(mask)) {
    const Array zero = nn::scalar(n.builder(), 0, widened(query.dtype()));
    sight.add(where(kept_by(n[mask], key), zero, n.number("mask_filter_value", -10000)));
  }
  if (n.has_input(bias)) sight.add(n[bias]);
  if (n.flag("unidirectional")) {
    // The last query is taken to be the newest token, so it sees every key however many there are.
    const Dim& queries = query.extent(2);
    const Array is_last = equal(along(nn::iota(n.builder(), queries), 0, 2), queries - 1);
    sight.add(less_equal(key_distances(query, key, past), 0) | is_last);
  }
  return merge_heads(attend(query, key, heads[2], sight, scoring_of(n)));
}

/// The parts of the last axis, each split into as many heads as `heads` says.
Arrays split_parts(const Array& packed, const Dims& widths, const Ints& heads) {
  Dim start;
  return map_each(sequence(0, widths.size()), [&](int64_t i) {
    return split_heads(slice(packed, -1, std::exchange(start, start + widths[i]), widths[i]),
                       heads[i]);
  });
}

Arrays projected_attention(const Node& n) {
  expect_unset(n, {"do_rotary", "past_present_share_buffer"});
  const Array packed = plus_input(n, matmul(n[0], n[1]), 2);
  Dims widths = to_dims(n.integers("qkv_hidden_sizes", {}));
  if (widths.empty()) widths.assign(3, floordiv(packed.extent(-1), 3));
  if (widths.size() != 3) fail("'qkv_hidden_sizes' has {} values, not 3", widths.size());
  Arrays heads = split_parts(packed, widths, Ints(3, n.positive("num_heads")));
  for (size_t i = 1; n.has_input(4) && i < heads.size(); ++i) {
    heads[i] = nn::concat({select(n[4], 0, static_cast<int64_t>(i) - 1), heads[i]}, 2);
  }
  const Array result = masked_attention(n, heads, 3, 5, heads[1].extent(2) - heads[0].extent(2));
  return n.wants_output(1) ? Arrays{result, nn::stack(part(heads, 1), 0)} : Arrays{result};
}

/// The query, key and value. An input of [batch, positions, heads, parts, depth] holds several.
Arrays unpacked_operands(const Node& n) {
  Arrays operands;
  for (size_t i = 0; operands.size() < 3; ++i) {
    if (n[i].rank() != 5) {
      operands.push_back(n[i]);
      continue;
    }
    const int64_t parts = 3 - std::ssize(operands);
    n.builder().require({equal(n[i].extent(3), parts),
                         "a packed input holds {} operands, not {}",
                         {n[i].extent(3), parts}});
    for (int64_t j = 0; j < parts; ++j) {
      operands.push_back(merge_heads(move_axis(select(n[i], 3, j), 2, 1)));
    }
  }
  return operands;
}

Arrays multi_head_attention(const Node& n) {
  Arrays heads = unpacked_operands(n);
  Dim start;
  for (size_t i = 0; i < heads.size(); ++i) {
    Array& x = heads[i];
    // Keys and values that are already in heads have had their bias.
    if (i > 0 && x.rank() == 4) continue;
    const Dim first = std::exchange(start, start + x.extent(-1));
    x = split_heads(n.has_input(3) ? x + slice(n[3], 0, first, x.extent(-1)) : x,
                    n.positive("num_heads"));
  }
  for (size_t i = 1; n.has_input(6) && i < heads.size(); ++i)
    heads[i] = nn::concat({n[5 + i], heads[i]}, 2);
  return {masked_attention(n, heads, 4, 5, n.has_input(6) ? n[6].extent(2) : 0), heads[1],
          heads[2]};
}

Arrays grouped_heads(const Node& n) {
  const int64_t keys = n.positive("kv_num_heads");
  const Ints counts{n.positive("num_heads"), keys, keys};
  if (n.has_input(1)) {
    return map_each(sequence(0, 3), [&](int64_t i) { return split_heads(n[i], counts[i]); });
  }
  const Dim depth = floordiv(n[0].extent(-1), counts[0] + 2 * keys);
  return split_parts(n[0], map_each(counts, [&](int64_t count) { return depth * count; }), counts);
}

/// The cache with `now` after the first `past` positions of each sample, and zeros after that.
Array appended(const std::optional<Array>& cache, const Array& now, const Array& past,
               const Dim& room) {
  const Array position = nn::iota(now.builder(), room);
  const Array sample = nn::coordinate(now.builder(), {now.extent(0), room}, 0);
  const Array fresh = move_axis(gather(move_axis(now, 2, 1), {sample, position - past}), 1, 2);
  if (!cache) return fresh;
  const Array zero = nn::scalar(now.builder(), 0, now.dtype());
  return where(unsqueeze(less(position, past), {1, 3}),
               pad(*cache, 2, 0, room - cache->extent(2), zero), fresh);
}

/// The positions that GroupQueryAttention is given. On a first prompt it reads only the first of
/// them, from which every sample counts on.
Array given_positions(const Array& ids, const Dim& length, const Dim& total) {
  const Array first = slice(slice(ids, 0, 0, 1), 1, 0, 1);
  const Array is_first_prompt = equal(nn::scalar(ids.builder(), length), total);
  const Array counted = cast(first, DataType::Int64) + nn::iota(ids.builder(), length);
  return where(is_first_prompt, counted, cast(slice(ids, 1, 0, length), DataType::Int64));
}

/// The queries follow `past` tokens, and each sample has `used` keys. Both are [batch, 1].
Sight grouped_sight(const Node& n, const Array& past, const Array& used, const Dim& length,
                    const Dim& room) {
  const Array keys = nn::iota(n.builder(), room);
  const Array distances = keys - unsqueeze(past + nn::iota(n.builder(), length), {1, 3});
  Sight sight{less(keys, unsqueeze(used, {2, 3}))};
  if (n.flag("causal", true)) sight.add(less_equal(distances, 0));
  const int64_t window = n.integer("local_window_size", -1);
  if (window >= 0) sight.add(less(-window, distances));
  if (n.has_input(10)) {
    sight.add(
        pad(n[10], -1, 0, room - n[10].extent(-1), nn::scalar(n.builder(), 0, n[10].dtype())));
  }
  return sight;
}

Arrays group_query_attention(const Node& n) {
  expect_unset(n, {"qk_output"});
  Arrays heads = grouped_heads(n);
  const Dim length = heads[0].extent(2);
  const Dim total = n.dim(6);
  const Array used = reshape(checked_positions(n[5], total), {heads[0].extent(0), 1}) + 1;
  // A first prompt is padded on the right, and has no past.
  const Array past = maximum(used - length, 0);
  const Dim room = n.has_input(3) ? max(n.of_rank(3, 4).extent(2), total) : max(total, 0);

  if (n.flag("do_rotary")) {
    const Array positions = n.has_input(9) ? given_positions(n.of_rank(9, 2), length, total)
                                           : past + nn::iota(n.builder(), length);
    for (size_t i = 0; i < 2; ++i) {
      const Array own = slice(positions, 1, 0, heads[i].extent(2));
      heads[i] = rotate(heads[i], angles_at(n[7], own), angles_at(n[8], own),
                        n.flag("rotary_interleaved"));
    }
  }
  // A layer that shares another's cache brings no keys, and finds them all there.
  const Array cached = maximum(used - heads[1].extent(2), 0);
  const Array key = appended(n.optional_input(3), heads[1], cached, room);
  const Array value = appended(n.optional_input(4), heads[2], cached, room);

  Scoring scoring = scoring_of(n);
  if (n.has_input(11)) {
    scoring.sinks = n.of_rank(11, 1);
  } else if (n.integer("smooth_softmax", 0) == 1) {
    scoring.sinks = nn::full(n.builder(), {1}, Scalar::from_int(DataType::Float32, 0));
  }
  const Sight sight = grouped_sight(n, past, used, length, room);
  return {merge_heads(attend(heads[0], key, value, sight, scoring)), key, value};
}

Array microsoft_rotary_embedding(const Node& n) {
  expect_unset(n, {"is_packed_batching"});
  if (n.number("scale", 1) != 1) fail("a scale other than 1 is not supported");
  const Dim pairs =
      n.flag("rotary_embedding_dim") ? n.positive("rotary_embedding_dim") / 2 : n[2].extent(-1);
  const Dim count =
      n.flag("num_heads") ? n.positive("num_heads") : floordiv(n[0].extent(-1), max(2 * pairs, 1));
  const Array heads = n[0].rank() == 4 ? n[0] : split_heads(n[0], count);
  // One position is that of the first token.
  const Array positions =
      n[1].rank() < 2 ? n.scalar_input(1) + nn::iota(n.builder(), heads.extent(2)) : n[1];
  // The rows of a table are taken to lie end to end, even where its shape has room for longer ones.
  const auto angles = [&](size_t i) {
    const Dim rows = n.of_rank(i, 2).extent(0);
    const Array used = slice(reshape(n[i], {product(n[i].shape())}), 0, 0, rows * pairs);
    return angles_at(reshape(used, {rows, pairs}), positions);
  };
  const Array result = rotate(heads, angles(2), angles(3), n.flag("interleaved"));
  return n[0].rank() == 4 ? result : merge_heads(result);
}

}  // namespace

Operators microsoft_operators() {
  return {
      {"SimplifiedLayerNormalization", 2, "axis epsilon stash_type", simplified_layer_norm},
      {"com.microsoft.Attention", 6,
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional",
       projected_attention},
      {"com.microsoft.BiasAdd", 3, "", [](const Node& n) { return n[0] + n[1] + n[2]; }},
      {"com.microsoft.BiasGelu", 2, "", biased<nn::gelu>},
      {"com.microsoft.BiasSplitGelu", 2, "", bias_split_gelu},
      {"com.microsoft.EmbedLayerNormalization", 9, "epsilon mask_index_type", embed_layer_norm},
      {"com.microsoft.FastGelu", 2, "", biased<nn::gelu_tanh>},
      {"com.microsoft.FusedConv", 4,
       "activation activation_params auto_pad dilations group kernel_shape pads strides",
       fused_conv},
      {"com.microsoft.FusedGemm", 3,
       "activation activation_alpha activation_beta alpha beta transA transB", fused_gemm},
      {"com.microsoft.FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", fused_matmul},
      {"com.microsoft.Gelu", 1, "", biased<nn::gelu>},
      {"com.microsoft.GroupNorm", 3, "activation channels_last epsilon groups",
       channels_last_group_norm},
      {"com.microsoft.GroupQueryAttention", 12,
       "causal do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved "
       "scale "
       "smooth_softmax softcap",
       group_query_attention},
      {"com.microsoft.MultiHeadAttention", 8, "mask_filter_value num_heads scale unidirectional",
       multi_head_attention},
      {"com.microsoft.QuickGelu", 1, "alpha",
       [](const Node& n) { return swish(n[0], n.number("alpha", 1.702)); }},
      {"com.microsoft.RotaryEmbedding", 4,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
       microsoft_rotary_embedding},
      {"com.microsoft.SkipLayerNormalization", 5, "epsilon", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 4, "epsilon", skip_rms_norm},
  };
}

}  // namespace minitvm::onnx
