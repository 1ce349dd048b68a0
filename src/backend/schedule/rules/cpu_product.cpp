// The rule for matrix products and convolutions, which are both C[m, n] += A[m, k] * B[k, n]. In a
// convolution the rows m are pixels, the columns n are filters, and the depth k runs over the
// window and the input channels. Any other spatial axes are batch axes.
//
// It follows the usual design of a GEMM. A register tile of C, a few rows by a few vectors, stays
// in registers while k runs. Each step loads vectors of B and broadcasts elements of A. B is packed
// into panels as wide as a tile, at compile time if it is constant. A task computes a block of
// tiles, sized so that its panels stay in the second-level cache while the rows of A stream past:
//
//   parallel for each block:             parallel for each block:
//     for each tile of the block:          for each K block:
//       for k: accumulate                    pack that part of B
//       run the epilogue                     for each tile: for k in the K block: accumulate
//                                          for each tile: run the epilogue
//
// The form on the left is `in_one_pass`. The one on the right, `in_k_blocks`, is for a depth so
// long that whole panels would not fit the cache. The rule also knows these special cases:
//
//   - B is decoded from several constants, such as 4-bit weights and their scales.
//   - The operands are bytes, and a dot-product instruction multiplies them.
//   - A is made row by row from another product, as in attention. Each task then makes just its
//     own rows of A, and that other product is scheduled as a nested one.

#include <algorithm>
#include <cmath>

#include "backend/schedule/rules/cpu.h"
#include "backend/schedule/transforms/tensorize.h"
#include "support/base/checked.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

struct RegisterTile {
  int64_t rows = 1;
  int64_t vectors = 1;
};

/// The register tile that takes the fewest cycles, in total, for one result of each of the
/// `row_counts`. It assumes a core with two multiply-add units of latency four, and two load ports.
RegisterTile fastest_tile(const Ints& row_counts, int64_t vectors, int64_t registers) {
  constexpr int64_t kMaxRows = 8;  // each row takes a general register too
  constexpr int64_t kMaxVectors = 4;
  RegisterTile best;
  double least = INFINITY;
  for (int64_t r = 1; r <= std::min(row_counts.back(), kMaxRows); ++r) {
    int64_t row_tiles = 0;
    for (const int64_t rows : row_counts) row_tiles += ceil_div(rows, r);
    for (int64_t v = 1; v <= std::min(vectors, kMaxVectors) && (r * v) + v < registers; ++v) {
      // A step of k is bound by its multiply-adds, by its loads, or by the latency.
      const auto busy = static_cast<double>(std::max<int64_t>({r * v, r + v, 8}));
      // Loads also stall a little, above all B's, which always come from the second-level cache.
      const double stalls = static_cast<double>((5 * v) + r) * 0.03;
      const double step = (busy / 2) + stalls + 0.1;
      const double cycles =
          step * static_cast<double>(row_tiles) * static_cast<double>(ceil_div(vectors, v));
      if (cycles < least) std::tie(least, best) = std::pair(cycles, RegisterTile{r, v});
    }
  }
  return best;
}

class CpuProduct {
 public:
  /// `b_load` says which of the sum's first two loads is B.
  CpuProduct(ScheduleBuilder& builder, const Name& root, const Name& sum, int64_t b_load,
             std::optional<Dot::Instruction> dot)
      : builder_(builder), root_(root), sum_(sum), b_load_(b_load), dot_(dot) {}

  void run() {
    fuse_rows();
    find_source_of_a();
    choose_register_tile();
    // Packing makes B contiguous over the whole depth, so then only A can prevent a fuse.
    const auto depth_dims = [&] { return packs_b_ ? Dims{a().position()} : dims_of(stage_); };
    if (!decodes_b()) fuse_contiguous(builder_, sum_, 0, AxisKind::Reduce, depth_dims);
    const int64_t depth = typical_points(depth_axes());
    const int64_t longest = is_a_transposed_ ? kKBlock : l2_bytes() / kL2BytesPerDepth;
    const bool is_long = !is_b_constant_ && depth > longest;
    if (!has_few_rows_per_task() && depth > kKBlock / 2 &&
        builder_.choose_flag(sum_, "slabs", is_long || streams_b())) {
      in_k_blocks();
    } else {
      in_one_pass(depth);
    }
    // Otherwise the library would hold a computed constant twice, as it is and packed.
    if (packs_b_ && is_b_constant_ && b_buffer_->role == Role::Local &&
        !builder_.stage(b_buffer_->name).combiner) {
      builder_.apply(b_buffer_->name, Param::compute_inline());
    }
  }

