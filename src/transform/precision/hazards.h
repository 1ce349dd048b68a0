#pragma once

#include <cstdint>
#include <vector>

#include "graph/ir/ir.h"
#include "transform/precision/numbering.h"

namespace minitvm::precision {

/// A set of the traits below.
using Traits = uint32_t;

// These traits follow from how a value is computed.
/// The value depends on the model's inputs.
inline constexpr Traits kVaries = 1;
/// The value holds an input that has passed through no product or norm, and that may therefore be
/// an attention mask.
inline constexpr Traits kRawInput = 2;
/// The value holds a huge or infinite constant, as an attention mask does.
inline constexpr Traits kMask = 4;
/// The value may need float32's range or digits, because it is a power, an exponential, an epsilon
/// or a converted integer.
inline constexpr Traits kFragile = 8;
/// The value is a sum over an axis, or is made of such sums and constants, as a variance is.
inline constexpr Traits kStatistic = 16;
/// The value is dequantized integers, which a product can multiply as they are.
inline constexpr Traits kDequantized = 256;

// These traits follow from what the value flows into, with no product on the way.
/// The value flows into an exponential or a softmax.
inline constexpr Traits kLogit = 32;
/// The value flows into a sine or a cosine, where the absolute error counts.
inline constexpr Traits kAngle = 64;
/// The value flows into a divisor or a logarithm, which turn a value that was rounded to zero into
/// an infinity.
inline constexpr Traits kDivisor = 128;

/// Finds the values that a narrow type could ruin. It goes by how they are computed rather than by
/// patterns, so it finds masks, norms and activations however an exporter spelled them.
class Hazards {
 public:
  Hazards(const ir::Module& module, DataType narrow);

  Traits of(const ir::Function& function, ir::Value value) const {
    return traits_[numbers_(function, value)];
  }

 private:
  Numbering numbers_;
  std::vector<Traits> traits_;
};

/// The largest finite number of float16 or bfloat16.
double largest_of(DataType narrow);

}  // namespace minitvm::precision
