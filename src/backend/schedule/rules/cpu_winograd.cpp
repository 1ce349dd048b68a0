// The rule that chooses and schedules Winograd's method, whose stages transforms/winograd.h
// describes. It has three phases: transforming the image, a batch of matrix products, and
// transforming the result back. The products are left to the rule for those.
//
// The first and last phases work on one tile and one vector of channels at a time, unrolled, so
// that the half-transformed tile stays in registers or on the stack. Usually each phase is a launch
// of its own. In one pass, a task instead does all three for a few tiles, whose values then stay in
// its cache while the filter streams past.

#include <cmath>

#include "backend/schedule/rules/cpu.h"
#include "backend/schedule/rules/cpu_tiles.h"
#include "backend/schedule/transforms/winograd.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// With fewer input channels than this, the transforms cost more than they save.
constexpr int64_t kLeastChannels = 8;

/// Estimates a convolution's cycles, where a tile of 0 is the direct method. The filter is taken to
/// come from main memory, as it does in all but the smallest models.
double cycles_with(int64_t tile, const Stage& stage, int64_t lanes, const Machine& machine,
                   bool has_constant_filter) {
  // Transforming a vector of a tile, with its loads and stores, takes about this long for each byte
  // of an element.
  constexpr double kTransformCycles = 2;
  const auto [down, across] = winograd_tilings(stage, tile == 0 ? 4 : tile).value();
  const auto tiles_in = [&](const Tiling& axis) {
    return ceil_div(typical(axis.outputs), tile == 0 ? 1 : axis.tile);
  };
  // An unknown batch may well be 1, where the larger filter hurts most. That is rare in training,
  // where the filter is not constant.
  constexpr int64_t kTrainingBatch = 8;
  const int64_t batch =
      stage.axes[0].extent().as_constant().value_or(has_constant_filter ? 1 : kTrainingBatch);
  const int64_t tiles = batch * tiles_in(down) * tiles_in(across);
  const int64_t points = down.points() * across.points();
  const int64_t terms = tile == 0 ? down.window * across.window : points * across.pieces();
  const int64_t vectors = ceil_div(typical(spatial_axes(stage).back().extent()), lanes);
  const int64_t channels = typical(stage.axes.back().extent());

  const RegisterTile registers = fastest_tile({tiles}, vectors, {1, 2, 3, 4}, machine);
  // The direct method multiplies whatever tiles of 2 can.
  const DataType type = winograd_factor_type(stage, std::max<int64_t>(tile, 2));
  const auto steps =
      static_cast<double>(terms * channels) / speedup_for({type, type}, machine) *
      static_cast<double>(ceil_div(tiles, registers.rows) * ceil_div(vectors, registers.vectors));
  const auto filter_bytes = static_cast<double>(terms * channels * vectors * lanes * size_of(type));
  const double multiplying = Core::overlapped(steps * Core::cycles(registers.step()),
                                              Core::fetch_cycles(filter_bytes, Level::Memory));
  const double transformed = static_cast<double>(tiles * points * size_of(type)) *
                             static_cast<double>(vectors + ceil_div(channels, lanes));
  if (tile == 0) return multiplying;
  // A filter that is transformed in each run has to be written to memory first.
  return multiplying + (kTransformCycles * transformed) +
         (has_constant_filter ? 0 : Core::fetch_cycles(filter_bytes, Level::Memory));
}

/// Gives the tile sizes that suit the stage, and 0 for the direct method.
Ints tile_options(const Stage& stage) {
  Ints options{0, 2, 4};
  std::erase_if(options, [&](int64_t tile) { return tile != 0 && !winograd_tilings(stage, tile); });
  return options;
}

/// Only a clear gain is worth the extra rounding error.
int64_t usual_tile(const ScheduleBuilder& builder, const Name& sum) {
  constexpr int64_t kManyChannels = 32;
  const Stage& stage = builder.stage(sum);
  const auto is_constant = [&](const Access& access) {
    return builder.plan().is_constant(access.buffer);
  };
  if (std::min(estimate(spatial_axes(stage).back().extent()),
               estimate(stage.axes.back().extent())) < kManyChannels ||
      std::ranges::count_if(loads_of(stage), is_constant) > 1) {
    return 0;
  }
  // Beside the rounding of bfloat16 operands, that error hardly shows.
  const double margin = winograd_factor_type(stage, 2) == DataType::Float32 ? 0.75 : 0.9;
  return std::ranges::min(tile_options(stage), {}, [&](int64_t tile) {
    return cycles_with(tile, stage, builder.lanes(sum), builder.machine,
                       has_constant_factor(builder.plan(), stage)) *
           (tile == 0 ? margin : 1);
  });
}

/// One pass pays if the filter fits a core's cache, while half of the transformed image would not.
bool suits_one_pass(const ScheduleBuilder& builder, const WinogradNames& names) {
  const auto bytes = [&](const Name& stage) {
    return static_cast<double>(typical(bytes_of(builder.stage(stage).target.buffer)));
  };
  const Core core(builder.machine);
  return core.level_holding(bytes(names.filter)) <= Level::L2 &&
         core.level_holding(bytes(names.tiles) / 2) > Level::L2;
}

/// Computes a half-transformed tile, for one vector of channels.
void schedule_half(ScheduleBuilder& builder, const Name& stage, const LoopRef& place,
                   const Name& channels) {
  builder.unroll(stage, {"p", "q"});
  builder.vectorize(stage, channels);
  builder.compute_at(stage, place);
}