 private:
  /// With K blocks of this length, a tile's rows of A fit the first-level cache.
  static constexpr int64_t kKBlock = 256;
  /// One pass needs this much second-level cache for each step of k.
  static constexpr int64_t kL2BytesPerDepth = 512;
  static constexpr int64_t kUnroll = 4;
  /// An operand that no more than this many tiles share is not worth packing.
  static constexpr int64_t kFewTiles = 4;
  /// A task that makes its own rows of A makes this many. They fit its cache, and the number is a
  /// multiple of most tiles' heights.
  static constexpr int64_t kOwnRows = 24;

  /// A size in register tiles, along the rows and along the columns.
  struct TileCount {
    int64_t m = 1;
    int64_t n = 1;
  };

  // ---- What kind of product this is

  int64_t a_load() const { return 1 - b_load_; }
  Access a() const { return loads_of(stage_)[a_load()]; }
  Access b() const { return loads_of(stage_)[b_load_]; }
  Axes depth_axes() const { return reduction_axes(stage_); }
  int64_t l2_bytes() const { return builder_.machine.l2_bytes; }
  int64_t panel_width() const { return tile_.vectors * lanes_; }
  int64_t panel_bytes(int64_t depth) const {
    return depth * panel_width() * size_of(b_buffer_->dtype);
  }

  bool is_nested() const { return builder_.is_nested(root_); }
  /// Such a task could not pay for packing B, so B is then packed once for all tasks.
  bool has_few_rows_per_task() const { return is_nested() || a_source_; }
  bool packs_b_per_task() const { return packs_b_ && !is_b_constant_ && !has_few_rows_per_task(); }
  /// Whether each step down a column of the unpacked B would miss the cache.
  bool are_b_rows_far_apart() const {
    constexpr int64_t kLeastRowBytes = 512;
    const int64_t row_bytes = typical(column_.extent()) * size_of(b_buffer_->dtype);
    return row_bytes >= kLeastRowBytes && row_bytes * typical_points(depth_axes()) > l2_bytes() / 2;
  }
  /// If such a B is not packed, it is read a few long rows at a time, in the order of memory.
  bool streams_b() const { return !packs_b_ && are_b_rows_far_apart(); }
  /// Whether B is computed from several constants, such as 4-bit weights and their scales.
  bool decodes_b() const { return !dot_ && loads_of(stage_).size() > 2; }
  bool uses_vpmaddubsw() const { return dot_ == Dot::Instruction::Vpmaddubsw; }

  /// The vector registers that a tile may use. Most ways to multiply bytes need some for
  /// intermediate results.
  int64_t free_registers() const {
    const int64_t reserved = !dot_ || dot_ == Dot::Instruction::Vpdpbusd ? 0
                             : dot_ == Dot::Instruction::Sdot            ? 1
                                                                         : 4;
    return builder_.machine.vector_registers - reserved;
  }

  /// Makes the row axis, by fusing the longest run of spatial axes that B does not depend on. If A
  /// is transposed, the run must also be contiguous in A. The axes left over are the batch.
  void fuse_rows() {
    const Access a_access = a();
    const auto is_dense = [&](const Axis& axis) { return has_unit_stride(a_access, axis); };
    is_a_transposed_ = std::ranges::none_of(non_unit_axes(stage_, AxisKind::Reduce), is_dense) &&
                       std::ranges::any_of(non_unit_axes(stage_, AxisKind::Spatial), is_dense);
    Axes best;
    Axes run;
    for (const Axis& axis : spatial_axes(stage_)) {
      if (is_a_transposed_ && !run.empty() &&
          !is_contiguous_over(a_access.position(), run.back(), axis)) {
        run.clear();
      }
      run = depends_on(b(), axis) ? Axes{} : joined(run, {axis});
      if (estimate(product(extents_of(run))) > estimate(product(extents_of(best)))) best = run;
    }
    for (size_t i = 1; i < best.size(); ++i) {
      for (const Name& stage : {root_, sum_}) {
        builder_.fuse(stage, {best[0].name(), best[i].name()});
      }
    }
    for (const Axis& axis : spatial_axes(stage_)) {
      if (!best.empty() && axis.name() == best[0].name()) {
        row_ = axis;
      } else if (axis.name() != column_.name()) {
        batch_.push_back(axis);
      }
    }
  }

