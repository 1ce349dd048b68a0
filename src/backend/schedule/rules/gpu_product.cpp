// The GPU's rule for matrix products and convolutions, C[m, n] += A[m, k] * B[k, n]. A block keeps
// a tile of C, up to 128 square, in its threads' registers:
//
//   for each K block:
//     all the threads copy that part of A and of B into shared memory
//     each thread multiplies its own rows by its own columns, or each warp uses tensor cores
//   each thread runs the epilogue on its registers
//
// A product that is computed inside attention has no blocks of its own, and its tile is the part
// that attention needs.

#include <algorithm>
#include <bit>

#include "backend/schedule/contraction.h"
#include "backend/schedule/device/threads.h"
#include "backend/schedule/nests/assemble.h"
#include "backend/schedule/rules/gpu.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// A thread reads this many elements from shared memory at once.
constexpr int64_t kRun = 4;

/// How a block covers the rows, or the columns. A thread has a few groups of neighbouring points,
/// and within a group the threads' runs lie side by side, so that they read different banks.
struct BlockSide {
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

class GpuProduct {
 public:
  GpuProduct(ScheduleBuilder& builder, const Name& root, const Name& sum)
      : builder_(builder), root_(root), sum_(sum), stage_(builder.stage(sum)) {}

  bool run() {
    fuse_depth();
    const bool is_nested = builder_.is_nested(root_);
    if (!is_nested && try_split_depth()) return false;
    builder_.scheduled.insert(sum_);
    builder_.fuse(root_, names_of(rows_));
    builder_.fuse(sum_, names_of(rows_));
    choose_tiles();
    const Names batch = batch_axes();
    const Names blocks = joined(batch, {m_.block(), n_.block()});
    const Names tile{m_.group(), m_.point(), n_.group(), n_.point()};

    builder_.reorder(root_, joined(joined(blocks, split_among_threads(root_)), tile));
    builder_.parallel(root_, batch);
    if (!is_nested) {
      builder_.bind(root_, m_.block(), "block.y");
      builder_.bind(root_, n_.block(), "block.x");
    }
    annotate_tile(root_, tile);

    const Axes depth = reduced();
    const Name k = depth.back().name();
    const int64_t k_block = choose_k_block(depth.back().extent());
    const Names copies = pack_operands();
    builder_.compute_at(sum_, {root_, n_.block()});
    builder_.split(sum_, k, k_block);
    const Names k_blocks = joined(names_of(part(depth, 0, depth.size() - 1)), {outer(k)});
    const Names around = joined(joined(blocks, k_blocks), split_among_threads(sum_));
    if (mma_ != nullptr) {
      multiply_tiles(around, inner(k));
    } else {
      multiply_points(
          around, inner(k), tile,
          always(stage_.domain) ? std::gcd(k_block, divisor_of(depth.back().extent())) : 1);
    }
    for (const Name& pack : copies) fetch(pack, k, k_block);
    return true;
  }

 private:
  Axes reduced() const { return reduction_axes(stage_); }
  const Device& device() const { return builder_.machine.device.value(); }

  static int64_t divisor_of(const Dim& extent) { return extent.as_constant().value_or(1); }

  Names batch_axes() const {
    Names batch = names_of(spatial_axes(stage_));
    std::erase_if(batch, [&](const Name& name) { return name == m_.axis || name == n_.axis; });
    return batch;
  }

  int64_t blocks_for(int64_t rows, int64_t columns) const {
    const int64_t all = typical_points(spatial_axes(stage_));
    const int64_t batch =
        std::max<int64_t>(all / typical_points(rows_) / typical(column_.extent()), 1);
    return batch * ceil_div(typical_points(rows_), rows) *
           ceil_div(typical(column_.extent()), columns);
  }

  /// Fuses the reduction axes. A long last one, such as a convolution's channels, is left to be cut
  /// into K blocks by itself, which keeps divisions out of the loop. So is one that an operand
  /// lacks, since a K block would otherwise need a varying number of that operand's elements.
  void fuse_depth() {
    Names depth = names_of(reduced());
    const int64_t last = divisor_of(reduced().back().extent());
    const bool is_shared = std::ranges::all_of(
        loads_of(stage_), [&](const Access& load) { return depends_on(load, reduced().back()); });
    if (last % 16 == 0 || last > 64 || (!is_shared && reduced().back().extent() != 1))
      depth.pop_back();
    if (!depth.empty()) builder_.fuse(sum_, depth);
  }

  /// A small result has too few blocks, unless each takes a part of the reduction.
  bool try_split_depth() {
    constexpr int64_t kLeastDepth = 256;
    constexpr int64_t kMostParts = 64;
    return try_split_k(builder_, sum_,
                       std::clamp<int64_t>(typical_points(reduced()) / kLeastDepth, 1, kMostParts),
                       std::max<int64_t>(2 * kEnoughBlocks / blocks_for(64, 64), 1));
  }

