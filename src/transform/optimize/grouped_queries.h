#pragma once

// In grouped-query attention, several query heads share each key and value head, which a model
// writes by repeating those. If the queries of a group are instead further rows of one product,
// each key and value is read once:
//
//   [batch, heads, queries, keys]   becomes   [batch, key heads, group, queries, keys]

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::optimize {

/// Gives the scores in groups and the values without their repeats, or nothing unless the values'
/// heads are repeated.
std::optional<nn::Arrays> in_query_groups(const nn::Array& scores, const nn::Array& values);

}  // namespace minitvm::optimize