  void find_source_of_a() {
    const auto [buffer, index] = a();
    if (row_ && !dot_ && !is_nested() && column_.extent().as_constant() && index.size() >= 2 &&
        index.rbegin()[1] == Dim(row_->symbol) &&
        contains(builder_.private_producers(sum_), buffer->name)) {
      a_source_ = source_of_rows(builder_, buffer->name);
    }
  }

  // ---- Choosing the register tile and the block

  /// The numbers of rows to choose a tile for, in rising order. A number that is known only at run
  /// time is often small, and then the unused rows of the last tile cost the most.
  Ints likely_row_counts(int64_t rows) const {
    if (a_source_) return {std::min(rows, kOwnRows)};
    if (!row_ || is_nested() || row_->extent().as_constant()) return {rows};
    constexpr int64_t kFewest = 8;
    constexpr int64_t kMost = 32;
    const int64_t unit = common_factor(row_->extent());
    return map_each(sequence(kFewest, kMost), [&](int64_t n) { return std::min(n * unit, rows); });
  }

  void choose_register_tile() {
    const Machine& machine = builder_.machine;
    lanes_ = std::clamp<int64_t>(column_.extent().range().high, 1,
                                 decodes_b()
                                     ? machine.vector_bytes / size_of(widened(stage_.value->dtype))
                                     : builder_.lanes(sum_));
    const int64_t all_rows = row_ ? typical(row_->extent()) : 1;
    const int64_t rows =
        row_ && is_nested() ? std::min(all_rows, builder_.rows_at_a_time.at(root_)) : all_rows;
    const int64_t vectors = ceil_div(typical(column_.extent()), lanes_);
    const RegisterTile usual = fastest_tile(likely_row_counts(rows), vectors, free_registers());

    const auto up_to = [](int64_t most, const Dim& extent) {
      return sequence(1, std::clamp<int64_t>(extent.range().high, 1, most) + 1);
    };
    const int64_t most_rows = std::max<int64_t>((machine.vector_registers / 2) - 2, 8);
    const int64_t most_vectors = usual.rows == 1 ? 8 : 4;
    tile_.rows = builder_.choose_number(sum_, "rows", usual.rows,
                                        up_to(most_rows, row_ ? row_->extent() : 1));
    tile_.vectors = builder_.choose_number(sum_, "vectors", usual.vectors,
                                           up_to(most_vectors, ceildiv(column_.extent(), lanes_)));
    tiles_ = {ceil_div(rows, tile_.rows), ceil_div(vectors, tile_.vectors)};

    const bool is_b_reused = all_rows > (are_b_rows_far_apart() ? 1 : kFewTiles) * tile_.rows;
    packs_b_ = is_b_constant_ || !has_unit_stride(b(), column_) ||
               builder_.choose_flag(sum_, "pack", is_b_reused);
  }

  /// The block of one task. It is at most `limit`, and is cut smaller until there are about `tasks`
  /// blocks: first along the rows, though not below `least_m`, and then along the columns.
  TileCount usual_block(TileCount limit, int64_t least_m, int64_t tasks) const {
    const int64_t blocks_wanted = ceil_div(tasks, typical_points(batch_));
    const int64_t column_blocks = ceil_div(tiles_.n, std::max<int64_t>(limit.n, 1));
    const int64_t m_wanted = tiles_.m / ceil_div(blocks_wanted, column_blocks);
    const int64_t m = balanced_factor(tiles_.m, std::min(limit.m, std::max(m_wanted, least_m)));
    const int64_t row_blocks = ceil_div(tiles_.m, m);
    const int64_t n_wanted = tiles_.n / ceil_div(blocks_wanted, row_blocks);
    // An unknown number of rows may turn out large, and each block then has to pay for its packing.
    const bool may_be_tall = row_ && !row_->extent().as_constant() && packs_b_per_task();
    return {may_be_tall ? least_m : m, balanced_factor(tiles_.n, std::min(limit.n, n_wanted))};
  }

  TileCount choose_block(const Name& prefix, TileCount usual) {
    constexpr int64_t kMostTiles = 256;
    const auto side = [&](const Name& what, const Dim& extent, int64_t tiles, int64_t length) {
      const bool is_known = extent.as_constant().has_value();
      const Ints options = candidate_sizes(is_known ? std::min(tiles, kMostTiles) : kMostTiles);
      const int64_t chosen = builder_.choose_number(sum_, prefix + what, length, options);
      return is_known ? balanced_factor(tiles, chosen) : chosen;
    };
    return {side(".down", row_ ? row_->extent() : 1, tiles_.m, usual.m),
            side(".across", column_.extent(), tiles_.n, usual.n)};
  }

