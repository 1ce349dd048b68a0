// These are the standard operators of language models: attention, rotary embeddings, KV caches and
// gated activations.

#include "graph/nn/attention.h"

#include <array>

#include "graph/ir/infer.h"
#include "graph/nn/activation.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/window.h"
#include "onnx/import/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

std::optional<double> given_scale(const Node& n) {
  return n.has("scale") ? std::optional(n.number("scale", 1)) : std::nullopt;
}

// ---- Attention

/// Gives an input as [batch, heads, positions, depth]. The attribute `heads` says how to split one
/// that has rank 3.
Array in_heads(const Node& n, std::string_view input, std::string_view heads) {
  return n[input].rank() == 3 ? split_heads(n[input], n.positive(heads)) : n.of_rank(input, 4);
}

nn::AttentionMask attention_mask(const Node& n, const Array& query, const Array& key) {
  nn::AttentionMask mask;
  if (n.has_input("attn_mask")) {
    // The given mask may be too short, and then the remaining keys are masked.
    const bool is_bool = n["attn_mask"].dtype() == DataType::Bool;
    const Array given = is_bool ? n["attn_mask"] : cast(n["attn_mask"], widened(query.dtype()));
    const Scalar masked = Scalar::from_double(given.dtype(), is_bool ? 0 : -kInfinity);
    const Dim missing = given.rank() == 0 ? 0 : key.extent(2) - given.extent(-1);
    n.builder().require({at_most(0, missing), "the mask has {} keys too many", {-missing}});
    mask.add(missing == 0 ? given : pad(given, -1, 0, missing, nn::scalar(n.builder(), masked)));
  }
  nn::Operand offset = n.has_input("past_key") ? n["past_key"].extent(2) : 0;
  if (n.has_input("nonpad_kv_seqlen")) {
    const Array lengths = along(n["nonpad_kv_seqlen"], 0, 4);
    mask.add(less(nn::iota(n.builder(), key.extent(2)), lengths));
    offset = lengths - query.extent(2);
  }
  const auto distances = [&] { return relative_positions(query, key, offset); };
  const int64_t left = n.integer("left_window_size", -1);
  const int64_t right = n.flag("is_causal") ? 0 : n.integer("right_window_size", -1);
  if (left >= 0) mask.add(less_equal(-left, distances()));
  if (right >= 0) mask.add(less_equal(distances(), right));
  return mask;
}

Arrays standard_attention(const Node& n) {
  const auto with_past = [&](std::string_view input, std::string_view past) {
    const Array now = in_heads(n, input, "kv_num_heads");
    return n.has_input("past_key") || n.has_input("past_value") ? nn::concat({n[past], now}, 2)
                                                                : now;
  };
  const Array query = in_heads(n, "Q", "q_num_heads");
  const Array key = with_past("K", "past_key");
  const Array value = with_past("V", "past_value");
  const nn::GroupedAttention options{attention_mask(n, query, key), given_scale(n),
                                     n.number("softcap", 0)};
  const auto shaped = [&](const Array& y) { return n["Q"].rank() == 3 ? merge_heads(y) : y; };
  if (!n.wants_output(3))
    return {shaped(grouped_attention(query, key, value, options)), key, value};

  const nn::AttentionSteps steps = grouped_attention_steps(query, key, options);
  const std::array by_mode{steps.scores, steps.capped, steps.masked, steps.weights};
  const int64_t mode = n.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(by_mode)) fail("qk_matmul_output_mode is {}", mode);
  const Array output =
      attention_output(steps.weights, repeat_kv(value, query.extent(1)), query.dtype());
  return {shaped(output), key, value, cast(by_mode.at(mode), query.dtype())};
}

Array flex_attention(const Node& n) {
  const auto modified = [&](std::string_view name, const Array& x) {
    if (!n.has(name)) return x;
    const Array given =
        n.has("softmax_precision") ? cast(x, to_data_type(n.get<int64_t>("softmax_precision"))) : x;
    const Arrays results = n.scope().import_subgraph(n.get<proto::Graph>(name), {given});
    if (results.size() != 1) fail("its {} has {} outputs, not one", name, results.size());
    return broadcast_to(cast(results[0], x.dtype()), x.shape());
  };
  const Array query = n.of_rank("Q", 4);
  const Array keys = repeat_kv(widen(n.of_rank("K", 4)), query.extent(1));
  const Array scores = attention_scores(query, keys, given_scale(n));
  const Array weights = modified("prob_mod", softmax(modified("score_mod", scores), {-1}));
  return attention_output(weights, repeat_kv(n.of_rank("V", 4), query.extent(1)), query.dtype());
}

