#pragma once

// The gradient of a 3x3 filter sums, over every pixel, the image around it times the cotangent
// there. Winograd's method for it is the transpose of that for the convolution. Tiles of the image
// and of the cotangent are transformed, multiplied point by point with a sum over the tiles, and
// transformed back into the nine taps.
//
// The tiles come in blocks, and both kinds of channel in panels, so that all the work for one block
// and one pair of panels fits a core's cache. Where there are few pairs of panels, the blocks are
// also divided into parts, whose sums are added at the end.
//
// As in winograd_fallback.h, the transforms multiply pixels that by definition never meet. If those
// products far outweigh the true ones of some tap, or are not finite, the whole gradient is
// computed by the direct method.

#include "backend/schedule/transforms/winograd.h"

namespace minitvm::schedule {

/// The names of the stages that replace a filter's gradient. `t` counts the tiles of a block, and
/// `c` and `k` the input and output channels of the panels `cs` and `ks`.
struct WinogradGradientNames {
  Name gradient;
  Name columns = gradient + ".columns";        // [block, cs, t, p, q, c], along p alone
  Name tiles = gradient + ".tiles";            // [block, cs, t, p, q, c]
  Name slopes = gradient + ".slopes";          // [block, ks, t, p, q, k], along p alone
  Name cotangents = gradient + ".cotangents";  // [block, ks, t, p, q, k]
  Name products = gradient + ".products";      // [block, cs, ks, c, p, q, k], a sum over t
  Name rows = gradient + ".rows";              // [block, cs, ks, c, p, q, k], back along p
  Name parts = gradient + ".parts";            // [part, cs, ks, c, p, q, k], a sum over blocks
  Name direct = gradient + ".direct";          // [p, q, c, k]
};

/// Whether the stage is a float32 sum over [batch, height, width] into [3, 3, channels, filters],
/// with the strides and dilations of 1 that the method needs.
bool is_filter_gradient(const kernel::Stage& stage);

WinogradStages filter_gradient_stages(const kernel::Stage& stage, int64_t tile);

}  // namespace minitvm::schedule
