#pragma once

#include <optional>
#include <string_view>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// This follows NumPy's rules. With an accumulator, the result has that type and the operands may
/// have any.
Array matmul(const Array& a, const Array& b, std::optional<DataType> accumulator = std::nullopt);

/// This follows NumPy, and multiplies the operands in the order that `contraction_order` finds.
Array einsum(std::string_view equation, const Arrays& operands);

}  // namespace minitvm::nn
