#pragma once

// These functions look things up in sorted vectors, in the order of ordering.h.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Counts, by binary search, the elements that sort before each query or, with `or_equal`, that do
/// not sort after it.
Array search_sorted(const Array& sorted, const Array& queries, bool or_equal);

/// Repeats each slice along the axis as often as `counts` says. Unless an `extent` is given, the
/// result's is a new symbol. Places past the last repetition have the last slice.
Array repeat_each(const Array& x, const Array& counts, int64_t axis,
                  const std::optional<Dim>& extent);

/// The fields are those of the public UniqueElements.
struct DistinctElements {
  Array values;
  Array indices;
  Array inverse;
  Array counts;
};

/// Takes a vector. Unless a `count` is given, the number of distinct values is a new symbol.
DistinctElements distinct_elements(const Array& x, const std::optional<Dim>& count);

}  // namespace minitvm::nn
