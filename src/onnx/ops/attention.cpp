// Attention, and the other operators of language models.

#include "onnx/ops/attention.h"

#include <array>
#include <limits>

#include "graph/ir/infer.h"
#include "graph/nn/activation.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "graph/nn/window.h"
#include "onnx/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Each head as often in a row as it takes to have `heads`.
Array shared_out(const Array& x, const Dim& heads) {
  if (x.extent(1) == heads) return x;
  const Dim times = floordiv(heads, max(x.extent(1), 1));
  x.builder().require(
      {equal(times * x.extent(1), heads), "{} heads cannot share {}", {heads, x.extent(1)}});
  const Array shared = repeat(x, 1, times);
  return reshape(shared, joined({x.extent(0), heads}, part(x.shape(), 2)));
}

Array scaled_by_depth(const Array& x, const Dim& depth, const std::optional<double>& scale) {
  return scale ? x * *scale : x * (1 / sqrt(nn::scalar(x.builder(), depth, x.dtype())));
}

Array scores_of(const Array& query, const Array& key, const std::optional<double>& scale) {
  const Array keys = move_axis(shared_out(widen(key), query.extent(1)), -1, -2);
  return scaled_by_depth(matmul(widen(query), keys), query.extent(-1), scale);
}

Array weighted(const Array& weights, const Array& value, DataType dtype) {
  return cast(matmul(weights, cast(shared_out(value, weights.extent(1)), weights.dtype())), dtype);
}

std::optional<Array> mask_of(const Sight& sight) {
  if (!sight.bias || !sight.seen) return sight.bias ? sight.bias : sight.seen;
  return where(*sight.seen, *sight.bias, kHidden);
}

Array softmax_with_sinks(const Array& scores, const Array& sinks) {
  const Array column = broadcast_to(along(cast(sinks, scores.dtype()), 1, 4),
                                    joined(part(scores.shape(), 0, 3), {1}));
  return slice(softmax(nn::concat({scores, column}, 3), {-1}), 3, 0, scores.extent(3));
}

/// The scores as they are, once capped and once masked, and then the weights.
std::array<Array, 4> stages_of(const Array& query, const Array& key, const Sight& sight,
                               const Scoring& scoring) {
  const Array raw = scores_of(query, key, scoring.scale);
  const Array capped = scoring.softcap > 0 ? tanh(raw / scoring.softcap) * scoring.softcap : raw;
  const std::optional<Array> mask = mask_of(sight);
  const Array seen = mask ? masked(capped, *mask) : capped;
  if (scoring.sinks) return {raw, capped, seen, softmax_with_sinks(seen, *scoring.sinks)};
  return {raw, capped, seen, mask ? masked_softmax(capped, *mask) : softmax(capped, {-1})};
}

std::optional<double> given_scale(const Node& n) {
  return n.has("scale") ? std::optional(n.number("scale", 1)) : std::nullopt;
}

// ---- Attention

Array in_heads(const Node& n, size_t i, std::string_view heads) {
  return n[i].rank() == 3 ? split_heads(n[i], n.positive(heads)) : n.of_rank(i, 4);
}

Sight sight_of(const Node& n, const Array& query, const Array& key) {
  Sight sight;
  if (n.has_input(3)) {
    const Array mask = n[3].dtype() == DataType::Bool ? n[3] : cast(n[3], widened(query.dtype()));
    const Scalar hidden = Scalar::from_double(mask.dtype(), is_float(mask.dtype()) ? kHidden : 0);
    const Dim missing = mask.rank() == 0 ? 0 : key.extent(2) - mask.extent(-1);
    n.builder().require({at_most(0, missing), "the mask has {} keys too many", {-missing}});
    sight.add(missing == 0 ? mask : pad(mask, -1, 0, missing, nn::scalar(n.builder(), hidden)));
  }
  nn::Operand offset = n.has_input(4) ? n[4].extent(2) : 0;
  if (n.has_input(6)) {
    const Array lengths = along(n[6], 0, 4);
    sight.add(less(nn::iota(n.builder(), key.extent(2)), lengths));
    offset = lengths - query.extent(2);
  }
  const auto distances = [&] { return key_distances(query, key, offset); };
  const int64_t left = n.integer("left_window_size", -1);
  const int64_t right = n.flag("is_causal") ? 0 : n.integer("right_window_size", -1);
  if (left >= 0) sight.add(less_equal(-left, distances()));
  if (right >= 0) sight.add(less_equal(distances(), right));
  return sight;
}

