#pragma once

// Winograd's method computes each square tile of a 3x3 convolution's result, of side m, with
// (m + 2)^2 multiplications instead of 9 m^2. Image and filter are transformed, multiplied point by
// point with a sum over channels, and transformed back. Each transform works on one axis at a time.

#include <minitvm/schedule.h>

#include "backend/ir/kernel.h"
#include "backend/schedule/names.h"

namespace minitvm::schedule {

/// The names of the stages that replace a convolution. A last stage keeps the convolution's own
/// name. A point of a transformed tile is (p, q), `t` counts tiles, `c` input channels and `k`
/// output channels.
struct WinogradNames {
  Name convolution;
  Name filter = convolution + ".filter";      // [p, q, c, k]
  Name columns = convolution + ".columns";    // [t, p, q, c], transformed along p alone
  Name tiles = convolution + ".tiles";        // [t, p, q, c]
  Name products = convolution + ".products";  // [t, p, q, k], a sum over c
  Name rows = convolution + ".rows";          // [t, p, q, k], transformed back along p
};

/// Whether the stage is a float32 sum over [3, 3, channels] into [batch, height, width, channels],
/// of an image with strides and dilations of 1 times a filter.
bool suits_winograd(const kernel::Stage& stage);

/// The type of the transformed image and filter. Tiles of 2 amplify rounding errors so little that
/// bfloat16 operands can stay bfloat16. Anything else is multiplied in float32.
DataType winograd_factor_type(const kernel::Stage& stage, int64_t tile);

bool uses_winograd(const autoschedule::ScheduleConfig& config);

}  // namespace minitvm::schedule
