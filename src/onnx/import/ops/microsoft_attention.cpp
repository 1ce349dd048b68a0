// These are ONNX Runtime's own operators for attention.

#include <array>

#include "graph/nn/attention.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "graph/nn/product.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

constexpr std::array<std::string_view, 3> kOperands{"query", "key", "value"};

nn::GroupedAttention attention_options(const Node& n, const nn::AttentionMask& mask) {
  const double scale = n.number("scale", 0);
  return {mask, scale == 0 ? std::nullopt : std::optional(scale), n.number("softcap", 0)};
}

/// Gives the keys that a padding mask of integers allows. The mask holds a flag for each key, or
/// each sample's length, or each sample's end followed by each sample's start.
Array allowed_by(const Array& mask, const Array& key) {
  if (mask.rank() == 2) return unsqueeze(greater(mask, 0), {1, 2});
  if (mask.rank() == 3) return unsqueeze(greater(mask, 0), {1});
  if (mask.rank() != 1) refuse("a mask of rank {} is not supported", mask.rank());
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
  // In the longest form the lengths are followed by offsets into packed batches, which mask
  // nothing.
  const Array has_starts = equal(nn::scalar(key.builder(), size), 2 * batch);
  return less(position, bound(0)) & less_equal(where(has_starts, bound(batch), 0), position);
}

/// `heads` holds the query, the key and the value, and `past` is the length of the KV cache. As in
/// ONNX Runtime, padding gets the low score `mask_filter_value` rather than minus infinity.
nn::GroupedAttention masked_options(const Node& n, const Arrays& heads,
                                    std::string_view padding_mask, const Dim& past) {
  const Array &query = heads[0], &key = heads[1];
  nn::AttentionMask mask;
  if (n.has_input(padding_mask)) {
    const Array zero = nn::scalar(n.builder(), 0, widened(query.dtype()));
    mask.add(where(allowed_by(n[padding_mask], key), zero, n.number("mask_filter_value", -10000)));
  }
  if (n.has_input("attention_bias")) mask.add(n["attention_bias"]);
  if (n.flag("unidirectional")) {
    // The last query is taken to be the newest token, so it sees every key however many there are.
    const Dim& queries = query.extent(2);
    const Array is_last = equal(along(nn::iota(n.builder(), queries), 0, 2), queries - 1);
    mask.add(less_equal(relative_positions(query, key, past), 0) | is_last);
  }
  return attention_options(n, mask);
}

Array attend(const Arrays& heads, const nn::GroupedAttention& options) {
  return merge_heads(grouped_attention(heads[0], heads[1], heads[2], options));
}

/// Cuts the last axis into parts of these widths, and splits part i into `heads[i]` heads.
Arrays split_parts(const Array& packed, const Dims& widths, const Ints& heads) {
  Dim start;
  return map_each(sequence(0, widths.size()), [&](int64_t i) {
    return split_heads(slice(packed, -1, std::exchange(start, start + widths[i]), widths[i]),
                       heads[i]);
  });
}

/// Gives the query, the key and the value. An input of [batch, positions, heads, parts, depth]
/// holds all of those that remain.
Arrays unpacked_operands(const Node& n) {
  Arrays operands;
  for (size_t i = 0; operands.size() < 3; ++i) {
    const Array x = n[kOperands.at(i)];
    if (x.rank() != 5) {
      operands.push_back(x);
      continue;
    }
    const int64_t parts = 3 - std::ssize(operands);
    n.builder().require({equal(x.extent(3), parts),
                         "a packed input holds {} operands, not {}",
                         {x.extent(3), parts}});
    for (int64_t j = 0; j < parts; ++j) {
      operands.push_back(merge_heads(move_axis(select(x, 3, j), 2, 1)));
    }
  }
  return operands;
}

