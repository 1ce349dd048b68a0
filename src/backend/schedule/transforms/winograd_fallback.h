#pragma once

// Winograd's transforms mix all the pixels of a tile, and rely on most of them cancelling again. A
// NaN or an infinity does not cancel, and a huge pixel leaves its rounding error behind, in outputs
// that by definition never read it. So each tile is tested first. It is even if no output's window
// is far weaker than the tile as a whole, and any other tile is computed by the direct method.
//
//   STAGE.energy    [n, y, x]      a pixel's sum of squares over its channels
//   STAGE.window    [n, y, x]      the energy that one output reads
//   STAGE.all       [t]            the sum of a tile's windows
//   STAGE.weakest   [t]            the least of them
//   STAGE.even      [t]
//   STAGE.direct    [t, p, q, k]   the convolution itself, skipped where the tile is even

#include <functional>

#include "backend/schedule/transforms/table.h"
#include "backend/schedule/transforms/winograd.h"

namespace minitvm::schedule {

/// A tile is even if its windows have, on average, at most this many times the energy of the
/// weakest. That costs the weakest output five bits at most, and ordinary images stay far below it.
inline constexpr double kMostContrast = 1024;

/// Axes with these names, of which the last `reduced` are reduction axes.
kernel::Axes named_axes(const Names& names, const Dims& extents, size_t reduced = 0);

/// A convolution whose result is cut into tiles.
struct TiledConvolution {
  Name name;
  Dim batch;
  Tilings tilings;
  Dim filters;
  Dim channels;
  /// Gives the pixel at [n, y, x, c], with any padding included.
  std::function<kernel::Expr(const Dims&)> pixel;
  /// Gives the weight at [down, across, c, k].
  std::function<kernel::Expr(const Dims&)> weight;

  /// How many tiles there are along the batch, the height and the width.
  Dims grid() const { return {batch, tilings.down.tiles(), tilings.across.tiles()}; }
};

class WinogradFallback {
 public:
  explicit WinogradFallback(const TiledConvolution& convolution);

  /// Producers come first.
  const std::vector<kernel::Stage>& stages() const { return stages_; }
  /// These stages come with their schedule, since the best one is much the same everywhere.
  autoschedule::ScheduleConfig schedule() const;

  /// The result at [t, p, q, k], which is `transformed` if the tile is even.
  kernel::Expr result(const Dims& index, const kernel::Expr& transformed) const;

 private:
  kernel::Buffer add(const Name& name, const kernel::Axes& axes, const kernel::Expr& value,
                     std::optional<ScalarOp> combiner = {});
  kernel::DataIndex if_uneven(const Dim& tile) const;

  Name name_;
  std::vector<kernel::Stage> stages_;
  kernel::Buffer even_;
  kernel::Buffer direct_;
};

}  // namespace minitvm::schedule