  /// The largest tile that still gives enough blocks, and that is not half empty.
  std::pair<int64_t, int64_t> usual_block() const {
    const auto fitting = [](int64_t extent) {
      return std::clamp<int64_t>(std::bit_ceil<uint64_t>(extent), kLeastSide, 128);
    };
    if (builder_.is_nested(root_)) {
      const Dims extents = extents_at_a_time(builder_.plan(), root_, builder_.machine);
      const auto side = [&](const Axis& axis) {
        return fitting(typical(extents[builder_.plan()[root_].axis_position(axis.name())]));
      };
      return {side(rows_[0]), side(column_)};
    }
    int64_t rows = fitting(typical_points(rows_));
    int64_t columns = fitting(typical(column_.extent()));
    while (blocks_for(rows, columns) < kEnoughBlocks && rows * columns > 32 * 32) {
      (rows >= columns ? rows : columns) /= 2;
    }
    return {rows, columns};
  }

  void choose_tiles() {
    const auto [rows, columns] = usual_block();
    const auto usable = instructions_for(product_, builder_.machine);
    if (!usable.empty() &&
        builder_.choose_flag(sum_, "tensor cores", rows >= usable[0]->tile.rows)) {
      mma_ = usable[0];
    }
    const Instruction::Tile warp = mma_ != nullptr ? mma_->tile : Instruction::Tile();
    m_ = choose_side("rows", rows_[0].name(), rows, warp.threads_down, kWarp);
    n_ = choose_side("columns", column_.name(), columns, warp.threads_across,
                     device().max_threads / m_.threads);
  }

  /// `least_threads` is how many threads along this side run one instruction together.
  BlockSide choose_side(const Name& what, const Name& axis, int64_t usual_width,
                        int64_t least_threads, int64_t most_threads) {
    // Tensor cores take one point of each of two groups.
    const int64_t least_groups = mma_ != nullptr ? 2 : 1;
    const int64_t by_speed = mma_ != nullptr ? usual_width / 8 : usual_width / 16;
    const int64_t usual = std::min(std::clamp<int64_t>(by_speed, usual_width < 32 ? 1 : kRun, 8),
                                   usual_width / least_threads);
    const int64_t own = std::max(
        builder_.choose_number(sum_, "own " + what, std::max(usual, least_groups), {1, 2, 4, 8}),
        least_groups);
    const int64_t threads = builder_.choose_number(
        sum_, "threads for " + what, usual_width / std::max(usual, least_groups), {4, 8, 16, 32});
    const int64_t groups = std::max(ceil_div(own, kRun), least_groups);
    BlockSide side{axis, std::clamp(threads, least_threads, most_threads), groups, own / groups};
    // A split by more than its loop's extent is cut short, which would change a warp's shape.
    const int64_t extent =
        stage_.axes[builder_.plan()[sum_].axis_position(axis)].extent().range().high;
    while (side.width() / 2 >= extent && side.threads > least_threads) side.threads /= 2;
    while (side.width() / 2 >= extent && side.run > 1) side.run /= 2;
    return side;
  }

  /// A K block usually fills at most half of the shared memory, so that two blocks of threads can
  /// take turns on a multiprocessor.
  int64_t choose_k_block(const Dim& extent) {
    int64_t bytes = 0;
    for (const Access& load : loads_of(stage_)) {
      bytes += (side_of(load).width() + (2 * kRun)) * size_of(load.buffer->dtype);
    }
    const auto fitting = [&](int64_t k_block, int64_t room) {
      while (k_block > 1 && k_block * bytes > room) k_block /= 2;
      return k_block;
    };
    const int64_t usual = mma_ != nullptr && mod(extent, 32) == 0 ? 32 : 16;
    return fitting(builder_.choose_number(sum_, "slab", fitting(usual, device().shared_bytes / 2),
                                          {8, 16, 32, 64}),
                   device().shared_bytes);
  }

  const BlockSide& side_of(const Access& load) const { return depends_on(load, column_) ? n_ : m_; }

  Names pack_operands() {
    return map_each(sequence(0, loads_of(stage_).size()), [&](int64_t load) {
      const Access source = loads_of(stage_)[load];
      const BlockSide& side = side_of(source);
      builder_.apply(sum_, side.axis, Param::pack(load, side.width()));
      // Inlining the padding into the copy costs a test, which is less than a pass over memory.
      const Name& name = source.buffer->name;
      if (contains(builder_.private_producers(packed(sum_, load)), name) &&
          flops_of(builder_.stage(name)) == 0 && !builder_.stage(name).combiner) {
        builder_.apply(name, Param::compute_inline());
      }
      return packed(sum_, load);
    });
  }

