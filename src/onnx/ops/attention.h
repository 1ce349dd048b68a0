#pragma once

// What the standard attention operators and ONNX Runtime's have in common.

#include <optional>

#include "graph/nn/attention.h"

namespace minitvm::onnx {

/// From [batch, positions, heads * depth] to [batch, heads, positions, depth], and back.
nn::Array split_heads(const nn::Array& x, const Dim& heads);
nn::Array merge_heads(const nn::Array& x);

/// Which keys the queries see. Both arrays broadcast to [batch, heads, queries, keys].
struct Sight {
  std::optional<nn::Array> seen;
  std::optional<nn::Array> bias;

  /// A bool mask narrows `seen`, and any other adds to `bias`.
  void add(const nn::Array& mask);
};

/// Each key's position less each query's, where the first query lies at `offset`.
nn::Array key_distances(const nn::Array& query, const nn::Array& key, const nn::Operand& offset);

struct Scoring {
  /// By default 1 / sqrt(depth).
  std::optional<double> scale;
  /// If positive, scores are squashed to at most this size.
  double softcap = 0;
  /// For each head, a further score that takes its share of the softmax and has no value.
  std::optional<nn::Array> sinks;
};

/// The operands are [batch, heads, positions, depth], and query heads may share a key head.
nn::Array attend(const nn::Array& query, const nn::Array& key, const nn::Array& value,
                 const Sight& sight, const Scoring& scoring);

/// Turns pairs of the first elements of each head. The angles' tables are [batch, positions,
/// pairs].
nn::Array rotate(const nn::Array& heads, const nn::Array& cosines, const nn::Array& sines,
                 bool is_interleaved);
/// The rows of a table of angles. A position outside it ends the run.
nn::Array angles_at(const nn::Array& table, const nn::Array& positions);

}  // namespace minitvm::onnx
