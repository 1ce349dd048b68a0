// Matrix products and convolutions. A block keeps a tile of the result in its threads' registers.
// For each slab of the reduction, the threads fetch both factors into shared memory together, and
// then each multiplies its own rows by its own columns.

#include <algorithm>
#include <bit>

#include "backend/schedule/device/rules.h"
#include "backend/schedule/device/tensor_cores.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kLeastSide = 8;
/// Elements that a thread reads from shared memory at once.
constexpr int64_t kRun = 4;

using schedule::typical;
int64_t typical_points(const Axes& axes) { return typical(product(extents_of(axes))); }

/// The longest run of spatial axes on which nothing depends that depends on the last.
Axes row_axes(const Stage& stage) {
  const Symbol column = long_axes(stage, AxisKind::Spatial).back().symbol;
  const std::vector<Access> loads = loads_of(stage);
  Axes best;
  Axes run;
  for (const Axis& axis : axes_of_kind(stage.axes, AxisKind::Spatial)) {
    const bool is_wide =
        axis.symbol == column || std::ranges::any_of(loads, [&](const Access& at) {
          return mentions(at.position(), column) && mentions(at.position(), axis.symbol);
        });
    run = is_wide ? Axes{} : joined(run, {axis});
    if (typical_points(run) > typical_points(best)) best = run;
  }
  return best;
}

/// How a block covers the rows, or the columns. A thread has a few groups of neighbouring points,
/// and within a group the threads' runs lie side by side, so that they read different banks.
struct Side {
  Name axis;
  int64_t threads = 1;
  int64_t groups = 1;
  int64_t run = 1;

  int64_t width() const { return threads * groups * run; }
  Name block() const { return outer(axis); }
  Name group() const { return outer(inner(axis)); }
  Name thread() const { return outer(inner(inner(axis))); }
  Name point() const { return inner(inner(inner(axis))); }
};

class BlockProduct {
 public:
  BlockProduct(Draft& draft, const Name& root, const Name& sum)
      : draft_(draft), root_(root), sum_(sum), stage_(draft.stage(sum)) {}

  bool run() {
    fuse_depth();
    if (try_cut()) return false;
    draft_.scheduled.insert(sum_);
    fuse_all(draft_, root_, names_of(rows_));
    fuse_all(draft_, sum_, names_of(rows_));
    choose_tiles();
    const Names batch = batch_axes();
    const Names blocks = joined(batch, {down_.block(), across_.block()});
    const Names tile{down_.group(), down_.point(), across_.group(), across_.point()};

    draft_.plan.apply(Reorder{root_, joined(joined(blocks, split_among_threads(root_)), tile)});
    draft_.annotate(root_, batch, LoopMode::Parallel);
    draft_.plan.apply(Bind{root_, down_.block(), "block.y"});
    draft_.plan.apply(Bind{root_, across_.block(), "block.x"});
    annotate_tile(root_, tile);

    const Axes depth = reduced();
    const Name k = depth.back().name();
    const int64_t slab = choose_slab(depth.back().extent());
    const Names packs = pack_factors();
    draft_.plan.apply(ComputeAt{sum_, root_, across_.block()});
    draft_.plan.apply(Split{sum_, k, slab});
    const Names slabs = joined(names_of(part(depth, 0, depth.size() - 1)), {outer(k)});
    const Names around = joined(joined(blocks, slabs), split_among_threads(sum_));
    if (uses_tensor_cores_) {
      multiply_tiles(around, inner(k));
    } else {
      multiply_points(around, inner(k), tile, std::gcd(slab, divisor_of(depth.back().extent())));
    }
    for (const Name& pack : packs) fetch(pack, k, slab);
    return true;
  }

 private:
  Axes reduced() const { return axes_of_kind(stage_.axes, AxisKind::Reduce); }
  const Device& device() const { return draft_.machine.device.value(); }

  static int64_t divisor_of(const Dim& extent) { return extent.as_constant().value_or(1); }

  Names batch_axes() const {
    Names batch = names_of(axes_of_kind(stage_.axes, AxisKind::Spatial));
    std::erase_if(batch,
                  [&](const Name& name) { return name == down_.axis || name == across_.axis; });
    return batch;
  }

  int64_t blocks_for(int64_t rows, int64_t columns) const {
    const int64_t all = typical_points(axes_of_kind(stage_.axes, AxisKind::Spatial));
    const int64_t batch =
        std::max<int64_t>(all / typical_points(rows_) / typical(column_.extent()), 1);
    return batch * ceil_div(typical_points(rows_), rows) *
           ceil_div(typical(column_.extent()), columns);
  }

