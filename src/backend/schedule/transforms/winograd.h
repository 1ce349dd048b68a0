#pragma once

// Winograd's method computes each square tile of a 3x3 convolution's result, of side m, with
// (m + 2)^2 multiplications instead of 9 m^2. Image and filter are transformed, multiplied point by
// point with a sum over channels, and transformed back. Each transform works on one axis at a time.
//
// A signal is an image of one row, and its window may be longer. That is cut into pieces as long as
// a tile, so that each piece meets a later tile of the signal, which is transformed only once.

#include <minitvm/schedule.h>

#include <optional>

#include "backend/schedule/plan.h"

namespace minitvm::schedule {

/// The names of the stages that replace a convolution. A last stage keeps the convolution's own
/// name. A point of a transformed tile is (p, q), `t` counts tiles, `c` input channels and `k`
/// output channels. A filter that is not constant is cut into panels of `k`, which come after `q`.
struct WinogradNames {
  Name convolution;
  Name taps = convolution + ".taps";          // a copy of a filter that is not constant
  Name filter = convolution + ".filter";      // [p, q, c, k], with any pieces before c
  Name columns = convolution + ".columns";    // [t, p, q, c], transformed along p alone
  Name tiles = convolution + ".tiles";        // [t, p, q, c]
  Name products = convolution + ".products";  // [t, p, q, k], a sum over c
  Name rows = convolution + ".rows";          // [t, p, q, k], transformed back along p
};

/// How the windows along one axis are gathered into tiles. With a dilation, a tile's outputs lie
/// that far apart, and neighbouring tiles interleave.
struct Tiling {
  Dim outputs = 1;
  int64_t window = 1;
  int64_t dilation = 1;
  int64_t tile = 1;

  /// The taps that are transformed together.
  int64_t piece() const { return window <= 3 ? window : tile; }
  int64_t pieces() const { return ((window - 1) / piece()) + 1; }
  /// The side of a transformed tile.
  int64_t points() const { return tile + piece() - 1; }
  /// How many tiles further on the last piece reads.
  int64_t overlap() const { return (pieces() - 1) * dilation; }
  Dim tiles() const { return (ceildiv(outputs, tile * dilation) * dilation) + overlap(); }
  /// The number of pixels that the outputs read.
  Dim pixels() const { return outputs + (min(outputs, 1) * ((window - 1) * dilation)); }

  Dim position(const Dim& t, const Dim& i) const {
    return (((floordiv(t, dilation) * tile) + i) * dilation) + mod(t, dilation);
  }
  /// These two undo `position`.
  Dim tile_of(const Dim& x) const {
    return (floordiv(x, tile * dilation) * dilation) + mod(x, dilation);
  }
  Dim place_of(const Dim& x) const { return mod(floordiv(x, dilation), tile); }
};

struct Tilings {
  Tiling down;
  Tiling across;

  bool is_signal() const { return down.window == 1; }
};

/// Gives nothing unless the stage is a float32 convolution with strides of 1 that suits such tiles:
/// a sum over [3, 3, channels] into [batch, height, width, filters] with no dilation, or a sum over
/// [taps, channels] into [batch, length, filters], for which a tile must be 4.
std::optional<Tilings> winograd_tilings(const kernel::Stage& stage, int64_t tile);

/// The type of the transformed image and filter. Tiles of 2 amplify rounding errors so little that
/// bfloat16 operands can stay bfloat16. Anything else is multiplied in float32.
DataType winograd_factor_type(const kernel::Stage& stage, int64_t tile);

/// Whether the convolution's filter can be transformed at compile time.
bool has_constant_factor(const Plan& plan, const kernel::Stage& stage);

/// What replaces a stage.
struct WinogradStages {
  /// Each comes after those that it reads.
  std::vector<kernel::Stage> producers;
  kernel::Stage result;
  autoschedule::ScheduleConfig fallback_schedule;
};

bool uses_winograd(const autoschedule::ScheduleConfig& config);

}  // namespace minitvm::schedule
