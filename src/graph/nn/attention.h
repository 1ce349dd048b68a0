#pragma once

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

struct Attention {
  /// It broadcasts to [..., queries, keys]: true where a key is seen, or a float to add.
  std::optional<Array> mask;
  /// Whether query i sees only the keys up to i.
  bool causal = false;
  /// By default 1 / sqrt(depth).
  std::optional<double> scale;
};

/// The scores under such a mask, and their softmax along the last axis.
Array masked(const Array& scores, const Array& mask);
Array masked_softmax(const Array& scores, const Array& mask);

/// Each operand is [..., positions, depth]. A query that sees no key gives zeros.
Array attention(const Array& query, const Array& key, const Array& value, const Attention& options);

}  // namespace minitvm::nn
