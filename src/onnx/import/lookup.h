#pragma once

#include <variant>
#include <vector>

#include "graph/nn/array.h"
#include "onnx/proto.h"

namespace minitvm::onnx {

/// These are numbers or strings that a node lists, such as its keys, categories or labels.
using Items = std::variant<Ints, std::vector<double>, proto::Texts>;

int64_t item_count(const Items& items);

/// Gives the position of each element of x among the keys, or -1, by a binary search. The first of
/// several equal keys is found, and NaN equals NaN. Throws Error unless x has the keys' kind.
nn::Array positions_among(const Items& keys, const nn::Array& x);

/// Gives the items at positions that are known to be in range, as int64, float64 or strings.
nn::Array items_at(const Items& items, const nn::Array& positions);

}  // namespace minitvm::onnx