  int64_t choose_unroll() {
    if (uses_vpmaddubsw()) return 1;  // nests/vpmaddubsw.h needs a plain loop over k
    const Axes depth = depth_axes();
    const int64_t extent = depth.empty() ? 1 : depth.back().extent().as_constant().value_or(1);
    Ints options{1, 2, 3, kUnroll, 8};
    std::erase_if(options, [&](int64_t factor) { return extent % factor != 0; });
    const int64_t usual = decodes_b() ? options.back() : contains(options, kUnroll) ? kUnroll : 1;
    return builder_.choose_number(sum_, "unroll", usual, options);
  }

  // ---- Making the loops. Each list of them has the one over rows first, if there are rows.

  struct TileLoops {
    Names over_tiles;
    Names inside_tile;
  };

  TileLoops split_into_tiles(const Name& stage) {
    const Name& n = column_.name();
    TileLoops made{{outer(n)}, {outer(inner(n)), inner(inner(n))}};
    builder_.split(stage, n, panel_width());
    // Requantizing is a long chain of dependent operations. If a tile's row is one wide vector,
    // the chains of its machine vectors are interleaved, and so overlap.
    const bool is_one_vector = uses_vpmaddubsw() && mod(column_.extent(), panel_width()) == 0;
    builder_.split(stage, inner(n), is_one_vector ? panel_width() : lanes_);
    if (row_) {
      builder_.split(stage, row_->name(), tile_.rows);
      made = {joined({outer(row_->name())}, made.over_tiles),
              joined({inner(row_->name())}, made.inside_tile)};
    }
    builder_.unroll(stage, part(made.inside_tile, 0, made.inside_tile.size() - 1));
    builder_.vectorize(stage, made.inside_tile.back());
    return made;
  }

  Names in_tile_order(Names loops) const {
    if (is_column_major_) std::ranges::reverse(loops);
    return loops;
  }

  struct BlockLoops {
    Names over_blocks;
    Names over_tiles;
    /// The innermost of the parallel loops, whose body is one task.
    Name task;
  };

  BlockLoops schedule_root(TileCount block, bool usually_column_major) {
    const bool has_two_axes = tiles_.m > 1 && tiles_.n > 1;
    is_column_major_ =
        has_two_axes && builder_.choose_flag(sum_, "tiles go down", usually_column_major);
    const auto [all_tiles, inside_tile] = split_into_tiles(root_);
    builder_.split(root_, all_tiles.back(), block.n);
    if (row_) builder_.split(root_, all_tiles[0], block.m);
    Names order = map_each(all_tiles, outer);
    if (!has_two_axes || builder_.choose_flag(sum_, "blocks go down", true)) {
      std::ranges::reverse(order);
    }
    const Names tasks = joined(names_of(batch_), order);
    const Names tiles = map_each(all_tiles, inner);
    builder_.reorder(root_, joined(joined(tasks, in_tile_order(tiles)), inside_tile));
    builder_.parallel(root_, tasks);
    return {map_each(all_tiles, outer), tiles, tasks.back()};
  }

  /// Puts the reduction loops `k_blocks` around the sum's loops over tiles, and `steps` inside
  /// them. Gives the loops over tiles.
  Names schedule_sum(const Names& k_blocks, Names steps, int64_t unroll) {
    const auto [tiles, inside_tile] = split_into_tiles(sum_);
    if (unroll > 1 && !steps.empty()) {
      const Name last = std::exchange(steps.back(), outer(steps.back()));
      builder_.split(sum_, last, unroll);
      builder_.unroll(sum_, {inner(last)});
      steps.push_back(inner(last));
    }
    const Names around = joined(joined(names_of(batch_), k_blocks), in_tile_order(tiles));
    builder_.reorder(sum_, joined(joined(around, steps), inside_tile));
    return tiles;
  }