  /// A long last axis, such as a convolution's channels, is cut into slabs by itself, which keeps
  /// divisions out of the loop.
  void fuse_depth() {
    Names depth = names_of(reduced());
    const int64_t last = divisor_of(reduced().back().extent());
    if (last % 16 == 0 || last > 64) depth.pop_back();
    if (!depth.empty()) fuse_all(draft_, sum_, depth);
  }

  /// A small result has too few blocks, unless each takes a part of the reduction.
  bool try_cut() {
    constexpr int64_t kLeastDepth = 256;
    constexpr int64_t kMostParts = 64;
    return try_cut_evenly(
        draft_, sum_, std::clamp<int64_t>(typical_points(reduced()) / kLeastDepth, 1, kMostParts),
        std::max<int64_t>(2 * kEnoughBlocks / blocks_for(64, 64), 1));
  }

  /// The largest block of which there are enough, and which is not half empty.
  std::pair<int64_t, int64_t> usual_block() const {
    const auto fitting = [](int64_t extent) {
      return std::clamp<int64_t>(std::bit_ceil<uint64_t>(extent), kLeastSide, 128);
    };
    int64_t rows = fitting(typical_points(rows_));
    int64_t columns = fitting(typical(column_.extent()));
    while (blocks_for(rows, columns) < kEnoughBlocks && rows * columns > 32 * 32) {
      (rows >= columns ? rows : columns) /= 2;
    }
    return {rows, columns};
  }

  void choose_tiles() {
    const auto [rows, columns] = usual_block();
    uses_tensor_cores_ = device().has_tensor_cores() && suits_tensor_cores(stage_) &&
                         draft_.flag(sum_, "tensor cores", rows >= kMma.rows);
    down_ = choose_side("rows", rows_[0].name(), rows, kMma.threads_down, kWarp);
    across_ = choose_side("columns", column_.name(), columns, kMma.threads_across,
                          device().max_threads / down_.threads);
  }

  /// `in_warp` is the side's share of a warp that uses tensor cores.
  Side choose_side(const Name& what, const Name& axis, int64_t usual_width, int64_t in_warp,
                   int64_t most_threads) {
    const int64_t least_threads = uses_tensor_cores_ ? in_warp : 1;
    // Tensor cores take one point of each of two groups.
    const int64_t least_groups = uses_tensor_cores_ ? 2 : 1;
    const int64_t by_speed = uses_tensor_cores_ ? usual_width / 8 : usual_width / 16;
    const int64_t usual = std::min(std::clamp<int64_t>(by_speed, usual_width < 32 ? 1 : kRun, 8),
                                   usual_width / least_threads);
    const int64_t own =
        std::max(draft_.number(sum_, "own " + what, std::max(usual, least_groups), {1, 2, 4, 8}),
                 least_groups);
    const int64_t threads = draft_.number(
        sum_, "threads for " + what, usual_width / std::max(usual, least_groups), {4, 8, 16, 32});
    const int64_t groups = std::max(ceil_div(own, kRun), least_groups);
    Side side{axis, std::clamp(threads, least_threads, most_threads), groups, own / groups};
    // A split by more than its loop's extent is cut short, which would change a warp's shape.
    const int64_t extent = stage_.axes[draft_.plan[sum_].axis_position(axis)].extent().range().high;
    while (side.width() / 2 >= extent && side.threads > least_threads) side.threads /= 2;
    while (side.width() / 2 >= extent && side.run > 1) side.run /= 2;
    return side;
  }

  /// By default as deep as half of the shared memory holds, so that two blocks can take turns.
  int64_t choose_slab(const Dim& extent) {
    int64_t bytes = 0;
    for (const Access& load : loads_of(stage_)) {
      bytes += (side_of(load).width() + (2 * kRun)) * size_of(load.buffer->dtype);
    }
    const auto fitting = [&](int64_t slab, int64_t room) {
      while (slab > 1 && slab * bytes > room) slab /= 2;
      return slab;
    };
    const int64_t usual = uses_tensor_cores_ && mod(extent, 32) == 0 ? 32 : 16;
    return fitting(
        draft_.number(sum_, "slab", fitting(usual, device().shared_bytes / 2), {8, 16, 32, 64}),
        device().shared_bytes);
  }

  const Side& side_of(const Access& load) const {
    return mentions(load.position(), column_.symbol) ? across_ : down_;
  }

  Names pack_factors() {
    return map_each(sequence(0, loads_of(stage_).size()), [&](int64_t load) {
      const Access source = loads_of(stage_)[load];
      const Side& side = side_of(source);
      draft_.plan.apply(Pack{sum_, load, side.axis, side.width()});
      // Padding costs a test, which is less than a pass over memory.
      const Name& name = source.buffer->name;
      if (contains(draft_.private_producers(packed(sum_, load)), name) &&
          flops_of(draft_.stage(name)) == 0 && !draft_.stage(name).combiner) {
        draft_.plan.apply(ComputeInline{name});
      }
      return packed(sum_, load);
    });
  }