Arrays standard_attention(const Node& n) {
  const auto with_past = [&](size_t i, size_t past) {
    const Array now = in_heads(n, i, "kv_num_heads");
    return n.has_input(4) || n.has_input(5) ? nn::concat({n[past], now}, 2) : now;
  };
  const Array query = in_heads(n, 0, "q_num_heads");
  const Array key = with_past(1, 4);
  const Array value = with_past(2, 5);
  const Sight sight = sight_of(n, query, key);
  const Scoring scoring{given_scale(n), n.number("softcap", 0)};
  const auto shaped = [&](const Array& y) { return n[0].rank() == 3 ? merge_heads(y) : y; };
  if (!n.wants_output(3)) return {shaped(attend(query, key, value, sight, scoring)), key, value};

  const std::array stages = stages_of(query, key, sight, scoring);
  const int64_t mode = n.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(stages)) fail("qk_matmul_output_mode is {}", mode);
  return {shaped(weighted(stages.back(), value, query.dtype())), key, value,
          cast(stages.at(mode), query.dtype())};
}

Array flexible_attention(const Node& n) {
  const auto modified = [&](std::string_view name, const Array& x) {
    if (!n.has(name)) return x;
    const Array given =
        n.has("softmax_precision") ? cast(x, to_data_type(n.get<int64_t>("softmax_precision"))) : x;
    const Arrays results = n.scope().import_subgraph(n.get<proto::Graph>(name), {given});
    if (results.size() != 1) fail("its {} has {} outputs, not one", name, results.size());
    return broadcast_to(cast(results[0], x.dtype()), x.shape());
  };
  const Array scores = scores_of(n.of_rank(0, 4), n.of_rank(1, 4), given_scale(n));
  const Array weights = modified("prob_mod", softmax(modified("score_mod", scores), {-1}));
  return weighted(weights, n.of_rank(2, 4), n[0].dtype());
}

Array rotary_embedding(const Node& n) {
  const Array heads = in_heads(n, 0, "num_heads");
  const Dim turned =
      n.flag("rotary_embedding_dim") ? n.positive("rotary_embedding_dim") : heads.extent(3);
  const auto angles = [&](size_t i) {
    const Dim& pairs = n[i].extent(-1);
    n.builder().require({equal(2 * pairs, turned), "{} angles for {} elements", {pairs, turned}});
    return n.has_input(3) ? angles_at(n[i], n[3]) : n[i];
  };
  const Array result = rotate(heads, angles(1), angles(2), n.flag("interleaved"));
  return n[0].rank() == 3 ? merge_heads(result) : result;
}

// ---- Recurrent attention

/// [positions, batch, heads, depth], in float32.
Array by_step(const Array& x, const Dim& heads, const Dim& shared_among) {
  return move_axis(shared_out(split_heads(widen(x), heads), shared_among), 2, 0);
}

