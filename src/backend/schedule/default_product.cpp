// Matrix products and convolutions. A tile of the result stays in registers while the reduction
// runs. The factor that runs along the vectors, the wide one, is packed, and a block of it stays in
// the second-level cache while the rows of the other, the tall one, stream past.

#include <algorithm>
#include <cmath>

#include "backend/schedule/default_rules.h"
#include "support/base/checked.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

struct Tile {
  int64_t rows = 1;
  int64_t vectors = 1;
};

/// The tile that covers results with each of these many rows in the fewest cycles, on a core with
/// two multiply-add units of latency four and two load ports.
Tile choose_tile(const Ints& row_counts, int64_t vectors, int64_t registers) {
  constexpr int64_t kMaxRows = 8;  // each row takes a general register too
  constexpr int64_t kMaxVectors = 4;
  Tile best;
  double least = INFINITY;
  for (int64_t r = 1; r <= std::min(row_counts.back(), kMaxRows); ++r) {
    int64_t down = 0;
    for (const int64_t rows : row_counts) down += ceil_div(rows, r);
    for (int64_t v = 1; v <= std::min(vectors, kMaxVectors) && (r * v) + v < registers; ++v) {
      // Vectors come from the second-level cache, as do rows at first, and a step has little slack
      // to hide that in.
      const auto busy = static_cast<double>(std::max<int64_t>({r * v, r + v, 8}));
      const double loads = static_cast<double>((5 * v) + r) * 0.03;
      const double step = (busy / 2) + loads + 0.1;
      const double cycles =
          step * static_cast<double>(down) * static_cast<double>(ceil_div(vectors, v));
      if (cycles < least) std::tie(least, best) = std::pair(cycles, Tile{r, v});
    }
  }
  return best;
}

class ProductScheduler {
 public:
  ProductScheduler(Draft& draft, const Name& root, const Name& sum, int64_t wide,
                   std::optional<Dot::Instruction> dot)
      : draft_(draft), root_(root), sum_(sum), stage_(draft.stage(sum)), wide_(wide), dot_(dot) {}

  void run() {
    fuse_rows();
    find_source_of_rows();
    choose_tiles();
    const auto depth_dims = [&] { return packs_ ? Dims{position(1 - wide_)} : dims_of(stage_); };
    if (!is_decoded()) fuse_contiguous(draft_, sum_, 0, AxisKind::Reduce, depth_dims);
    const int64_t depth = typical(product(extents_of(reduced())));
    const int64_t longest = is_transposed_ ? kSlab : draft_.machine.l2_bytes / kBytesPerDepth;
    const bool is_long = !is_constant_ && depth > longest;
    if (!shares_packs() && depth > kSlab / 2 &&
        draft_.flag(sum_, "slabs", is_long || is_streamed())) {
      in_slabs();
    } else {
      in_one_pass(depth);
    }
    // Else the library would hold it twice, as it is and packed.
    if (packs_ && is_constant_ && source_->role == Role::Local && !stage_of_source().combiner) {
      draft_.plan.apply(ComputeInline{source_->name});
    }
  }

 private:
  /// How much of a long reduction is done at a time: a tile's rows then fit the first-level cache.
  static constexpr int64_t kSlab = 256;
  /// Of second-level cache, for each step of a reduction that is done in one pass.
  static constexpr int64_t kBytesPerDepth = 512;
  static constexpr int64_t kUnroll = 4;
  /// A factor that no more tiles than this share is read where it lies.
  static constexpr int64_t kFewTiles = 4;
  /// Few enough that a task can make them in its own cache, and a multiple of most tiles' heights.
  static constexpr int64_t kOwnRows = 24;

