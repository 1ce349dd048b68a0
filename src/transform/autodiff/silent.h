#pragma once

// A derivative works on a copy of the nodes that it passes through. The originals stay in the graph
// for as long as they print, so the copy must not print again.

#include "graph/ir/debugging.h"
#include "graph/ir/rewriter.h"

namespace minitvm::autodiff {

/// Copies a node that needs no derivative. A callee may not be defined yet, so any call may print.
inline ir::Values copy_silently(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                                const ir::Values& operands) {
  if (is_print(node)) return {};
  if (!node.is<ir::Call>()) return rewriter.copy(node, op, operands);
  return rewriter.builder().composite(
      {"repeated_call", {{ir::kSilent, int64_t{1}}}}, operands,
      [&](const ir::Values& params) { return rewriter.copy(node, op, params); });
}

}  // namespace minitvm::autodiff