Arrays linear_attention(const Node& n) {
  const std::string_view rule =
      n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  if (decays != n.has_input(4) || corrects != n.has_input(5)) {
    fail("the inputs decay and beta do not fit the rule '{}'", rule);
  }
  const int64_t heads = n.positive(n.flag("v_num_heads") ? "v_num_heads" : "kv_num_heads");
  const int64_t query_heads = n.positive("q_num_heads");
  const int64_t output_heads = std::max(heads, query_heads);
  Arrays steps{by_step(n[0], query_heads, output_heads),
               by_step(n[1], n.positive("kv_num_heads"), heads), by_step(n[2], heads, heads)};
  const Dims shape{n[0].extent(0), heads, steps[1].extent(-1), steps[2].extent(-1)};
  if (decays) steps.push_back(exp(by_step(n[4], heads, heads)));
  if (corrects) steps.push_back(by_step(n[5], n[5].extent(-1), heads));

  const DataType state_type = n.has_input(3) ? n[3].dtype() : n[0].dtype();
  const Array first =
      n.has_input(3) ? cast(n[3], steps[0].dtype()) : nn::scalar(n.builder(), 0, steps[0].dtype());
  const auto read = [](const Array& state, const Array& vector) {
    return squeeze(matmul(unsqueeze(vector, {-2}), state), {-2});
  };
  const auto step = [&](const Arrays& now) {
    const Array &query = now[1], &key = now[2], &value = now[3];
    const Array kept = decays ? now[0] * unsqueeze(now[4], {-1}) : now[0];
    const Array update = corrects ? now.back() * (value - read(kept, key)) : value;
    const Array state = kept + unsqueeze(key, {-1}) * unsqueeze(update, {-2});
    const Arrays results{state, read(shared_out(state, output_heads), query)};
    return n.wants_output(2) ? joined(results, {cast(state, state_type)}) : results;
  };
  const Arrays last =
      nn::scan({1, n[0].extent(1)}, joined({broadcast_to(first, shape)}, steps), step);
  const std::optional<double> scale = n.number("scale", 0) == 0 ? std::nullopt : given_scale(n);
  const Array output = merge_heads(move_axis(scaled_by_depth(last[1], shape[2], scale), 0, 2));
  const Arrays results{cast(output, n[0].dtype()), cast(last[0], state_type)};
  return n.wants_output(2) ? joined(results, {move_axis(last[2], 0, 1)}) : results;
}

Arrays causal_convolution(const Node& n) {
  const Array x = n.of_rank(0, 3);
  const int64_t dilation = n.has("dilation") ? n.positive("dilation") : 1;
  const Dim history = (n.of_rank(1, 3).extent(2) - 1) * dilation;
  const Array past = n.has_input(3) ? n[3] : nn::scalar(n.builder(), 0, x.dtype());
  const Array whole = nn::concat({broadcast_to(past, {x.extent(0), x.extent(1), history}), x}, 2);
  const Array state = slice(whole, 2, x.extent(2), history);
  if (x.extent(2) == 0) return {x, state};
  const auto channels = n[1].extent(0).as_constant();
  if (!channels) n.fail_without_sizes("the number of channels is not fixed");
  const Array sums = conv(whole, n[1], n.optional_input(2), {{1}, {dilation}, {0}, {0}}, *channels,
                          widened(x.dtype()));
  const bool is_plain = n.choice("activation", {"none", "silu", "swish"}) == "none";
  return {cast(is_plain ? sums : swish(sums), x.dtype()), state};
}

// ---- Caches and experts

Array tensor_scatter(const Node& n) {
  const int64_t axis = n[0].axis(n.integer("axis", -2));
  if (axis == 0) fail("the axis is that of the batch");
  const Array cache = move_axis(n[0], axis, 1);
  const Array update = move_axis(n[1], axis, 1);
  Array places = nn::coordinate(n.builder(), part(update.shape(), 0, 2), 1);
  if (n.has_input(2)) places = places + along(n[2], 0, 2);
  if (n.choice("mode", {"linear", "circular"}) == "circular") places = places % cache.extent(1);
  const Arrays indices{nn::coordinate(n.builder(), part(update.shape(), 0, 2), 0),
                       checked_positions(places, cache.extent(1))};
  return move_axis(scatter(cache, indices, update), 1, axis);
}

Array grouped_matmul(const Node& n) {
  const Array weights = n.flag("transB") ? move_axis(n.of_rank(1, 3), 1, 2) : n.of_rank(1, 3);
  const Array groups = checked_positions(n.of_rank(2, 2), weights.extent(0));
  const Array rows = unsqueeze(n.of_rank(0, 2), {1, 2});
  const Array products =
      squeeze(matmul(rows, gather(weights, {groups}), widened(n[0].dtype())), {2});
  return cast(n.has_input(3) ? products + widen(gather(n[3], {groups})) : products, n[0].dtype());
}

