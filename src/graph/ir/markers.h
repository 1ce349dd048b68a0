#pragma once

// The tags of composites that compute nothing of their own, and that passes must respect.

#include <string_view>

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// An identity that hides its operands from common-subexpression elimination.
inline constexpr std::string_view kBarrier = "barrier";
inline constexpr std::string_view kStopGradient = "stop_gradient";
inline constexpr std::string_view kCheckpoint = "checkpoint";
/// (x, ratio) gives x and a mask of the elements that are kept, which outside training is all.
inline constexpr std::string_view kDropout = "dropout";
/// A composite with a derivative of its own, whose settings "forward" and "backward" name
/// functions.
inline constexpr std::string_view kCustomVjp = "custom_vjp";

/// Inside this composite, a result that overflows float16 is an error, where it would otherwise be
/// infinite.
inline constexpr std::string_view kOverflowChecked = "overflow_checked";

inline bool is_tagged(const Node& node, std::string_view tag) {
  return node.is<Composite>() && node.as<Composite>()->tag == tag;
}

}  // namespace minitvm::ir