void schedule_image(ScheduleBuilder& builder, const WinogradNames& names) {
  const Buffer image = loads_of(builder.stage(names.columns)).at(0).buffer;
  if (image->role == Role::Local) {
    // Inlining a padded image costs only a test where it is read, if its channels are contiguous.
    // Any other would be gathered lane by lane, several times over, and is better copied first.
    const Stage& padded = builder.stage(image->name);
    if (!padded.combiner && loads_vectorize_along(padded, padded.axes.back())) {
      builder.apply(image->name, Param::compute_inline());
    }
  }
  const Name& stage = names.tiles;
  builder.split(stage, "c", builder.lanes(stage));
  builder.reorder(stage, {outer("c"), "p", "q", inner("c")});
  builder.parallel(stage, {"t"});
  builder.unroll(stage, {"p", "q"});
  builder.vectorize(stage, inner("c"));
  schedule_half(builder, names.columns, {stage, outer("c")}, "c");
}

/// A task transforms one panel of a filter that is not constant, for a few input channels.
void schedule_filter(ScheduleBuilder& builder, const WinogradNames& names) {
  constexpr int64_t kChannels = 32;
  const Name& stage = names.filter;
  const Names axes = names_of(builder.stage(stage).axes);
  const Names outside = joined(part(axes, 2, axes.size() - 2), {outer("c")});
  builder.split(stage, "c", kChannels);
  builder.split(stage, "k", builder.lanes(stage));
  builder.reorder(stage, joined(outside, {inner("c"), outer("k"), "p", "q", inner("k")}));
  builder.parallel(stage, outside);
  builder.unroll(stage, {"p", "q"});
  builder.vectorize(stage, inner("k"));
  schedule_half(builder, names.taps, {stage, outer("k")}, "k");
  builder.scheduled.insert(stage);
}

/// Schedules the last phase and the epilogue, and gives the loop over tasks.
Name schedule_result(ScheduleBuilder& builder, const Name& root, const WinogradNames& names,
                     int64_t tile, int64_t tiles_per_task) {
  const Names axes = names_of(builder.stage(root).axes);
  const auto [t, y, x, k] = std::tuple(axes[0], axes[1], axes[2], axes[3]);
  builder.split(root, y, tile);
  builder.split(root, x, tile);
  builder.split(root, k, builder.lanes(names.rows));
  builder.reorder(root, {outer(y), outer(x), outer(k), inner(y), inner(x), inner(k)});
  builder.fuse(root, {t, outer(y), outer(x)});
  builder.split(root, t, tiles_per_task);
  builder.parallel(root, {outer(t)});
  builder.unroll(root, {inner(y), inner(x)});
  builder.vectorize(root, inner(k));
  schedule_half(builder, names.rows, {root, outer(k)}, "k");
  return outer(t);
}

/// This is `schedule_result` for a signal, whose tiles interleave if its window is dilated.
Name schedule_signal(ScheduleBuilder& builder, const Name& root, const WinogradNames& names,
                     const Tiling& tiling, int64_t tiles_per_task) {
  const Names axes = names_of(builder.stage(root).axes);
  const auto [n, x, k] = std::tuple(axes[0], axes[1], axes[2]);
  builder.split(root, x, tiling.tile * tiling.dilation);
  builder.split(root, inner(x), tiling.dilation);
  builder.split(root, outer(x), ceil_div(tiles_per_task, tiling.dilation));
  builder.split(root, k, builder.lanes(names.rows));
  builder.reorder(root, {inner(inner(x)), outer(k), outer(inner(x)), inner(k)});
  builder.parallel(root, {n, outer(outer(x))});
  builder.unroll(root, {outer(inner(x))});
  builder.vectorize(root, inner(k));
  schedule_half(builder, names.rows, {root, outer(k)}, "k");
  return outer(outer(x));
}

}  // namespace

bool try_schedule_winograd(ScheduleBuilder& builder, const Name& root, const Name& sum) {
  if (try_schedule_winograd_gradient(builder, root, sum)) return true;
  const Stage& stage = builder.stage(sum);
  if (builder.is_nested(root) || !winograd_tilings(stage, 4) ||
      estimate(stage.axes.back().extent()) < kLeastChannels) {
    return false;
  }
  const int64_t tile =
      builder.choose_among(sum, "algorithm", usual_tile(builder, sum), tile_options(stage));
  if (tile == 0) return false;

  const Tilings tilings = winograd_tilings(stage, tile).value();
  const WinogradNames names{sum};
  // The other rules schedule only two of the new stages, the filter and the products.
  const auto known = map_each(builder.plan().stages, std::mem_fn(&StagePlan::name));
  const bool has_constant_filter = has_constant_factor(builder.plan(), stage);
  builder.apply(sum, Param::winograd(tile));
  for (const StagePlan& plan : builder.plan().stages) {
    const Name& name = plan.name();
    if (!contains(known, name) && name != names.filter && name != names.products) {
      builder.scheduled.insert(name);
    }
  }
  // A signal's tile has few points, so a task can hold enough tiles to pay for any filter's stream.
  const bool is_one_pass = builder.choose_flag(
      names.products, "one pass", tilings.is_signal() || suits_one_pass(builder, names));
  const int64_t tiles =
      is_one_pass ? builder.choose_number(names.products, "tiles", tilings.is_signal() ? 30 : 12,
                                          {6, 8, 18, 24, 30, 36, 48})
                  : 1;
  if (root != sum) builder.apply(sum, Param::compute_inline());
  const Name task = tilings.is_signal()
                        ? schedule_signal(builder, root, names, tilings.across, tiles)
                        : schedule_result(builder, root, names, tile, tiles);
  if (is_one_pass) {
    builder.compute_at(names.products, {root, task});
    builder.compute_at(names.tiles, {root, task});
  }
  schedule_image(builder, names);
  if (!has_constant_filter) schedule_filter(builder, names);
  return true;
}

}  // namespace minitvm::schedule