Array gated(const Node& n, const Array& gate) {
  n.builder().require(ir::equal_extents(n[0].shape(), n.of_rank(1, n[0].rank()).shape(),
                                        "the shapes {} and {} differ"));
  return cast(gate * widen(n[1]), n[0].dtype());
}

Array gated_gelu(const Node& n) {
  const bool is_exact = n.choice("approximate", {"none", "tanh"}) == "none";
  return gated(n, is_exact ? gelu(widen(n[0])) : gelu_tanh(widen(n[0])));
}

}  // namespace

Array split_heads(const Array& x, const Dim& heads) {
  if (x.rank() != 3) fail("{} is not [batch, positions, features]", to_string(x.type()));
  const Dims shape{x.extent(0), x.extent(1), heads, floordiv(x.extent(2), max(heads, 1))};
  return move_axis(reshape(x, shape), 2, 1);
}

Array merge_heads(const Array& x) {
  return reshape(move_axis(x, 1, 2), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

void Sight::add(const Array& mask) {
  if (mask.dtype() == DataType::Bool) {
    seen = seen ? *seen & mask : mask;
  } else {
    bias = bias ? *bias + cast(mask, bias->dtype()) : widen(mask);
  }
}

Array key_distances(const Array& query, const Array& key, const nn::Operand& offset) {
  const Dims matrix{query.extent(2), key.extent(2)};
  return nn::coordinate(query.builder(), matrix, 1) - nn::coordinate(query.builder(), matrix, 0) -
         offset;
}

Array attend(const Array& query, const Array& key, const Array& value, const Sight& sight,
             const Scoring& scoring) {
  if (scoring.softcap > 0 || scoring.sinks || value.dtype() != query.dtype()) {
    return weighted(stages_of(query, key, sight, scoring).back(), value, query.dtype());
  }
  return attention(query, shared_out(key, query.extent(1)), shared_out(value, query.extent(1)),
                   {.mask = mask_of(sight), .scale = scoring.scale});
}

Array rotate(const Array& heads, const Array& cosines, const Array& sines, bool is_interleaved) {
  const Dim& pairs = cosines.extent(-1);
  const Array x = widen(heads);
  const auto per_head = [&](const Array& angles) {
    return broadcast_to(unsqueeze(cast(angles, x.dtype()), {-3}),
                        joined(part(x.shape(), 0, 3), {pairs}));
  };
  const int64_t step = is_interleaved ? 2 : 1;
  const Array first = slice(x, 3, 0, pairs, step);
  const Array second = slice(x, 3, is_interleaved ? 1 : pairs, pairs, step);
  const Array real = first * per_head(cosines) - second * per_head(sines);
  const Array imaginary = first * per_head(sines) + second * per_head(cosines);
  const Array turned = reshape(nn::stack({real, imaginary}, is_interleaved ? 4 : 3),
                               joined(part(x.shape(), 0, 3), {2 * pairs}));
  const Dim rest = x.extent(3) - 2 * pairs;
  return cast(rest == 0 ? turned : nn::concat({turned, slice(x, 3, 2 * pairs, rest)}, 3),
              heads.dtype());
}

Array angles_at(const Array& table, const Array& positions) {
  return gather(table, {checked_positions(positions, table.extent(0))});
}

// `softmax_precision` asks for float32 or better, which these give unless it asks for float64.
Operators attention_operators() {
  return {
      {"Attention", 7,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size scale softcap softmax_precision",
       standard_attention},
      {"CausalConvWithState", 4, "activation dilation", causal_convolution},
      {"GeGLU", 2, "approximate", gated_gelu},
      {"GroupedMatMul", 4, "transB", grouped_matmul},
      {"LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
       linear_attention},
      {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotary_embedding},
      {"SwiGLU", 2, "alpha",
       [](const Node& n) { return gated(n, swish(widen(n[0]), n.number("alpha", 1))); }},
      {"TensorScatter", 3, "axis mode", tensor_scatter},
      {"ai.onnx.preview.FlexAttention", 3, "prob_mod scale score_mod softmax_precision",
       flexible_attention},
  };
}

}  // namespace minitvm::onnx