/// In a beam search the cache is never reordered. Instead, `cache_indirection` says which beam of
/// its sample holds each earlier position of each beam. ONNX Runtime looks at it only in a step of
/// one token.
Array of_own_beams(const Node& n, const Array& cache, const Dim& queries) {
  ir::Builder& builder = n.builder();
  const Array table = n.of_rank("cache_indirection", 3);
  const Dims& shape = cache.shape();
  const Dim& beams = table.extent(1);
  const Array sources =
      reshape(checked_positions(slice(table, 2, 0, shape[2]), beams), {shape[0], 1, shape[2]});
  const Array own = nn::coordinate(builder, part(shape, 0, 3), 0);
  const Array rows =
      where(equal(nn::scalar(builder, queries), 1), own / beams * beams + sources, own);
  return gather(cache, {rows, nn::coordinate(builder, part(shape, 0, 3), 1),
                        nn::coordinate(builder, part(shape, 0, 3), 2)});
}

Arrays multi_head_attention(const Node& n) {
  Arrays heads = unpacked_operands(n);
  Dim start;
  for (size_t i = 0; i < heads.size(); ++i) {
    Array& x = heads[i];
    // Keys and values that are already in heads have had their bias.
    if (i > 0 && x.rank() == 4) continue;
    const Dim first = std::exchange(start, start + x.extent(-1));
    x = split_heads(n.has_input("bias") ? x + slice(n["bias"], 0, first, x.extent(-1)) : x,
                    n.positive("num_heads"));
  }
  // Given its length, the past is the start of a buffer that the present takes over.
  const bool has_past = n.has_input("past_key");
  const bool shares_buffer = has_past && n.has_input("past_sequence_length");
  const Dim past = shares_buffer ? n.dim("past_sequence_length")
                   : has_past    ? n["past_key"].extent(2)
                                 : 0;
  Arrays present = part(heads, 1);
  for (size_t i = 0; has_past && i < present.size(); ++i) {
    Array old = n.of_rank(i == 0 ? "past_key" : "past_value", 4);
    const Array added = heads[i + 1];
    if (shares_buffer) {
      n.builder().require({at_most(0, past) & at_most(past + added.extent(2), old.extent(2)),
                           "a cache of {} positions has no room for {} after {}",
                           {old.extent(2), added.extent(2), past}});
      const Array lengths = broadcast_to(nn::scalar(n.builder(), past), {old.extent(0), 1});
      present[i] = nn::updated_kv_cache(old, added, lengths, old.extent(2));
      old = slice(old, 2, 0, past);
      if (n.has_input("cache_indirection")) old = of_own_beams(n, old, heads[0].extent(2));
    }
    heads[i + 1] = nn::concat({old, added}, 2);
    if (!shares_buffer) present[i] = heads[i + 1];
  }
  const nn::GroupedAttention options = masked_options(n, heads, "key_padding_mask", past);
  Arrays results = joined({attend(heads, options)}, present);
  if (n.wants_output(3)) {
    results.push_back(
        cast(grouped_attention_steps(heads[0], heads[1], options).masked, heads[0].dtype()));
  }
  return results;
}

Arrays grouped_heads(const Node& n) {
  const int64_t keys = n.positive("kv_num_heads");
  const Ints counts{n.positive("num_heads"), keys, keys};
  if (n.has_input("key")) {
    return map_each(sequence(0, 3),
                    [&](int64_t i) { return split_heads(n[kOperands.at(i)], counts[i]); });
  }
  const Dim depth = floordiv(n["query"].extent(-1), counts[0] + 2 * keys);
  return split_parts(n["query"], map_each(counts, [&](int64_t count) { return depth * count; }),
                     counts);
}

/// Applies the RMS norm that some models give each head of the query and of the key.
Array with_head_norm(const Node& n, const Array& heads, std::string_view which) {
  const std::string weight = fmt::format("{}_norm_weight", which);
  if (!n.has_input(weight)) return heads;
  const double epsilon =
      n.number(fmt::format("{}_norm_epsilon", which), n.number("qk_norm_epsilon", 1e-6));
  return cast(rms_norm(widen(heads), {-1}, epsilon, n[weight]), heads.dtype());
}

/// Gives the positions that GroupQueryAttention's `position_ids` stand for. For a first prompt,
/// ONNX Runtime reads only the first id, and every sample counts up from it.
Array given_positions(const Array& ids, const Dim& length, const Dim& total) {
  const Array first = slice(slice(ids, 0, 0, 1), 1, 0, 1);
  const Array is_first_prompt = equal(nn::scalar(ids.builder(), length), total);
  const Array counted = cast(first, DataType::Int64) + nn::iota(ids.builder(), length);
  return where(is_first_prompt, counted, cast(slice(ids, 1, 0, length), DataType::Int64));
}