  Dim position(int64_t load) const { return loads_of(stage_)[load].position(); }
  Axes reduced() const { return axes_of_kind(stage_.axes, AxisKind::Reduce); }
  bool is_placed() const { return draft_.plan[root_].place.has_value(); }
  /// With few rows to a task, the wide factor is packed once for all of them.
  bool shares_packs() const { return is_placed() || rows_source_; }
  bool packs_per_task() const { return packs_ && !is_constant_ && !shares_packs(); }
  /// Whether each step down a column of the wide factor, as it lies, would miss the cache.
  bool has_far_rows() const {
    constexpr int64_t kLeastRowBytes = 512;
    const int64_t row_bytes = typical(column_.extent()) * size_of(source_->dtype);
    return row_bytes >= kLeastRowBytes &&
           row_bytes * typical(product(extents_of(reduced()))) > draft_.machine.l2_bytes / 2;
  }
  /// Unless it is packed, it is then read a few whole rows at a time.
  bool is_streamed() const { return !packs_ && has_far_rows(); }
  /// Whether the wide factor is worked out from several constants, such as nibbles and scales.
  bool is_decoded() const { return !dot_ && loads_of(stage_).size() > 2; }
  bool has_remainder() const { return dot_ == Dot::Instruction::Vpmaddubsw; }
  /// Those that a tile may use. Most ways to multiply bytes need some for themselves.
  int64_t registers() const {
    const int64_t spare = !dot_ || dot_ == Dot::Instruction::Vpdpbusd ? 0
                          : dot_ == Dot::Instruction::Sdot            ? 1
                                                                      : 4;
    return draft_.machine.vector_registers - spare;
  }
  const Stage& stage_of_source() const { return draft_.stage(source_->name); }
  int64_t width() const { return tile_.vectors * lanes_; }
  int64_t panel_bytes(int64_t depth) const { return depth * width() * size_of(source_->dtype); }

  /// Fuses, in both stages, the longest run of spatial axes that the wide factor does not depend
  /// on. Where the tall one lies along those rather than the reduction, the run keeps to its
  /// memory.
  void fuse_rows() {
    const Dim tall = position(1 - wide_);
    const Axes depth = long_axes(stage_, AxisKind::Reduce);
    const auto is_dense = [&](const Axis& axis) { return stride_of(tall, axis.symbol) == Dim(1); };
    is_transposed_ = std::ranges::none_of(depth, is_dense) &&
                     std::ranges::any_of(long_axes(stage_, AxisKind::Spatial), is_dense);
    Axes best;
    Axes run;
    for (const Axis& axis : axes_of_kind(stage_.axes, AxisKind::Spatial)) {
      if (is_transposed_ && !run.empty() && !runs_through(tall, run.back(), axis)) run.clear();
      run = mentions(position(wide_), axis.symbol) ? Axes{} : joined(run, {axis});
      if (estimate(product(extents_of(run))) > estimate(product(extents_of(best)))) best = run;
    }
    for (size_t i = 1; i < best.size(); ++i) {
      for (const Name& stage : {root_, sum_}) {
        draft_.plan.apply(Fuse{stage, best[0].name(), best[i].name()});
      }
    }
    for (const Axis& axis : axes_of_kind(stage_.axes, AxisKind::Spatial)) {
      if (!best.empty() && axis.name() == best[0].name()) {
        row_ = axis;
      } else if (axis.name() != column_.name()) {
        batch_.push_back(axis);
      }
    }
  }

  /// In attention, the tall factor is made row by row from another product.
  void find_source_of_rows() {
    const auto [buffer, index] = loads_of(stage_)[1 - wide_];
    if (row_ && !dot_ && !is_placed() && column_.extent().as_constant() && index.size() >= 2 &&
        index.rbegin()[1] == Dim(row_->symbol) &&
        contains(draft_.private_producers(sum_), buffer->name)) {
      rows_source_ = source_of_rows(draft_, buffer->name);
    }
  }

  /// In rising order. An unknown number is often small, and then a tile's spare rows count most.
  Ints likely_row_counts(int64_t rows) const {
    if (rows_source_) return {std::min(rows, kOwnRows)};
    if (!row_ || is_placed() || row_->extent().as_constant()) return {rows};
    constexpr int64_t kFewest = 8;
    constexpr int64_t kMost = 32;
    const int64_t unit = common_factor(row_->extent());
    return map_each(sequence(kFewest, kMost), [&](int64_t n) { return std::min(n * unit, rows); });
  }

