#pragma once

#include <cmath>
#include <string_view>

namespace minitvm {

inline constexpr double kLargestFloat16 = 65504;
/// The least magnitude that float16 rounds to infinity.
inline constexpr float kFloat16Overflow = 65520;

/// Whether a finite number would become infinite in float16.
inline bool overflows_float16(double x) {
  return std::isfinite(x) && std::abs(x) >= kFloat16Overflow;
}

/// The error that a run gives for such a number, after the name of the node.
inline constexpr std::string_view kFloat16OverflowMessage =
    "a value overflows float16, which ends at 65504, and would become infinite; choose the "
    "precision 'bf16', or 'measured' with such inputs as its samples, or keep this node float32 "
    "with set_node_precision";

}  // namespace minitvm
