#pragma once

#include <cstdint>
#include <vector>

#include "graph/ir/ir.h"
#include "transform/precision/numbering.h"

namespace minitvm::precision {

/// A set of the traits below.
using Traits = uint32_t;

// From where a value comes.
/// It depends on the model's inputs.
inline constexpr Traits kVaries = 1;
/// It holds an input that no product or norm has worked on, and that may therefore be a mask.
inline constexpr Traits kGiven = 2;
/// It holds a huge or infinite constant.
inline constexpr Traits kMask = 4;
/// It may need float32's range or digits: a power, an exponential, an epsilon or an integer.
inline constexpr Traits kFragile = 8;
/// It is a sum over an axis, or is made of such sums and constants.
inline constexpr Traits kStatistic = 16;

// From where it goes, with no product between.
/// Into an exponential or a softmax.
inline constexpr Traits kLogit = 32;
/// Into a sine or cosine, where the absolute error counts.
inline constexpr Traits kAngle = 64;
/// Into a divisor or a logarithm, which make an infinity of what has been rounded to zero.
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