  void choose_tiles() {
    lanes_ = std::clamp<int64_t>(
        column_.extent().range().high, 1,
        is_decoded() ? draft_.machine.vector_bytes / size_of(widened(stage_.value->dtype))
                     : draft_.lanes(sum_));
    int64_t rows = row_ ? typical(row_->extent()) : 1;
    const int64_t all_rows = rows;
    if (row_ && is_placed()) rows = std::min(rows, draft_.rows_at_a_time.at(root_));
    const int64_t vectors = ceil_div(typical(column_.extent()), lanes_);
    tile_ = choose_tile(likely_row_counts(rows), vectors, registers());
    const int64_t most_rows = draft_.machine.vector_registers / 2 - 2;
    const auto up_to = [](int64_t most, const Dim& extent) {
      return sequence(1, std::clamp<int64_t>(extent.range().high, 1, most) + 1);
    };
    tile_ = {draft_.number(sum_, "rows", tile_.rows,
                           up_to(std::max<int64_t>(most_rows, 8), row_ ? row_->extent() : 1)),
             draft_.number(sum_, "vectors", tile_.vectors,
                           up_to(tile_.rows == 1 ? 8 : 4, ceildiv(column_.extent(), lanes_)))};
    tiles_ = {ceil_div(rows, tile_.rows), ceil_div(vectors, tile_.vectors)};
    packs_ = is_constant_ || stride_of(position(wide_), column_.symbol) != Dim(1) ||
             draft_.flag(sum_, "pack", all_rows > (has_far_rows() ? 1 : kFewTiles) * tile_.rows);
  }

  /// Counts of tiles.
  struct Grid {
    int64_t down = 1;
    int64_t across = 1;
  };

  /// The block of one task: at most `most`, and cut smaller until there are enough tasks to share
  /// out, first downwards to `least_down` and then across.
  Grid choose_block(Grid most, int64_t least_down, int64_t tasks) const {
    const int64_t per_batch = ceil_div(tasks, typical(product(extents_of(batch_))));
    const int64_t columns = ceil_div(tiles_.across, std::max<int64_t>(most.across, 1));
    const int64_t shared = tiles_.down / ceil_div(per_batch, columns);
    const int64_t down = even_part(tiles_.down, std::min(most.down, std::max(shared, least_down)));
    const int64_t across = tiles_.across / ceil_div(per_batch, ceil_div(tiles_.down, down));
    // Rows of unknown number may turn out to be many.
    const bool is_open = row_ && !row_->extent().as_constant() && packs_per_task();
    return {is_open ? least_down : down, even_part(tiles_.across, std::min(most.across, across))};
  }

  Grid decide_block(const Name& kind, Grid usual) {
    constexpr int64_t kMostTiles = 256;
    const auto side = [&](const Name& what, const Dim& extent, int64_t tiles, int64_t length) {
      if (!extent.as_constant())
        return draft_.number(sum_, kind + what, length, ladder(kMostTiles));
      const Ints options = ladder(std::min(tiles, kMostTiles));
      return even_part(tiles, draft_.number(sum_, kind + what, length, options));
    };
    return {side(".down", row_ ? row_->extent() : 1, tiles_.down, usual.down),
            side(".across", column_.extent(), tiles_.across, usual.across)};
  }

  /// The loops of a stage in tiles, from the outside in.
  struct Tiling {
    Names tiles;
    Names inside;
  };

  Tiling split_into_tiles(const Name& stage) {
    const Name& n = column_.name();
    Tiling made{{outer(n)}, {outer(inner(n)), inner(inner(n))}};
    draft_.plan.apply(Split{stage, n, width()});
    // Requantizing is a long chain of operations. In one wide vector, a row's chains overlap.
    const bool is_whole = has_remainder() && mod(column_.extent(), width()) == 0;
    draft_.plan.apply(Split{stage, inner(n), is_whole ? width() : lanes_});
    if (row_) {
      draft_.plan.apply(Split{stage, row_->name(), tile_.rows});
      made = {joined({outer(row_->name())}, made.tiles),
              joined({inner(row_->name())}, made.inside)};
    }
    draft_.annotate(stage, part(made.inside, 0, made.inside.size() - 1), LoopMode::Unrolled);
    draft_.annotate(stage, {made.inside.back()}, LoopMode::Vector);
    return made;
  }

  /// The loops over blocks, and those over the tiles of one, each with any rows first.
  struct Blocks {
    Names blocks;
    Names tiles;
    /// The innermost of the loops over blocks.
    Name task;
  };

  Names in_tile_order(Names tiles) const {
    if (goes_down_) std::ranges::reverse(tiles);
    return tiles;
  }