  /// Gives the thread loops.
  Names split_among_threads(const Name& stage) {
    for (const Side& side : {down_, across_}) {
      draft_.plan.apply(Split{stage, side.axis, side.width()});
      draft_.plan.apply(Split{stage, inner(side.axis), side.threads * side.run});
      draft_.plan.apply(Split{stage, inner(inner(side.axis)), side.run});
    }
    Names threads{down_.thread(), across_.thread()};
    if (uses_tensor_cores_) {
      draft_.plan.apply(Split{stage, across_.thread(), kMma.threads_across});
      threads = {outer(across_.thread()), down_.thread(), inner(across_.thread())};
      draft_.plan.apply(Bind{stage, threads[0], "thread.z"});
    }
    draft_.plan.apply(Bind{stage, down_.thread(), "thread.y"});
    draft_.plan.apply(Bind{stage, threads.back(), "thread.x"});
    return threads;
  }

  void annotate_tile(const Name& stage, const Names& tile) {
    draft_.annotate(stage, part(tile, 0, tile.size() - 1), LoopMode::Unrolled);
    draft_.annotate(stage, {tile.back()}, LoopMode::Vector);
  }

  void multiply_points(const Names& around, const Name& k, const Names& tile, int64_t divisor) {
    Ints options{1, 2, 4, 8, 16};
    std::erase_if(options, [&](int64_t factor) { return divisor % factor != 0; });
    draft_.plan.apply(
        Split{sum_, k, draft_.number(sum_, "unroll", std::min<int64_t>(divisor, 4), options)});
    draft_.plan.apply(Reorder{sum_, joined(joined(around, {outer(k), inner(k)}), tile)});
    annotate_tile(sum_, joined({inner(k)}, tile));
  }

  void multiply_tiles(const Names& around, const Name& k) {
    draft_.plan.apply(Split{sum_, k, kMma.depth});
    const Names tiles{down_.point(), across_.point()};
    const Names own{down_.group(), across_.group()};
    draft_.plan.apply(
        Reorder{sum_, joined(joined(around, {outer(k)}), joined(joined(tiles, {inner(k)}), own))});
    draft_.annotate(sum_, joined(tiles, own), LoopMode::Unrolled);
    draft_.plan.apply(Tensorize{sum_, inner(k), Name(kMma.name)});
  }

  void fetch(const Name& pack, const Name& k, int64_t slab) {
    const Stage& copy = draft_.stage(pack);
    const Axis& lane = copy.axes.back();
    const Axis& step = copy.axes.rbegin()[1];
    const bool has_steps = step.name() == k;
    const bool lies_along_steps =
        has_steps && std::ranges::none_of(loads_of(copy), [&](const Access& source) {
          return stride_of(source.position(), lane.symbol) == Dim(1);
        });
    fetch_together(draft_, {.place = {pack, sum_, outer(k)},
                            .slow = (lies_along_steps ? lane : step).name(),
                            .fast = (lies_along_steps ? step : lane).name(),
                            .elements = lane.extent().constant_term() * (has_steps ? slab : 1),
                            .threads = down_.threads * across_.threads});
  }

  Draft& draft_;
  const Name& root_;
  const Name& sum_;
  const Stage& stage_;
  Axes rows_ = row_axes(stage_);
  Axis column_ = long_axes(stage_, AxisKind::Spatial).back();
  Side down_;
  Side across_;
  bool uses_tensor_cores_ = false;
};

}  // namespace

bool is_tiled_product(const Stage& stage) {
  constexpr size_t kMostLoads = 4;
  const std::vector<Access> loads = loads_of(stage);
  const Axes spatial = long_axes(stage, AxisKind::Spatial);
  if (!stage.is_reduction() || !factors_of(stage) || is_conditional(stage.value) ||
      spatial.empty() || long_axes(stage, AxisKind::Reduce).empty() || loads.size() > kMostLoads) {
    return false;
  }
  const auto is_repeated = [&](const Access& load) {
    return std::ranges::count_if(loads, [&](const Access& other) {
             return other.buffer == load.buffer && other.index == load.index;
           }) > 1;
  };
  const auto is_wide = [&](const Access& load) {
    return mentions(load.position(), spatial.back().symbol);
  };
  return typical_points(row_axes(stage)) >= kLeastSide &&
         typical(spatial.back().extent()) >= kLeastSide && std::ranges::any_of(loads, is_wide) &&
         std::ranges::none_of(loads, is_repeated);
}

bool try_schedule_block_product(Draft& draft, const Name& root, const Name& sum) {
  return BlockProduct(draft, root, sum).run();
}

}  // namespace minitvm::schedule
