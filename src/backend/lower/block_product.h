#pragma once

#include <functional>

#include "backend/ir/kernel.h"
#include "graph/ir/ir.h"

namespace minitvm::lower {

/// Gives an element of a node's operand, which is named by its position.
using OperandReader = std::function<kernel::Expr(size_t operand, const Dims& index)>;

/// Makes the two stages of a node that is tagged ir::kBlockProduct. With g for a group and p for a
/// plane, they are
///
///   NAME.dots[m, g, p, n]  add= dot(words[n / 16, g, k, n % 16], bytes[m, g, p, k...])
///   NAME[m, n]             add= (NAME.dots[m, g, p, n] * steps[m, g, p] + offsets[m, g, p])
///                               * scales[n / 16, g, n % 16]
std::pair<kernel::Stage, kernel::Stage> block_product_stages(const ir::Function& function,
                                                             const ir::Node& node,
                                                             const std::string& name,
                                                             const OperandReader& read);

}  // namespace minitvm::lower