Array standard_rotary_embedding(const Node& n) {
  const Array heads = in_heads(n, "X", "num_heads");
  const Dim rotated =
      n.flag("rotary_embedding_dim") ? n.positive("rotary_embedding_dim") : heads.extent(3);
  const auto angles = [&](std::string_view cache) {
    const Dim& pairs = n[cache].extent(-1);
    n.builder().require({equal(2 * pairs, rotated), "{} angles for {} elements", {pairs, rotated}});
    return n.has_input("position_ids") ? embedding(n[cache], n["position_ids"]) : n[cache];
  };
  const Array result =
      rotary_embedding(heads, angles("cos_cache"), angles("sin_cache"), n.flag("interleaved"));
  return n["X"].rank() == 3 ? merge_heads(result) : result;
}

// ---- Linear attention

/// Gives [positions, batch, heads, depth] in float32, so that a scan can walk the positions.
Array by_step(const Array& x, const Dim& heads, const Dim& repeated_heads) {
  return move_axis(repeat_kv(split_heads(widen(x), heads), repeated_heads), 2, 0);
}

Arrays linear_attention(const Node& n) {
  const std::string_view rule =
      n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  if (decays != n.has_input("decay") || corrects != n.has_input("beta")) {
    fail("the inputs decay and beta do not fit the rule '{}'", rule);
  }
  const int64_t heads = n.positive(n.flag("v_num_heads") ? "v_num_heads" : "kv_num_heads");
  const int64_t query_heads = n.positive("q_num_heads");
  const int64_t output_heads = std::max(heads, query_heads);
  Arrays steps{by_step(n["query"], query_heads, output_heads),
               by_step(n["key"], n.positive("kv_num_heads"), heads),
               by_step(n["value"], heads, heads)};
  const Dims shape{n["query"].extent(0), heads, steps[1].extent(-1), steps[2].extent(-1)};
  if (decays) steps.push_back(exp(by_step(n["decay"], heads, heads)));
  if (corrects) steps.push_back(by_step(n["beta"], n["beta"].extent(-1), heads));

  const DataType state_type =
      n.has_input("past_state") ? n["past_state"].dtype() : n["query"].dtype();
  const Array first = n.has_input("past_state") ? cast(n["past_state"], steps[0].dtype())
                                                : nn::scalar(n.builder(), 0, steps[0].dtype());
  const auto read = [](const Array& state, const Array& vector) {
    return squeeze(matmul(unsqueeze(vector, {-2}), state), {-2});
  };
  const auto step = [&](const Arrays& now) {
    const Array &query = now[1], &key = now[2], &value = now[3];
    const Array kept = decays ? now[0] * unsqueeze(now[4], {-1}) : now[0];
    const Array update = corrects ? now.back() * (value - read(kept, key)) : value;
    const Array state = kept + unsqueeze(key, {-1}) * unsqueeze(update, {-2});
    const Arrays results{state, read(repeat_kv(state, output_heads), query)};
    return n.wants_output(2) ? joined(results, {cast(state, state_type)}) : results;
  };
  const Arrays last =
      nn::scan({1, n["query"].extent(1)}, joined({broadcast_to(first, shape)}, steps), step);
  const std::optional<double> scale = n.number("scale", 0) == 0 ? std::nullopt : given_scale(n);
  const Array output =
      merge_heads(move_axis(apply_attention_scale(last[1], shape[2], scale), 0, 2));
  const Arrays results{cast(output, n["query"].dtype()), cast(last[0], state_type)};
  return n.wants_output(2) ? joined(results, {move_axis(last[2], 0, 1)}) : results;
}