  Blocks schedule_root(Grid block, bool usually_down = false) {
    const bool is_grid = tiles_.down > 1 && tiles_.across > 1;
    goes_down_ = is_grid && draft_.flag(sum_, "tiles go down", usually_down);
    const Tiling tiling = split_into_tiles(root_);
    draft_.plan.apply(Split{root_, tiling.tiles.back(), block.across});
    if (row_) draft_.plan.apply(Split{root_, tiling.tiles[0], block.down});
    Names order = map_each(tiling.tiles, outer);
    if (!is_grid || draft_.flag(sum_, "blocks go down", true)) std::ranges::reverse(order);
    const Names tasks = joined(names_of(batch_), order);
    const Names tiles = map_each(tiling.tiles, inner);
    draft_.plan.apply(Reorder{root_, joined(joined(tasks, in_tile_order(tiles)), tiling.inside)});
    draft_.annotate(root_, tasks, LoopMode::Parallel);
    return {map_each(tiling.tiles, outer), tiles, tasks.back()};
  }

  int64_t decide_unroll() {
    const auto extent = reduced().empty() ? std::nullopt : reduced().back().extent().as_constant();
    Ints options{1, 2, 3, kUnroll, 8};
    std::erase_if(options, [&](int64_t factor) { return extent.value_or(1) % factor != 0; });
    if (has_remainder()) return 1;
    const int64_t usual = is_decoded() ? options.back() : contains(options, kUnroll) ? kUnroll : 1;
    return draft_.number(sum_, "unroll", usual, options);
  }

  /// Puts the reduction loops `slabs` around the tiles and `steps` inside them.
  Names schedule_sum(const Names& slabs, Names steps, int64_t unroll) {
    const Tiling tiling = split_into_tiles(sum_);
    if (unroll > 1 && !steps.empty()) {
      const Name last = std::exchange(steps.back(), outer(steps.back()));
      draft_.plan.apply(Split{sum_, last, unroll});
      draft_.annotate(sum_, {inner(last)}, LoopMode::Unrolled);
      steps.push_back(inner(last));
    }
    const Names around = joined(joined(names_of(batch_), slabs), in_tile_order(tiling.tiles));
    draft_.plan.apply(Reorder{sum_, joined(joined(around, steps), tiling.inside)});
    return tiling.tiles;
  }

  /// Packs the factors that need it, and says whether the tall one does.
  bool pack(const Name& kind, bool usually_rows) {
    const bool packs_rows = row_ && !dot_ && !reduced().empty() && tiles_.across > 1 &&
                            draft_.flag(sum_, kind + ".pack rows", usually_rows);
    if (packs_) draft_.plan.apply(Pack{sum_, wide_, column_.name(), width()});
    for (int64_t load = 2; is_decoded() && load < std::ssize(loads_of(stage_)); ++load) {
      draft_.plan.apply(Pack{sum_, load, column_.name(), width()});
    }
    if (packs_rows) draft_.plan.apply(Pack{sum_, 1 - wide_, row_->name(), tile_.rows});
    return packs_rows;
  }

  void pack_inside(int64_t load, const Name& stage, const Name& loop) {
    const Name pack = packed(sum_, load);
    schedule_inside(draft_, {pack, stage, loop}, draft_.stage(pack).axes.size() - 1);
  }

  Grid block_of_own_rows() {
    const Ints options = ladder(std::min<int64_t>(tiles_.down, 2 * kOwnRows));
    return {draft_.number(sum_, "own rows", ceil_div(kOwnRows, tile_.rows), options),
            tiles_.across};
  }

  Grid block_for_one_pass(int64_t depth, int64_t across, bool panels_stay) {
    constexpr int64_t kTasks = 16;
    constexpr int64_t kTaskBytes = 256 << 10;  // of panel that a task streams, to dwarf its start
    constexpr int64_t kTilesPerPack = 32;      // over which the cost of packing is spread
    if (rows_source_) return block_of_own_rows();
    if (is_placed()) return {tiles_.down, across};
    if (packs_per_task()) {
      return decide_block("block", choose_block({INT64_MAX, across}, kTilesPerPack, kTasks));
    }
    if (panels_stay) {
      const int64_t tile_bytes = depth * tile_.rows * size_of(source_->dtype);
      const int64_t down = std::max<int64_t>(draft_.machine.l2_bytes / 8 / tile_bytes, 1);
      return decide_block("block", choose_block({down, across}, 1, kTasks / 4));
    }
    const int64_t down = kTaskBytes / (across * panel_bytes(depth));
    return decide_block("block", choose_block({down, across}, 1, kTasks));
  }