/// The queries follow `past` tokens, and each sample has `used` keys. Both are [batch, 1].
nn::AttentionMask group_query_mask(const Node& n, const Array& past, const Array& used,
                                   const Dim& length, const Dim& total, const Dim& capacity) {
  const Array keys = nn::iota(n.builder(), capacity);
  const Array distances = keys - unsqueeze(past + nn::iota(n.builder(), length), {1, 3});
  nn::AttentionMask mask{less(keys, unsqueeze(used, {2, 3}))};
  // The past is data, but lies between 0 and what the total allows. The second half of each test
  // follows from that. It tells the compiler which blocks of keys it can skip.
  const Array offsets = keys - unsqueeze(nn::iota(n.builder(), length), {1});
  if (n.flag("causal", true)) {
    mask.add(less_equal(distances, 0) & less_equal(offsets, max(total - length, 0)));
  }
  const int64_t window = n.integer("local_window_size", -1);
  if (window >= 0) mask.add(less(-window, distances) & less(-window, offsets));
  if (n.has_input("attention_bias")) {
    mask.add(pad(n["attention_bias"], -1, 0, capacity - n["attention_bias"].extent(-1),
                 nn::scalar(n.builder(), 0, n["attention_bias"].dtype())));
  }
  return mask;
}

/// How many positions a sliding cache has dropped once it has seen `count`. Whenever it is full, it
/// drops all that lie before the next window.
Array evicted(const Node& n, const Array& count) {
  const Dim room = n.of_rank("past_key", 4).extent(2);
  const Dim at_once = max(room - n.positive("local_window_size") + 1, 1);
  return maximum(count + (at_once - room - 1), 0) / at_once * at_once;
}

Arrays group_query_attention(const Node& n) {
  if (n.has_input("k_scale") || n.has_input("v_scale"))
    refuse("a quantized cache is not supported");
  Arrays heads = grouped_heads(n);
  heads[0] = with_head_norm(n, heads[0], "q");
  heads[1] = with_head_norm(n, heads[1], "k");
  const Dim length = heads[0].extent(2);
  const Dim total = n.dim("total_sequence_length");
  const Array used = reshape(checked_positions(n["seqlens_k"], total), {heads[0].extent(0), 1}) + 1;
  // A first prompt is padded on the right, and has no past.
  const Array past = maximum(used - length, 0);
  const bool slides = n.flag("sliding_window_cache");
  const Dim capacity = n.has_input("past_key") && !slides
                           ? max(n.of_rank("past_key", 4).extent(2), total)
                           : max(total, 0);

  if (n.flag("do_rotary")) {
    const Array positions = n.has_input("position_ids")
                                ? given_positions(n.of_rank("position_ids", 2), length, total)
                                : past + nn::iota(n.builder(), length);
    for (size_t i = 0; i < 2; ++i) {
      const Array own = slice(positions, 1, 0, heads[i].extent(2));
      heads[i] = rotary_embedding(heads[i], embedding(n["cos_cache"], own),
                                  embedding(n["sin_cache"], own), n.flag("rotary_interleaved"));
    }
  }
  // A layer that shares another's cache brings no keys, and finds them all there.
  const Array cached = maximum(used - heads[1].extent(2), 0);
  const auto updated = [&](std::string_view cache, const Array& added) {
    const std::optional<Array> old =
        slides ? nn::shifted_kv_cache(n[cache], -evicted(n, cached), capacity)
               : n.optional_input(cache);
    return nn::updated_kv_cache(old, added, cached, capacity);
  };
  const Array key = updated("past_key", heads[1]);
  const Array value = updated("past_value", heads[2]);

  nn::GroupedAttention options =
      attention_options(n, group_query_mask(n, past, used, length, total, capacity));
  if (n.has_input("head_sink")) {
    options.sinks = n.of_rank("head_sink", 1);
  } else if (n.integer("smooth_softmax", 0) == 1) {
    options.sinks = nn::full(n.builder(), {1}, Scalar::from_int(DataType::Float32, 0));
  }
  const Array mixed = merge_heads(grouped_attention(heads[0], key, value, options));
  if (!slides) return {mixed, key, value};
  const Dim room = n["past_key"].extent(2);
  const Dim window = n.positive("local_window_size");
  n.builder().require({at_most(min(window, total - length), room),
                       "the cache has room for {} positions, and the window has {}",
                       {room, window}});
  return {mixed, nn::shifted_kv_cache(key, evicted(n, used), room),
          nn::shifted_kv_cache(value, evicted(n, used), room)};
}

