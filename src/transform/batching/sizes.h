#pragma once

// An index is checked by reading it into a size and requiring something of that. Where the index
// differs between examples, the size becomes a vector, and one check covers them all.

#include <map>

#include "graph/nn/array.h"

namespace minitvm::batching {

/// The int64 value of each symbol: a vector if it differs between examples, and else a scalar.
using SizeValues = std::map<Symbol, nn::Array>;

nn::Array evaluate(ir::Builder& builder, const Dim& dim, const SizeValues& sizes);

/// Fails the run, showing the values of one example, unless all `count` meet the requirement.
void require_of_all(ir::Builder& builder, const ir::Require& requirement, const SizeValues& sizes,
                    const Dim& count);

}  // namespace minitvm::batching
