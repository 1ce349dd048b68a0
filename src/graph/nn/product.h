#pragma once

#include <optional>
#include <string_view>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// By NumPy's rules. With an accumulator, the result has that type and the operands may have any.
Array matmul(const Array& a, const Array& b, std::optional<DataType> accumulator = std::nullopt);

/// As in NumPy, contracting from left to right.
Array einsum(std::string_view equation, const Arrays& operands);

}  // namespace minitvm::nn