  /// Packs the operands that need it, and says whether A is among them.
  bool pack_operands(const Name& prefix, bool usually_packs_a) {
    const bool packs_a = row_ && !dot_ && !depth_axes().empty() && tiles_.n > 1 &&
                         builder_.choose_flag(sum_, prefix + ".pack rows", usually_packs_a);
    if (packs_b_) builder_.apply(sum_, column_.name(), Param::pack(b_load_, panel_width()));
    for (int64_t load = 2; decodes_b() && load < std::ssize(loads_of(stage_)); ++load) {
      builder_.apply(sum_, column_.name(), Param::pack(load, panel_width()));
    }
    if (packs_a) builder_.apply(sum_, row_->name(), Param::pack(a_load(), tile_.rows));
    return packs_a;
  }

  void place_packing(int64_t load, const LoopRef& place) {
    const Name stage = packed(sum_, load);
    schedule_inside(builder_, stage, place, builder_.stage(stage).axes.size() - 1);
  }

  // ---- One pass over the depth

  /// Each tile goes from its registers straight through the epilogue.
  void in_one_pass(int64_t depth) {
    // A constant B comes from main memory, so the cache must also hold the block being prefetched.
    const int64_t room = l2_bytes() / (packs_b_per_task() ? 2 : 4);
    const int64_t panels = std::clamp<int64_t>(room / panel_bytes(depth), 1, tiles_.n);
    // If all of B is one block, there is no next block to prefetch. Tiles then run down one panel
    // at a time, which stays in the first-level cache while the next panel is prefetched.
    const bool keeps_panel_in_l1 = is_b_constant_ && panels == tiles_.n && panels > 1 &&
                                   panel_bytes(depth) <= builder_.machine.l1_bytes;
    const TileCount block = block_for_one_pass(depth, panels, keeps_panel_in_l1);
    const BlockLoops loops = schedule_root(block, keeps_panel_in_l1 || is_nested());
    const auto& [blocks, tiles, task] = loops;
    if (a_source_) {
      builder_.compute_at(a().buffer->name, {root_, task});
      builder_.compute_at(*a_source_, {root_, task});
      builder_.rows_at_a_time[*a_source_] = block.m * tile_.rows;
    }
    const bool packs_a = pack_operands("block", false);
    builder_.compute_at(sum_, {root_, in_tile_order(tiles).back()});
    schedule_sum({}, names_of(depth_axes()), choose_unroll());
    if (packs_a) place_packing(a_load(), {root_, is_column_major_ ? task : tiles[0]});
    if (packs_b_per_task()) place_packing(b_load_, {root_, is_column_major_ ? tiles.back() : task});
    if (is_b_constant_ && !depth_axes().empty()) prefetch_b(loops, tiles_.n <= block.n);
    if (!packs_a && tiles_.m <= block.m && tiles_.n <= block.n) prefetch_next_a(depth);
  }

  /// `panels` is how many panels of B fit the cache.
  TileCount block_for_one_pass(int64_t depth, int64_t panels, bool keeps_panel_in_l1) {
    constexpr int64_t kTasks = 16;
    // A task that streams this much of B takes far longer than starting it does.
    constexpr int64_t kTaskBytes = 256 << 10;
    // A panel that a task packs itself should serve this many tiles.
    constexpr int64_t kTilesPerPacking = 32;
    if (a_source_) {
      const Ints options = candidate_sizes(std::min<int64_t>(tiles_.m, 2 * kOwnRows));
      return {builder_.choose_number(sum_, "own rows", ceil_div(kOwnRows, tile_.rows), options),
              tiles_.n};
    }
    if (is_nested()) return {tiles_.m, panels};
    if (packs_b_per_task()) {
      return choose_block("block", usual_block({INT64_MAX, panels}, kTilesPerPacking, kTasks));
    }
    if (keeps_panel_in_l1) {  // the block's rows of A are read again for each panel
      const int64_t tile_bytes = depth * tile_.rows * size_of(b_buffer_->dtype);
      const int64_t m = std::max<int64_t>(l2_bytes() / 8 / tile_bytes, 1);
      return choose_block("block", usual_block({m, panels}, 1, kTasks / 4));
    }
    const int64_t m = kTaskBytes / (panels * panel_bytes(depth));
    return choose_block("block", usual_block({m, panels}, 1, kTasks));
  }

