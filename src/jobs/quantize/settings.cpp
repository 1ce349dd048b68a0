#include "jobs/quantize/settings.h"

#include <cmath>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::quantize {

using namespace precision;

void expect_byte_type(DataType dtype) {
  if (dtype != DataType::Int8 && dtype != DataType::UInt8)
    fail("the type must be int8 or uint8, not {}", name_of(dtype));
}

void expect_valid(const QuantizationConfig& config) {
  expect_byte_type(config.dtype);
  if (config.weight_bits < 2 || config.weight_bits > 8)
    fail("weights have from 2 to 8 bits, not {}", config.weight_bits);
  if (const int64_t block = config.block_size.value_or(0); block != 0) {
    if (block < 0 || block % 8 != 0)
      fail("the block size must be a positive multiple of 8, not {}", block);
    if (config.mode != QuantizationMode::WeightOnly) fail("only the mode weight-only has blocks");
  }
  if (!(config.wide_share >= 0 && config.wide_share <= 1))
    fail("wide_share must be from 0 to 1, not {}", config.wide_share);
  if (!(config.percentile > 50 && config.percentile <= 100))
    fail("the percentile must be over 50 and at most 100, not {}", config.percentile);
  if (const double share = config.calibration_share.value_or(1); !(share > 0 && share <= 1)) {
    fail("the share of data to calibrate on must be over 0 and at most 1, not {}", share);
  }
  if (const double strength = config.smoothing.value_or(0); !(strength >= 0 && strength <= 1)) {
    fail("smoothing must be from 0 to 1, not {}", strength);
  }
  if (config.max_drop && !std::isfinite(*config.max_drop))
    fail("the budget must be a number of points, not {}", *config.max_drop);
}

}  // namespace minitvm::quantize