  /// Splits both sides as BlockSide describes, binds the threads' loops, and gives those.
  Names split_among_threads(const Name& stage) {
    for (const BlockSide& side : {m_, n_}) {
      builder_.split(stage, side.axis, side.width());
      builder_.split(stage, inner(side.axis), side.threads * side.run);
      builder_.split(stage, inner(inner(side.axis)), side.run);
    }
    Names threads{m_.thread(), n_.thread()};
    if (mma_ != nullptr) {
      builder_.split(stage, n_.thread(), mma_->tile.threads_across);
      threads = {outer(n_.thread()), m_.thread(), inner(n_.thread())};
      builder_.bind(stage, threads[0], "thread.z");
    }
    builder_.bind(stage, m_.thread(), "thread.y");
    builder_.bind(stage, threads.back(), "thread.x");
    return threads;
  }

  void annotate_tile(const Name& stage, const Names& tile) {
    builder_.unroll(stage, part(tile, 0, tile.size() - 1));
    builder_.vectorize(stage, tile.back());
  }

  /// Each step of k adds an outer product to the tile of one thread.
  void multiply_points(const Names& around, const Name& k, const Names& tile, int64_t divisor) {
    Ints options{1, 2, 4, 8, 16};
    std::erase_if(options, [&](int64_t factor) { return divisor % factor != 0; });
    builder_.split(sum_, k,
                   builder_.choose_number(sum_, "unroll", std::min<int64_t>(divisor, 4), options));
    builder_.reorder(sum_, joined(joined(around, {outer(k), inner(k)}), tile));
    annotate_tile(sum_, joined({inner(k)}, tile));
  }

  /// Arranges the loops as device/tensor_cores.h needs them, and tensorizes them.
  void multiply_tiles(const Names& around, const Name& k) {
    builder_.split(sum_, k, mma_->depth);
    const Names tiles{m_.point(), n_.point()};
    const Names own{m_.group(), n_.group()};
    builder_.reorder(sum_,
                     joined(joined(around, {outer(k)}), joined(joined(tiles, {inner(k)}), own)));
    builder_.unroll(sum_, joined(tiles, own));
    builder_.apply(sum_, inner(k), Param::tensorize(Name(mma_->name)));
  }

  /// Has the block's threads copy one K block of an operand, along the axis that is contiguous.
  void fetch(const Name& pack, const Name& k, int64_t k_block) {
    const Stage& copy = builder_.stage(pack);
    const Axis& lane = copy.axes.back();
    const Axis& step = copy.axes.rbegin()[1];
    const bool has_k = step.name() == k;
    const bool is_contiguous_along_k =
        has_k && std::ranges::none_of(loads_of(copy), [&](const Access& source) {
          return stride_of(source.position(), lane.symbol) == Dim(1);
        });
    schedule_fetch(builder_, {.stage = pack,
                              .place = {sum_, outer(k)},
                              .slow = (is_contiguous_along_k ? lane : step).name(),
                              .fast = (is_contiguous_along_k ? step : lane).name(),
                              .elements = lane.extent().constant_term() * (has_k ? k_block : 1),
                              .threads = m_.threads * n_.threads});
  }

  ScheduleBuilder& builder_;
  const Name& root_;
  const Name& sum_;
  const Stage& stage_;
  const Contraction product_ = contraction_of(builder_.plan(), stage_).value();
  const Axes rows_ = rows_computed_together(builder_, root_, product_.rows);
  const Axis& column_ = product_.column;
  BlockSide m_;
  BlockSide n_;
  /// The tensor cores' instruction, if they are used.
  const Instruction* mma_ = nullptr;
};

}  // namespace

bool is_tiled_product(const Plan& plan, const Stage& stage) {
  // Each load gets a tile in shared memory.
  constexpr size_t kMostLoads = 4;
  const std::optional<Contraction> product = contraction_of(plan, stage);
  const std::vector<Access> loads = loads_of(stage);
  const auto is_repeated = [&](const Access& load) {
    return std::ranges::count_if(loads, [&](const Access& other) {
             return other.buffer == load.buffer && other.index == load.index;
           }) > 1;
  };
  return product && !non_unit_axes(stage, AxisKind::Reduce).empty() &&
         typical_points(product->rows) >= kLeastSide &&
         typical(product->column.extent()) >= kLeastSide && loads.size() <= kMostLoads &&
         std::ranges::none_of(loads, is_repeated);
}

bool try_schedule_gpu_product(ScheduleBuilder& builder, const Name& root, const Name& sum) {
  return GpuProduct(builder, root, sum).run();
}

}  // namespace minitvm::schedule