Arrays causal_convolution(const Node& n) {
  const Array x = n.of_rank("input", 3);
  const int64_t dilation = n.has("dilation") ? n.positive("dilation") : 1;
  const Dim history = (n.of_rank("weight", 3).extent(2) - 1) * dilation;
  const Array past =
      n.has_input("past_state") ? n["past_state"] : nn::scalar(n.builder(), 0, x.dtype());
  const Array whole = nn::concat({broadcast_to(past, {x.extent(0), x.extent(1), history}), x}, 2);
  const Array state = slice(whole, 2, x.extent(2), history);
  if (x.extent(2) == 0) return {x, state};
  const auto channels = n["weight"].extent(0).as_constant();
  if (!channels) n.fail_without_sizes("the number of channels is not fixed");
  const Array sums = conv(whole, n["weight"], n.optional_input("bias"), {{1}, {dilation}, {0}, {0}},
                          *channels, widened(x.dtype()));
  const bool is_plain = n.choice("activation", {"none", "silu", "swish"}) == "none";
  return {cast(is_plain ? sums : swish(sums), x.dtype()), state};
}

// ---- KV caches, mixtures of experts and gated activations

Array tensor_scatter(const Node& n) {
  const int64_t axis = n["past_cache"].axis(n.integer("axis", -2));
  if (axis == 0) fail("the axis is that of the batch");
  const Array& cache = n["past_cache"];
  const Array& update = n.of_rank("update", cache.rank());
  Arrays indices = map_each(sequence(0, axis + 1), [&](int64_t i) {
    return nn::coordinate(n.builder(), part(update.shape(), 0, axis + 1), i);
  });
  Array& places = indices.back();
  if (n.has_input("write_indices")) places = places + along(n["write_indices"], 0, axis + 1);
  if (n.choice("mode", {"linear", "circular"}) == "circular") places = places % cache.extent(axis);
  places = checked_positions(places, cache.extent(axis));
  return scatter(cache, indices, update);
}

Array grouped_matmul(const Node& n) {
  const Array weights =
      n.flag("transB") ? move_axis(n.of_rank("weights", 3), 1, 2) : n.of_rank("weights", 3);
  const Array groups = checked_positions(n.of_rank("group_indices", 2), weights.extent(0));
  const Array rows = unsqueeze(n.of_rank("input", 2), {1, 2});
  const Array products =
      squeeze(matmul(rows, gather(weights, {groups}), widened(n["input"].dtype())), {2});
  return cast(n.has_input("bias") ? products + widen(gather(n["bias"], {groups})) : products,
              n["input"].dtype());
}

Array gated(const Node& n, const Array& gate) {
  n.builder().require(ir::equal_extents(n["A"].shape(), n.of_rank("B", n["A"].rank()).shape(),
                                        "the shapes {} and {} differ"));
  return cast(gate * widen(n["B"]), n["A"].dtype());
}

Array gated_gelu(const Node& n) {
  const bool is_exact = n.choice("approximate", {"none", "tanh"}) == "none";
  return gated(n, is_exact ? gelu(widen(n["A"])) : gelu_tanh(widen(n["A"])));
}

}  // namespace

// Attention ignores `softmax_precision`, because its softmax is always in float32 or wider.
Operators attention_operators() {
  return {
      {"Attention", "Q K V attn_mask past_key past_value nonpad_kv_seqlen",
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size scale softcap softmax_precision",
       standard_attention},
      {"CausalConvWithState", "input weight bias past_state", "activation dilation",
       causal_convolution},
      {"GeGLU", "A B", "approximate", gated_gelu},
      {"GroupedMatMul", "input weights group_indices bias", "transB", grouped_matmul},
      {"LinearAttention", "query key value past_state decay beta",
       "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", linear_attention},
      {"RotaryEmbedding", "X cos_cache sin_cache position_ids",
       "interleaved num_heads rotary_embedding_dim", standard_rotary_embedding},
      {"SwiGLU", "A B", "alpha",
       [](const Node& n) { return gated(n, swish(widen(n["A"]), n.number("alpha", 1))); }},
      {"TensorScatter", "past_cache update write_indices", "axis mode", tensor_scatter},
      {"ai.onnx.preview.FlexAttention", "Q K V", "prob_mod scale score_mod softmax_precision",
       flex_attention},
  };
}

}  // namespace minitvm::onnx
