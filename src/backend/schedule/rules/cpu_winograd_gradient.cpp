// The rule that chooses and schedules Winograd's method for the gradient of a filter, whose stages
// transforms/winograd_gradient.h describes. Nothing as large as an image is stored:
//
//   parallel for each part of the blocks, and each pair of panels:
//     for each block of tiles:
//       transform the block's image and cotangent, for just those panels
//       for each few input channels: multiply at every point, transform back, and add to the taps
//
// A panel is so transformed again for each panel of the other kind, which costs less than a pass
// over memory would.

#include "backend/schedule/rules/cpu.h"
#include "backend/schedule/transforms/winograd_gradient.h"
#include "backend/schedule/transforms/winograd_matrices.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// Estimates the time in multiply-adds, where a tile of 0 is the direct method.
double gradient_cost(const Stage& stage, int64_t tile, const Machine& machine) {
  // Transforming one point of a tile takes about as long as this many multiply-adds.
  constexpr double kTransform = 10;
  const Dims extents = extents_of(stage.axes);
  if (tile == 0) {
    const DataType type = winograd_factor_type(stage, 2);
    return static_cast<double>(typical_points(stage.axes)) / speedup_for({type, type}, machine);
  }
  const int64_t c = winograd_panel(extents[2]);
  const int64_t k = winograd_panel(extents[3]);
  const Dim pairs = ceildiv(extents[2], c) * ceildiv(extents[3], k);
  const int64_t tiles = typical(extents[4] * ceildiv(extents[5], tile) * ceildiv(extents[6], tile));
  const auto for_point = static_cast<double>(tiles * c * k) +
                         (kTransform * static_cast<double>((tiles * (c + k)) + (c * k)));
  return for_point * static_cast<double>(typical(pairs) * (tile + 2) * (tile + 2));
}

/// Only a clear gain is worth the extra rounding error.
int64_t usual_gradient_tile(const Stage& stage, const Machine& machine) {
  constexpr double kMargin = 0.75;
  return gradient_cost(stage, 4, machine) < kMargin * gradient_cost(stage, 0, machine) ? 4 : 0;
}

/// Transforms a tile along both axes, for one vector of channels at a time.
void schedule_both_halves(ScheduleBuilder& builder, const Name& whole, const Name& half,
                          const Name& channels, const Names& outside) {
  builder.split(whole, channels, builder.lanes(half));
  builder.reorder(whole, joined(outside, {outer(channels), "p", "q", inner(channels)}));
  for (const Name& stage : {whole, half}) {
    builder.unroll(stage, {"p", "q"});
    builder.vectorize(stage, stage == whole ? inner(channels) : channels);
    builder.scheduled.insert(stage);
  }
  builder.compute_at(half, {whole, outer(channels)});
}

}  // namespace

bool try_schedule_winograd_gradient(ScheduleBuilder& builder, const Name& root, const Name& sum) {
  const Stage& stage = builder.stage(sum);
  if (builder.is_nested(root) || !is_filter_gradient(stage)) return false;
  // A constant cotangent would be transformed whole when compiling, and not a block at a time. Its
  // loads are those that do not move with the filter's taps.
  const auto is_varying_cotangent = [&](const Access& load) {
    return !depends_on(load, stage.axes[0]) && !builder.plan().is_constant(load.buffer);
  };
  if (std::ranges::none_of(loads_of(stage), is_varying_cotangent)) return false;
  const int64_t tile = builder.choose_among(sum, "algorithm",
                                            usual_gradient_tile(stage, builder.machine), {0, 2, 4});
  if (tile == 0) return false;

  const WinogradGradientNames names{sum};
  builder.apply(sum, Param::winograd(tile));
  builder.scheduled.insert({names.direct, sum + ".image.tile", sum + ".cotangent.tile"});
  const Name& parts = names.parts;
  builder.split(parts, "c", builder.choose_number(parts, "channels", 16, {8, 32, 64}));
  schedule_both_halves(builder, parts, names.rows, "k",
                       {"part", "cs", "ks", "block", outer("c"), inner("c")});
  builder.parallel(parts, {"part", "cs", "ks"});
  builder.compute_at(names.products, {parts, outer("c")});
  for (const Name& tiles : {names.tiles, names.cotangents})
    builder.compute_at(tiles, {parts, "block"});
  schedule_both_halves(builder, names.tiles, names.columns, "c", {"t"});
  schedule_both_halves(builder, names.cotangents, names.slopes, "k", {"t"});

  if (root != sum) builder.apply(sum, Param::compute_inline());
  schedule_on_cpu(builder, root, false);
  return true;
}

}  // namespace minitvm::schedule