  /// Each tile goes from its registers straight through the epilogue.
  void in_one_pass(int64_t depth) {
    // Constants arrive from main memory, so the cache holds the next block beside this one.
    const int64_t room = draft_.machine.l2_bytes / (packs_per_task() ? 2 : 4);
    const int64_t across = std::clamp<int64_t>(room / panel_bytes(depth), 1, tiles_.across);
    // If one block is all there is, only its own next panel can be fetched ahead.
    const bool panels_stay = is_constant_ && across == tiles_.across && across > 1 &&
                             panel_bytes(depth) <= draft_.machine.l1_bytes;
    const Grid block = block_for_one_pass(depth, across, panels_stay);
    const auto [blocks, tiles, task] = schedule_root(block, panels_stay || is_placed());
    if (rows_source_) {
      draft_.plan.apply(ComputeAt{loads_of(stage_)[1 - wide_].buffer->name, root_, task});
      draft_.plan.apply(ComputeAt{*rows_source_, root_, task});
      draft_.rows_at_a_time[*rows_source_] = block.down * tile_.rows;
    }
    const bool packs_rows = pack("block", false);
    draft_.plan.apply(ComputeAt{sum_, root_, in_tile_order(tiles).back()});
    schedule_sum({}, names_of(reduced()), decide_unroll());
    if (packs_rows) pack_inside(1 - wide_, root_, goes_down_ ? task : tiles[0]);
    if (packs_per_task()) pack_inside(wide_, root_, goes_down_ ? tiles.back() : task);
    if (packs_ && is_constant_ && !reduced().empty()) {
      // The next of whatever is used up first: a panel, a block of them, or a whole matrix.
      const bool is_whole = tiles_.across <= block.across;
      const Axes batch = wide_batch();
      const Name loop = goes_down_                   ? tiles.back()
                        : is_whole && !batch.empty() ? batch.back().name()
                                                     : blocks.back();
      if (draft_.flag(sum_, "prefetch", goes_down_ || !is_whole || !batch.empty())) {
        draft_.plan.apply(Prefetch{root_, loop, packed(sum_, wide_)});
      }
    }
    if (!packs_rows && tiles_.down <= block.down && tiles_.across <= block.across) {
      prefetch_next_matrix(depth);
    }
  }

  /// For a batch of small products with a task each, whose tiles cut across the tall factor's
  /// memory in a way that the hardware does not foresee.
  void prefetch_next_matrix(int64_t depth) {
    if (!row_ || batch_.empty() || reduced().empty() || draft_.plan[root_].place) return;
    const Access tall = loads_of(stage_)[1 - wide_];
    const bool is_dense =
        stride_of(tall.position(), batch_.back().symbol) == row_->extent() * depth;
    if (is_dense && tall.buffer->role == Role::Input && draft_.flag(sum_, "prefetch rows", true)) {
      draft_.plan.apply(Prefetch{root_, batch_.back().name(), tall.buffer->name});
    }
  }

  /// The batch axes along which the wide factor changes.
  Axes wide_batch() const {
    Axes axes = batch_;
    std::erase_if(axes, [&](const Axis& axis) { return !mentions(position(wide_), axis.symbol); });
    return axes;
  }

  /// Long rows stream best, but unless the reduction has been cut they alone make the tasks.
  int64_t stream_bytes() const { return is_partial(sum_) && tile_.rows == 1 ? 16 << 10 : 2 << 10; }