  /// Prefetches the next of whichever is used up first: a panel, a block of panels, or one matrix
  /// of a batch.
  void prefetch_b(const BlockLoops& loops, bool is_b_one_block) {
    Axes matrices = batch_;
    std::erase_if(matrices, [&](const Axis& axis) { return !depends_on(b(), axis); });
    const Name loop = is_column_major_                      ? loops.over_tiles.back()
                      : is_b_one_block && !matrices.empty() ? matrices.back().name()
                                                            : loops.over_blocks.back();
    const bool has_next = is_column_major_ || !is_b_one_block || !matrices.empty();
    if (builder_.choose_flag(sum_, "prefetch", has_next)) {
      builder_.apply(root_, loop, Param::prefetch(packed(sum_, b_load_)));
    }
  }

  /// In a batch of small products with a task each, the tiles cut across A's memory in a way that
  /// the hardware prefetcher does not foresee. Each task therefore prefetches the next one's A.
  void prefetch_next_a(int64_t depth) {
    if (!row_ || batch_.empty() || depth_axes().empty() || is_nested()) return;
    const Access a_access = a();
    const bool is_dense =
        stride_of(a_access.position(), batch_.back().symbol) == row_->extent() * depth;
    if (is_dense && a_access.buffer->role == Role::Input &&
        builder_.choose_flag(sum_, "prefetch rows", true)) {
      builder_.apply(root_, batch_.back().name(), Param::prefetch(a_access.buffer->name));
    }
  }

  // ---- The depth in K blocks

  /// A task keeps its block's sums in memory, and packs and multiplies one K block at a time. That
  /// lets a block be wide however long the depth is.
  void in_k_blocks() {
    // A first-level cache and its prefetcher can follow this many rows of a streamed B at once.
    constexpr int64_t kStreams = 8;
    const int64_t k_block =
        streams_b()
            ? builder_.choose_number(sum_, "streams", kStreams, {4, 12, 16, 32})
            : builder_.choose_number(sum_, "slab", kKBlock, {64, 96, 128, 192, 384, 512, 1024});
    const int64_t unroll = choose_unroll();

    // The depth may have several axes. Those after `cut` fit in a K block whole, and `cut` is
    // split.
    const Axes depth = depth_axes();
    size_t cut = depth.size() - 1;
    int64_t inner_depth = 1;
    while (cut > 0 && inner_depth * typical(depth[cut].extent()) <= k_block) {
      inner_depth *= typical(depth[cut--].extent());
    }
    const int64_t length =
        round_up(balanced_factor(typical(depth[cut].extent()), k_block / inner_depth),
                 cut + 1 == depth.size() ? unroll : 1);

    const bool wants_a_packed = row_ && is_a_transposed_ && tiles_.n > kFewTiles;
    const TileCount block = choose_block("slab", block_for_k(inner_depth * length, wants_a_packed));
    const Name task = schedule_root(block, streams_b()).task;
    const bool packs_a = pack_operands("slab", wants_a_packed);
    builder_.compute_at(sum_, {root_, task});
    const Name k = depth[cut].name();
    builder_.split(sum_, k, length);
    const Names tiles = schedule_sum(joined(names_of(part(depth, 0, cut)), {outer(k)}),
                                     joined({inner(k)}, names_of(part(depth, cut + 1))), unroll);
    if (packs_b_per_task()) {
      place_packing(b_load_, {sum_, is_column_major_ ? tiles.back() : outer(k)});
    }
    if (packs_a) place_packing(a_load(), {sum_, is_column_major_ ? outer(k) : tiles[0]});
  }

  TileCount block_for_k(int64_t k_block, bool packs_a) const {
    constexpr int64_t kTasks = 8;
    constexpr int64_t kMostM = 72;
    if (streams_b()) {
      // Long pieces of a row stream best. But only a split-K gives tasks in another way than by
      // cutting up the rows, so without one the pieces have to be short.
      const int64_t piece_bytes = is_partial(sum_) && tile_.rows == 1 ? 16 << 10 : 2 << 10;
      return {tiles_.m, balanced_factor(tiles_.n, piece_bytes / panel_bytes(1))};
    }
    // Many rows in a block spread the cost of packing B, and many columns that of packing A.
    const int64_t panels = l2_bytes() / 2 / panel_bytes(k_block);
    return usual_block({kMostM, panels}, packs_a ? kMostM / 4 : kMostM, kTasks);
  }

