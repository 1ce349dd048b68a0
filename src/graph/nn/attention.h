#pragma once

// Scaled dot-product attention, softmax(query * transpose(key) * scale + mask) * value, and the
// pieces that language models put around it.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

struct Attention {
  /// The mask broadcasts to [..., queries, keys]. It is true where a query attends to a key, or it
  /// is a float that is added to the score.
  std::optional<Array> mask;
  /// Whether query i attends only to the keys up to i.
  bool causal = false;
  /// The default is 1 / sqrt(depth).
  std::optional<double> scale;
};

/// Each operand is [..., positions, depth]. A query whose keys are all masked gives zeros.
Array attention(const Array& query, const Array& key, const Array& value, const Attention& options);

// ---- The steps of attention, for callers that read or change what lies between them

/// Multiplies by `scale`, or by 1 / sqrt(depth) if there is none.
Array apply_attention_scale(const Array& x, const Dim& depth, std::optional<double> scale);
/// Gives the scores as [..., queries, keys], in float32 or wider.
Array attention_scores(const Array& query, const Array& key, std::optional<double> scale);
/// Sums the values by their weights, and rounds the result to `dtype`.
Array attention_output(const Array& weights, const Array& value, DataType dtype);

// ---- Several heads. Operands are [batch, heads, positions, depth].

/// Turns [batch, positions, heads * depth] into heads. `merge_heads` is its inverse.
Array split_heads(const Array& x, const Dim& heads);
Array merge_heads(const Array& x);
/// Repeats each key or value head for the query heads that share it, so that there are `heads`.
Array repeat_kv(const Array& x, const Dim& heads);

/// An attention mask that is built from parts, each broadcasting to [batch, heads, queries, keys].
struct AttentionMask {
  std::optional<Array> allowed;
  std::optional<Array> bias;

  /// A bool mask narrows `allowed`, and any other is added to `bias`.
  void add(const Array& mask);
  /// Gives the parts as one mask, or nothing if there are none.
  std::optional<Array> combined() const;
};

/// Gives each key's position less each query's, where the first query's position is `offset`.
Array relative_positions(const Array& query, const Array& key, const Operand& offset);

struct GroupedAttention {
  AttentionMask mask;
  std::optional<double> scale;
  /// If this is positive, each score s becomes softcap * tanh(s / softcap).
  double softcap = 0;
  /// An attention sink is a further score for each head. It takes its share of the softmax, but has
  /// no value.
  std::optional<Array> sinks;
};

/// This is attention in which a group of query heads may share one key and value head.
Array grouped_attention(const Array& query, const Array& key, const Array& value,
                        const GroupedAttention& options);

/// What attention computes on the way to its weights. Each is [..., queries, keys].
struct AttentionSteps {
  Array scores;
  Array capped;
  Array masked;
  Array weights;
};
AttentionSteps grouped_attention_steps(const Array& query, const Array& key,
                                       const GroupedAttention& options);

/// Gives a KV cache of `capacity` positions. Each sample keeps its first `past` positions, which
/// `now` follows, and the rest are zeros. `past` is [batch, 1].
Array updated_kv_cache(const std::optional<Array>& cache, const Array& now, const Array& past,
                       const Dim& capacity);
/// This tags that update, if there is a cache. The operands are (cache, now, past).
inline constexpr std::string_view kUpdatedKvCache = "updated_kv_cache";

/// Gives `capacity` positions of a KV cache from `first` on, with zeros for those that it lacks. A
/// cache that holds only a window is shifted to its true positions for an update, and back after.
Array shifted_kv_cache(const Array& cache, const Array& first, const Dim& capacity);
inline constexpr std::string_view kShiftedKvCache = "shifted_kv_cache";

// ---- Embeddings

/// Gives the rows of a table at the positions. A position outside the table ends the run.
Array embedding(const Array& table, const Array& positions);

/// Applies a rotary position embedding (RoPE), which rotates pairs of each head's leading elements.
/// The cosines and sines are [batch, positions, pairs]. A pair is two neighbours if
/// `is_interleaved`, and otherwise elements i and i + pairs.
Array rotary_embedding(const Array& heads, const Array& cosines, const Array& sines,
                       bool is_interleaved);

}  // namespace minitvm::nn