  /// A task keeps its block's sums in memory, and packs and adds one slab of the reduction at a
  /// time. That lets a block be wide however long the reduction is.
  void in_slabs() {
    constexpr int64_t kTasks = 8;
    constexpr int64_t kMostDown = 72;
    constexpr int64_t kStreams = 8;  // which a first-level cache and its prefetcher can follow
    const int64_t slab =
        is_streamed() ? draft_.number(sum_, "streams", kStreams, {4, 12, 16, 32})
                      : draft_.number(sum_, "slab", kSlab, {64, 96, 128, 192, 384, 512, 1024});
    const int64_t unroll = decide_unroll();
    const Axes depth = reduced();
    size_t cut = depth.size() - 1;
    int64_t within = 1;  // of the axes after the cut
    while (cut > 0 && within * typical(depth[cut].extent()) <= slab) {
      within *= typical(depth[cut--].extent());
    }
    const int64_t length = round_up(even_part(typical(depth[cut].extent()), slab / within),
                                    cut + 1 == depth.size() ? unroll : 1);
    const int64_t across = draft_.machine.l2_bytes / 2 / panel_bytes(within * length);
    // Tall blocks spread the cost of packing the wide factor, and wide ones that of the tall.
    const bool needs_rows = row_ && is_transposed_ && tiles_.across > kFewTiles;
    const Grid block = decide_block(
        "slab",
        is_streamed()
            ? Grid{tiles_.down, even_part(tiles_.across, stream_bytes() / panel_bytes(1))}
            : choose_block({kMostDown, across}, needs_rows ? kMostDown / 4 : kMostDown, kTasks));
    const Name task = schedule_root(block, is_streamed()).task;
    const bool packs_rows = pack("slab", needs_rows);
    draft_.plan.apply(ComputeAt{sum_, root_, task});
    const Name k = depth[cut].name();
    draft_.plan.apply(Split{sum_, k, length});
    const Names tiles = schedule_sum(joined(names_of(part(depth, 0, cut)), {outer(k)}),
                                     joined({inner(k)}, names_of(part(depth, cut + 1))), unroll);
    if (packs_per_task()) pack_inside(wide_, sum_, goes_down_ ? tiles.back() : outer(k));
    if (packs_rows) pack_inside(1 - wide_, sum_, goes_down_ ? outer(k) : tiles[0]);
  }

  Draft& draft_;
  const Name& root_;
  const Name& sum_;
  const Stage& stage_;
  /// Which of the two loads is the wide factor.
  int64_t wide_;
  std::optional<Dot::Instruction> dot_;
  Buffer source_ = loads_of(stage_)[wide_].buffer;
  bool is_constant_ = draft_.is_constant(source_);
  Axis column_ = long_axes(stage_, AxisKind::Spatial).back();
  std::optional<Axis> row_;
  Axes batch_;
  std::optional<Name> rows_source_;
  bool is_transposed_ = false;
  bool packs_ = false;
  /// Whether the tiles of a block are done a column at a time.
  bool goes_down_ = false;
  int64_t lanes_ = 1;
  Tile tile_;
  Grid tiles_;
};

/// A small result of a long reduction, such as a filter's gradient, has too few tiles to share out
/// without each task reading much of both factors. Tasks then take a part of the reduction each.
bool try_cut_reduction(Draft& draft, const Name& sum) {
  constexpr int64_t kMostParts = 8;
  const Stage& stage = draft.stage(sum);
  // Of a part, to dwarf the adding of the parts. A single row's terms come from memory, and cost
  // more.
  const int64_t least_depth = long_axes(stage, AxisKind::Spatial).size() == 1 ? 256 : 1024;
  const Axes reduced = long_axes(stage, AxisKind::Reduce);
  if (std::ranges::any_of(loads_of(stage),
                          [&](auto& at) { return draft.is_constant(at.buffer); })) {
    return false;
  }
  const int64_t most =
      std::clamp<int64_t>(typical(product(extents_of(reduced))) / least_depth, 1, kMostParts);
  const bool is_small = typical(bytes_of(stage.target.buffer)) <= draft.machine.l2_bytes / 2;
  return try_cut_evenly(draft, sum, most, is_small ? most : 1);
}

}  // namespace

bool try_schedule_product(Draft& draft, const Name& root, const Name& sum) {
  if (const auto dot = try_tensorize(draft, sum)) {
    ProductScheduler(draft, root, sum, 0, dot).run();
    return true;
  }
  const Stage& stage = draft.stage(sum);
  const std::vector<Access> loads = loads_of(stage);
  const Symbol column = long_axes(stage, AxisKind::Spatial).back().symbol;
  const auto runs_along =
      map_each(loads, [&](const Access& access) { return mentions(access.position(), column); });
  const auto is_weight = [&](const Access& access) {
    return access.buffer->role == Role::Constant && mentions(access.position(), column);
  };
  const bool is_decoded =
      loads.size() > 2 && !runs_along[0] && std::all_of(loads.begin() + 1, loads.end(), is_weight);
  if (!factors_of(stage) || is_conditional(stage.value) || (loads.size() != 2 && !is_decoded) ||
      runs_along[0] == runs_along[1] || try_cut_reduction(draft, sum)) {
    return false;
  }
  ProductScheduler(draft, root, sum, runs_along[1] ? 1 : 0, std::nullopt).run();
  return true;
}

}  // namespace minitvm::schedule