  ScheduleBuilder& builder_;
  const Name& root_;
  const Name& sum_;
  const Stage& stage_ = builder_.stage(sum_);
  int64_t b_load_;
  std::optional<Dot::Instruction> dot_;
  /// The buffer that holds B before it is packed.
  Buffer b_buffer_ = b().buffer;
  bool is_b_constant_ = builder_.is_constant(b_buffer_);
  Axis column_ = non_unit_axes(stage_, AxisKind::Spatial).back();
  std::optional<Axis> row_;
  Axes batch_;
  /// The earlier product from whose rows A is made, as in attention.
  std::optional<Name> a_source_;
  /// Whether A is contiguous along a spatial axis, and not along the depth.
  bool is_a_transposed_ = false;
  bool packs_b_ = false;
  /// Whether the tiles of a block are computed a column at a time.
  bool is_column_major_ = false;
  int64_t lanes_ = 1;
  RegisterTile tile_;
  /// The size of the whole result, or for a nested product, of the part that is made at a time.
  TileCount tiles_;
};

/// Tensorizes a product of bytes with the target's dot-product instruction, if it has one.
std::optional<Dot::Instruction> try_tensorize(ScheduleBuilder& builder, const Name& sum) {
  using enum Dot::Instruction;
  const Stage& stage = builder.stage(sum);
  const auto operands = byte_operands(stage);
  const Axes depth = non_unit_axes(stage, AxisKind::Reduce);
  if (!operands || !varies_along_vectors(stage, operands->b) ||
      varies_along_vectors(stage, operands->a) || depth.empty()) {
    return std::nullopt;
  }
  const auto has = [&](const char* feature) { return contains(builder.machine.features, feature); };
  std::vector<Dot::Instruction> options{Vpmaddwd};
  if (has("ssse3") && builder.is_constant(operands->b.buffer)) options = {Vpmaddubsw, Vpmaddwd};
  if (has("avx512vnni") || has("avxvnni")) options = {Vpdpbusd};
  if (builder.machine.architecture == Architecture::AArch64) {
    if (!has("dotprod")) return std::nullopt;
    options = {Sdot};
  }
  const Dot::Instruction instruction =
      options.at(builder.choose_among(sum, "instruction", 0, sequence(0, options.size())));
  builder.apply(sum, depth.back().name(), Param::tensorize(instruction_name(instruction)));
  return instruction;
}

/// A small result of a long reduction, such as a filter's gradient, has too few tiles to share out
/// without each task reading much of both operands. Tasks then take a part of the depth each.
bool try_split_long_depth(ScheduleBuilder& builder, const Name& sum) {
  constexpr int64_t kMostParts = 8;
  const Stage& stage = builder.stage(sum);
  const auto is_constant = [&](const Access& access) { return builder.is_constant(access.buffer); };
  if (std::ranges::any_of(loads_of(stage), is_constant)) return false;
  // A part must take far longer than adding it to the others. With a single row, every term comes
  // from memory and is slow, so shorter parts will do.
  const int64_t least_depth = non_unit_axes(stage, AxisKind::Spatial).size() == 1 ? 256 : 1024;
  const int64_t most =
      std::clamp<int64_t>(typical_points(reduction_axes(stage)) / least_depth, 1, kMostParts);
  const bool is_small = typical(bytes_of(stage.target.buffer)) <= builder.machine.l2_bytes / 2;
  return try_split_k(builder, sum, most, is_small ? most : 1);
}

}  // namespace

bool try_schedule_product(ScheduleBuilder& builder, const Name& root, const Name& sum) {
  if (const auto dot = try_tensorize(builder, sum)) {
    CpuProduct(builder, root, sum, 0, dot).run();
    return true;
  }
  const Stage& stage = builder.stage(sum);
  const std::vector<Access> loads = loads_of(stage);
  const Axis column = non_unit_axes(stage, AxisKind::Spatial).back();
  const auto is_of_b = [&](const Access& access) { return depends_on(access, column); };
  const auto is_weight = [&](const Access& access) {
    return access.buffer->role == Role::Constant && is_of_b(access);
  };
  const bool decodes_b = loads.size() > 2 && !is_of_b(loads[0]) &&
                         std::all_of(loads.begin() + 1, loads.end(), is_weight);
  // After a split-K, `sum` only adds up the parts, and the product is the new stage's.
  if (!factors_of(stage) || is_conditional(stage.value) || (loads.size() != 2 && !decodes_b) ||
      is_of_b(loads[0]) == is_of_b(loads[1]) || try_split_long_depth(builder, sum)) {
    return false;
  }
  CpuProduct(builder, root, sum, is_of_b(loads[1]) ? 1 : 0, std::nullopt).run();
  return true;
}

}  // namespace minitvm::schedule