Array microsoft_rotary_embedding(const Node& n) {
  const Dim pairs = n.flag("rotary_embedding_dim") ? n.positive("rotary_embedding_dim") / 2
                                                   : n["cos_cache"].extent(-1);
  const Dim count = n.flag("num_heads") ? n.positive("num_heads")
                                        : floordiv(n["input"].extent(-1), max(2 * pairs, 1));
  const Array heads = n["input"].rank() == 4 ? n["input"] : split_heads(n["input"], count);
  // A single position is that of the first token, and the others count up from it.
  const Array positions = n["position_ids"].rank() < 2 ? n.scalar_input("position_ids") +
                                                             nn::iota(n.builder(), heads.extent(2))
                                                       : n["position_ids"];
  // The rows of a table are taken to lie end to end, even where its shape has room for longer ones.
  const auto angles = [&](std::string_view cache) {
    const Dim rows = n.of_rank(cache, 2).extent(0);
    const Array used = slice(reshape(n[cache], {product(n[cache].shape())}), 0, 0, rows * pairs);
    return embedding(reshape(used, {rows, pairs}), positions);
  };
  const Array result =
      rotary_embedding(heads, angles("cos_cache"), angles("sin_cache"), n.flag("interleaved"));
  return n["input"].rank() == 4 ? result : merge_heads(result);
}

}  // namespace

Arrays attention_of_projection(const Node& n, Array packed) {
  if (n.has_input("bias")) packed = packed + cast(n["bias"], packed.dtype());
  Dims widths = to_dims(n.integers("qkv_hidden_sizes", {}));
  if (widths.empty()) widths.assign(3, floordiv(packed.extent(-1), 3));
  if (widths.size() != 3) fail("'qkv_hidden_sizes' has {} values, not 3", widths.size());
  Arrays heads = split_parts(packed, widths, Ints(3, n.positive("num_heads")));
  for (size_t i = 1; n.has_input("past") && i < heads.size(); ++i) {
    heads[i] = nn::concat({select(n["past"], 0, static_cast<int64_t>(i) - 1), heads[i]}, 2);
  }
  const Array result = attend(
      heads, masked_options(n, heads, "mask_index", heads[1].extent(2) - heads[0].extent(2)));
  return n.wants_output(1) ? Arrays{result, nn::stack(part(heads, 1), 0)} : Arrays{result};
}

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", "input weights bias mask_index past attention_bias",
       "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional",
       [](const Node& n) { return attention_of_projection(n, matmul(n["input"], n["weights"])); }},
      {"com.microsoft.DecoderMaskedMultiHeadAttention",
       "query key value key_padding_mask attention_bias past_key past_value past_sequence_length "
       "beam_width cache_indirection bias",
       "mask_filter_value num_heads output_qk=0 past_present_share_buffer scale",
       multi_head_attention},
      {"com.microsoft.GroupQueryAttention",
       "query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache "
       "position_ids attention_bias head_sink k_scale v_scale q_norm_weight k_norm_weight",
       "causal do_rotary k_norm_epsilon k_quant_type=NONE kv_cache_bit_width=0 kv_num_heads "
       "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output=0 rotary_interleaved "
       "scale sliding_window_cache smooth_softmax softcap v_quant_type=NONE",
       group_query_attention},
      {"com.microsoft.MultiHeadAttention",
       "query key value bias key_padding_mask attention_bias past_key past_value "
       "past_sequence_length cache_indirection",
       "mask_filter_value num_heads scale unidirectional", multi_head_attention},
      {"com.microsoft.RotaryEmbedding", "input position_ids cos_cache sin_cache",
       "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale=1",
       microsoft_rotary_embedding},
  };
}

}  // namespace minitvm::onnx
