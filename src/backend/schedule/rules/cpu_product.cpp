// The rule for contractions on a CPU. It chooses an instruction, and then one of five ways to put
// the register tiles of cpu_tiles.h into loops:
//
//   in_one_pass       A task's block is sized so that its panels stay in the second-level cache
//                     while the rows of A stream past. Each tile goes straight to the epilogue.
//   in_k_blocks       The depth is so long that whole panels would not fit the cache.
//   along_signal      A window slides along the rows. Each task pads its own piece of them.
//   after_chain       Each task first makes its own rows of A, as chains.h describes.
//   inside_consumer   The product is itself part of a chain.

#include <algorithm>

#include "backend/schedule/rules/chains.h"
#include "backend/schedule/rules/cpu.h"
#include "backend/schedule/rules/cpu_tiles.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// With K blocks of this length, a tile's rows of A fit the first-level cache.
constexpr int64_t kKBlock = 256;

int64_t l2_bytes(const TiledProduct& p) { return p.builder.machine.l2_bytes; }
bool packs_b_per_task(const TiledProduct& p) { return p.packs_b() && !p.product.b.is_constant; }
/// Such a B is read a few long rows at a time, in the order of memory.
bool streams_b(const TiledProduct& p) { return !p.packs_b() && p.are_b_rows_far_apart(); }

// ---- Blocks

/// The block of one task. It is at most `limit`, and is cut smaller until there are about `tasks`
/// blocks: first along the rows, though not below `least_m`, and then along the columns.
TileCount usual_block(const TiledProduct& p, TileCount limit, int64_t least_m, int64_t tasks) {
  const TileCount& all = p.tiles();
  const int64_t blocks_wanted = ceil_div(tasks, typical_points(p.batch()));
  const int64_t column_blocks = ceil_div(all.n, std::max<int64_t>(limit.n, 1));
  const int64_t m_wanted = all.m / ceil_div(blocks_wanted, column_blocks);
  // An unknown number of rows may turn out small, and they must still make several tasks.
  constexpr int64_t kLikelyRows = 64;
  const bool has_open_rows = p.row() && !p.row()->extent().as_constant();
  if (has_open_rows && column_blocks == 1)
    limit.m = std::min(limit.m, ceil_div(kLikelyRows / 2, p.tile().rows));
  const int64_t m = balanced_factor(all.m, std::min(limit.m, std::max(m_wanted, least_m)));
  const int64_t n_wanted = all.n / ceil_div(blocks_wanted, ceil_div(all.m, m));
  // An unknown number of rows may turn out large, and each block then has to pay for its packing.
  const bool may_be_tall = has_open_rows && packs_b_per_task(p);
  return {may_be_tall ? least_m : m, balanced_factor(all.n, std::min(limit.n, n_wanted))};
}

TileCount choose_block(const TiledProduct& p, const Name& prefix, TileCount usual) {
  constexpr int64_t kMostTiles = 256;
  const auto side = [&](const Name& what, const Dim& extent, int64_t tiles, int64_t length) {
    const bool is_known = extent.as_constant().has_value();
    const Ints options = candidate_sizes(is_known ? std::min(tiles, kMostTiles) : kMostTiles);
    const int64_t chosen = p.builder.choose_number(p.sum, prefix + what, length, options);
    return is_known ? balanced_factor(tiles, chosen) : chosen;
  };
  return {side(".down", p.row() ? p.row()->extent() : 1, p.tiles().m, usual.m),
          side(".across", p.product.column.extent(), p.tiles().n, usual.n)};
}

/// How many panels of B a block can keep in the cache. A constant B comes from main memory, so the
/// cache must also hold the block that is being prefetched.
int64_t panels_in_cache(const TiledProduct& p) {
  const int64_t room = l2_bytes(p) / (packs_b_per_task(p) ? 2 : 4);
  return std::clamp<int64_t>(room / p.panel_bytes(p.depth()), 1, p.tiles().n);
}

// ---- Prefetching

/// Prefetches the next of whichever is used up first: a panel, a block of panels, or one matrix of
/// a batch.
void prefetch_b(const TiledProduct& p, const BlockLoops& loops, bool is_b_one_block) {
  if (!p.product.b.is_constant || p.depth_axes().empty()) return;
  Axes matrices = p.batch();
  std::erase_if(matrices,
                [&](const Axis& axis) { return !depends_on(p.access(p.product.b), axis); });
  const Name loop = p.is_column_major()                   ? loops.over_tiles.back()
                    : is_b_one_block && !matrices.empty() ? matrices.back().name()
                                                          : loops.over_blocks.back();
  const bool has_next = p.is_column_major() || !is_b_one_block || !matrices.empty();
  if (p.builder.choose_flag(p.sum, "prefetch", has_next)) {
    p.builder.apply(
        p.root, loop,
        Param::prefetch(p.packs_b() ? packed(p.sum, p.product.b.load) : p.product.b.buffer->name));
  }
}

/// In a batch of small products with a task each, the tiles cut across A's memory in a way that the
/// hardware prefetcher does not foresee. Each task therefore prefetches the next one's A.
void prefetch_next_a(const TiledProduct& p) {
  if (!p.row() || p.batch().empty() || p.depth_axes().empty()) return;
  const Access a = p.access(p.product.a);
  const Axis& matrix = p.batch().back();
  const bool is_dense = stride_of(a.position(), matrix.symbol) == p.row()->extent() * p.depth();
  if (is_dense && a.buffer->role == Role::Input &&
      p.builder.choose_flag(p.sum, "prefetch rows", true)) {
    p.builder.apply(p.root, matrix.name(), Param::prefetch(a.buffer->name));
  }
}

/// An epilogue reads a few lines from each of a tile's rows, which the hardware prefetcher does not
/// foresee. They are therefore asked for before the tile's depth runs. With a constant B, that
/// would compete with its own prefetches.
void prefetch_for_epilogue(const TiledProduct& p, const BlockLoops& loops) {
  const Stage& root = p.builder.stage(p.root);
  Names large;
  for (const auto& [buffer, index] : loads_of(root)) {
    if (buffer->role == Role::Input && !contains(large, buffer->name) &&
        !is_conditional(root.value) && has_unit_stride({buffer, index}, root.axes.back()) &&
        !Core(p.builder.machine).keeps_close(static_cast<double>(typical(bytes_of(buffer))))) {
      large.push_back(buffer->name);
    }
  }
  if (large.empty() || !p.row() || p.product.b.is_constant ||
      !p.builder.choose_flag(p.sum, "prefetch epilogue", true)) {
    return;
  }
  const Name& tile = p.is_column_major() ? loops.over_tiles[0] : loops.over_tiles.back();
  for (const Name& buffer : large) p.builder.apply(p.root, tile, Param::prefetch(buffer));
}

// ---- One pass over the depth

TileCount block_for_one_pass(const TiledProduct& p, int64_t panels, bool keeps_panel_in_l1) {
  constexpr int64_t kTasks = 16;
  // A task that streams this much of B takes far longer than starting it does.
  constexpr int64_t kTaskBytes = 256 << 10;
  // A panel that a task packs itself should serve this many tiles.
  constexpr int64_t kTilesPerPacking = 32;
  constexpr int64_t kTilesPerGroup = 4;
  if (p.has_narrow_groups()) return {balanced_factor(p.tiles().m, kTilesPerGroup), panels};
  if (packs_b_per_task(p)) return usual_block(p, {INT64_MAX, panels}, kTilesPerPacking, kTasks);
  if (keeps_panel_in_l1) {  // the block's rows of A are read again for each panel
    const int64_t tile_bytes = p.depth() * p.tile().rows * size_of(p.product.b.buffer->dtype);
    const int64_t m = std::max<int64_t>(l2_bytes(p) / 8 / tile_bytes, 1);
    return usual_block(p, {m, panels}, 1, kTasks / 4);
  }
  return usual_block(p, {kTaskBytes / (panels * p.panel_bytes(p.depth())), panels}, 1, kTasks);
}

void in_one_pass(TiledProduct& p) {
  const auto& [rows, column, a, b, sum_type, instruction] = p.product;
  const int64_t panels = panels_in_cache(p);
  // If all of B is one block, there is no next block to prefetch. Tiles then run down one panel at
  // a time, which stays in the first-level cache while the next panel is prefetched.
  const bool keeps_panel_in_l1 = b.is_constant && panels == p.tiles().n && panels > 1 &&
                                 p.panel_bytes(p.depth()) <= p.builder.machine.l1_bytes;
  const TileCount block =
      choose_block(p, "block", block_for_one_pass(p, panels, keeps_panel_in_l1));
  const BlockLoops loops = p.schedule_root(block, keeps_panel_in_l1);
  p.builder.parallel(p.root, loops.around);
  const bool packs_a = p.pack_operands("block", false);
  p.sum_whole_tiles(loops);
  const Names& tiles = loops.over_tiles;
  if (packs_a) p.place_packing(a, {p.root, p.is_column_major() ? loops.block : tiles[0]});
  if (packs_b_per_task(p))
    p.place_packing(b, {p.root, p.is_column_major() ? tiles.back() : loops.block});
  prefetch_b(p, loops, p.tiles().n <= block.n);
  prefetch_for_epilogue(p, loops);
  if (!packs_a && p.tiles().m <= block.m && p.tiles().n <= block.n) prefetch_next_a(p);
}

// ---- The depth in K blocks

bool choose_k_blocks(const TiledProduct& p) {
  // One pass needs this much second-level cache for each step of the depth.
  constexpr int64_t kL2BytesPerDepth = 512;
  const int64_t longest = p.product.a.is_transposed ? kKBlock : l2_bytes(p) / kL2BytesPerDepth;
  const bool is_long = !p.product.b.is_constant && p.depth() > longest;
  return p.depth() > kKBlock / 2 && p.builder.choose_flag(p.sum, "slabs", is_long || streams_b(p));
}

TileCount block_for_k(const TiledProduct& p, int64_t k_block, bool packs_a) {
  constexpr int64_t kTasks = 8;
  constexpr int64_t kMostM = 72;
  if (streams_b(p)) {
    // Long pieces of a row stream best. But only a split-K gives tasks in another way than by
    // cutting up the rows, so without one the pieces have to be short.
    const bool is_split = p.builder.plan()[p.sum].is_partial;
    const int64_t piece_bytes = is_split && p.tile().rows == 1 ? 16 << 10 : 2 << 10;
    return {p.tiles().m, balanced_factor(p.tiles().n, piece_bytes / p.panel_bytes(1))};
  }
  // Many rows in a block spread the cost of packing B, and many columns that of packing A.
  const int64_t panels = l2_bytes(p) / 2 / p.panel_bytes(k_block);
  const TileCount block = usual_block(p, {kMostM, panels}, packs_a ? kMostM / 4 : kMostM, kTasks);
  // Packing a tile of A takes longer than multiplying it by a panel. So a small result is rather
  // shared among few tasks, by its rows, than cut into blocks of one panel.
  constexpr int64_t kLeastPanels = 8;
  const int64_t least_n = balanced_factor(p.tiles().n, std::min(panels, kLeastPanels));
  if (!packs_a || block.n > 1 || least_n == 1) return block;
  const bool is_one_task = typical_points(p.batch()) == 1 && least_n == p.tiles().n;
  return {is_one_task ? std::min(block.m, ceil_div(p.tiles().m, 2)) : block.m, least_n};
}

/// A task keeps its block's sums in memory, and packs and multiplies one K block at a time. That
/// lets a block be wide however long the depth is.
void in_k_blocks(TiledProduct& p) {
  // A first-level cache and its prefetcher can follow this many rows of a streamed B at once.
  constexpr int64_t kStreams = 8;
  // An A that no more than this many tiles share is not worth packing.
  constexpr int64_t kFewTiles = 4;
  ScheduleBuilder& builder = p.builder;
  const int64_t k_block =
      streams_b(p)
          ? builder.choose_number(p.sum, "streams", kStreams, {4, 12, 16, 32})
          : builder.choose_number(p.sum, "slab", kKBlock, {64, 96, 128, 192, 384, 512, 1024});
  const int64_t unroll = p.choose_unroll();

  // The depth may have several axes. Those after `cut` fit in a K block whole, and `cut` is split.
  const Axes depth = p.depth_axes();
  size_t cut = depth.size() - 1;
  int64_t inner_depth = 1;
  while (cut > 0 && inner_depth * typical(depth[cut].extent()) <= k_block) {
    inner_depth *= typical(depth[cut--].extent());
  }
  const int64_t length =
      round_up(balanced_factor(typical(depth[cut].extent()), k_block / inner_depth),
               cut + 1 == depth.size() ? unroll : 1);

  const bool wants_a_packed = p.row() && p.product.a.is_transposed && p.tiles().n > kFewTiles;
  const TileCount block =
      choose_block(p, "slab", block_for_k(p, inner_depth * length, wants_a_packed));
  const BlockLoops loops = p.schedule_root(block, streams_b(p));
  builder.parallel(p.root, loops.around);
  const bool packs_a = p.pack_operands("slab", wants_a_packed);
  builder.compute_at(p.sum, {p.root, loops.block});
  const Name k = depth[cut].name();
  builder.split(p.sum, k, length);
  const Names tiles = p.schedule_sum(joined(names_of(part(depth, 0, cut)), {outer(k)}),
                                     joined({inner(k)}, names_of(part(depth, cut + 1))), unroll);
  if (packs_b_per_task(p)) {
    p.place_packing(p.product.b, {p.sum, p.is_column_major() ? tiles.back() : outer(k)});
  }
  if (packs_a) p.place_packing(p.product.a, {p.sum, p.is_column_major() ? outer(k) : tiles[0]});
}

// ---- Chains. A task with so few rows could not pay for packing B, so B is packed once for all,
// unless one task has all the rows.

/// Makes a block of all the columns, and gives its loops.
BlockLoops whole_rows(TiledProduct& p, int64_t row_tiles, bool usually_column_major) {
  const BlockLoops loops = p.schedule_root({row_tiles, p.tiles().n}, usually_column_major);
  const bool packs_a = p.pack_operands("block", false);
  p.sum_whole_tiles(loops);
  if (packs_a) {
    p.place_packing(p.product.a, {p.root, p.is_column_major() ? loops.block : loops.over_tiles[0]});
  }
  if (packs_b_per_task(p) && (!p.row() || always(at_most(p.row()->extent(), kOwnRows)))) {
    p.place_packing(p.product.b,
                    {p.root, p.is_column_major() ? loops.over_tiles.back() : loops.block});
  }
  return loops;
}

void inside_consumer(TiledProduct& p) {
  const BlockLoops loops = whole_rows(p, p.tiles().m, true);
  const auto b_bytes = static_cast<double>(typical(bytes_of(p.product.b.buffer)));
  if (!Core(p.builder.machine).keeps_close(b_bytes)) prefetch_b(p, loops, true);
}

void after_chain(ScheduleBuilder& builder, const Name& root, const Name& sum,
                 const Contraction& product, const Names& chain) {
  TiledProduct p(builder, root, sum, product, kOwnRows);
  const Ints options = candidate_sizes(std::min<int64_t>(p.tiles().m, 2 * kOwnRows));
  const int64_t tiles =
      builder.choose_number(sum, "own rows", ceil_div(kOwnRows, p.tile().rows), options);
  const BlockLoops loops = whole_rows(p, tiles, false);
  builder.parallel(root, loops.around);
  place_chain(builder, chain, {root, loops.block});
}

/// The chain has a sliding window, so a task goes through a strip of the image, a line at a time.
void after_image_chain(ScheduleBuilder& builder, const Name& root, const Name& sum,
                       const Contraction& product, const Names& chain, const Axis& y) {
  TiledProduct p(builder, root, sum, product);
  const Names around = whole_rows(p, p.tiles().m, false).around;
  const Names images = part(around, 0, index_of(around, y.name()));
  builder.split(root, y.name(), choose_strip(builder, sum, y.extent(), 1));
  builder.parallel(root, joined(images, {outer(y.name())}));
  place_chain(builder, chain, {root, inner(y.name())}, LoopRef{root, outer(y.name())});
}

/// Whether the product is a convolution over one long axis, such as the samples of a sound.
bool slides_along_signal(const Stage& stage, const Contraction& product) {
  if (!product.b.is_constant || !window_axis(stage, product.a.buffer) || product.rows.empty() ||
      non_unit_axes(stage, AxisKind::Reduce).size() != 2) {
    return false;
  }
  // An unknown length that upsampling has multiplied is usually far beyond its estimate.
  const Dim& length = product.rows.back().extent();
  return typical(length) >= (length.as_constant() ? 1024 : 256);
}

/// The whole signal is far larger than the cache, so a task takes a piece of it through every
/// panel. The piece is long enough to pay for reading the panels, and for the windows' overlap.
void along_signal(ScheduleBuilder& builder, const Name& root, const Name& sum, Contraction product,
                  const Names& chain) {
  product.rows = {product.rows.back()};
  const int64_t piece = std::clamp<int64_t>(typical(product.rows[0].extent()) / 8, 96, 192);
  TiledProduct p(builder, root, sum, product, piece);
  const int64_t tiles = builder.choose_number(sum, "piece", ceil_div(piece, p.tile().rows),
                                              candidate_sizes(2 * piece / p.tile().rows));
  const BlockLoops loops = whole_rows(p, tiles, true);
  builder.parallel(root, loops.around);
  const auto reduces = [&](const Name& name) { return builder.stage(name).is_reduction(); };
  if (std::ranges::none_of(chain, reduces)) place_chain(builder, chain, {root, loops.block});
}

// ---- What comes before the loops

/// Tensorizes the sum with one of the machine's instructions for its types, if there is one.
void choose_instruction(ScheduleBuilder& builder, const Name& sum, const Contraction& product) {
  const auto options = instructions_for(product, builder.machine);
  const Axes depth = non_unit_axes(builder.stage(sum), AxisKind::Reduce);
  if (options.empty() || depth.empty()) return;
  const int64_t chosen = builder.choose_among(sum, "instruction", 0, sequence(0, options.size()));
  builder.apply(sum, depth.back().name(), Param::tensorize(Name(options.at(chosen)->name)));
}

/// A small result of a long reduction, such as a filter's gradient, has too few tiles to share out
/// without each task reading much of both operands. Tasks then take a part of the depth each.
bool try_split_long_depth(ScheduleBuilder& builder, const Name& sum, const Contraction& product) {
  constexpr int64_t kMostParts = 8;
  if (product.a.is_constant || product.b.is_constant || product.instruction != nullptr)
    return false;
  const Stage& stage = builder.stage(sum);
  // A part must take far longer than adding it to the others. With a single row, every term comes
  // from memory and is slow, so shorter parts will do.
  const int64_t least_depth = non_unit_axes(stage, AxisKind::Spatial).size() == 1 ? 256 : 1024;
  const int64_t most =
      std::clamp<int64_t>(typical_points(reduction_axes(stage)) / least_depth, 1, kMostParts);
  const auto bytes = static_cast<double>(typical(bytes_of(stage.target.buffer)));
  return try_split_k(builder, sum, most, Core(builder.machine).keeps_close(bytes) ? most : 1);
}

}  // namespace

bool try_schedule_product(ScheduleBuilder& builder, const Name& root, const Name& sum) {
  std::optional<Contraction> product = contraction_of(builder.plan(), builder.stage(sum));
  // A tile has no registers to spare for decoding A, and reads B's parameters only in panels.
  if (!product || product->a.is_decoded() || (product->b.is_decoded() && !product->b.is_constant)) {
    return false;
  }
  choose_instruction(builder, sum, *product);
  product = contraction_of(builder.plan(), builder.stage(sum));  // it may now multiply words
  if (builder.is_nested(root)) {
    TiledProduct tiled(builder, root, sum, *product);
    inside_consumer(tiled);
    return true;
  }
  const Names chain = chain_before(builder, {root, sum});
  // B is packed before the tasks start, so a chain cannot make it.
  if (product->column.extent().as_constant() && !contains(chain, product->b.buffer->name) &&
      choose_chaining(builder, sum, product->a.buffer, chain)) {
    // The chain keeps its axes, so the product does too. A task's rows are then a box.
    Axes rows = std::exchange(product->rows, {});
    while (rows.size() > 1 && rows.back().extent() == 1) rows.pop_back();
    if (!rows.empty()) product->rows = {rows.back()};
    rows.size() >= 2 && has_window(builder, chain)
        ? after_image_chain(builder, root, sum, *product, chain, rows.rbegin()[1])
        : after_chain(builder, root, sum, *product, chain);
    return true;
  }
  if (product->column.extent().as_constant() && slides_along_signal(builder.stage(sum), *product)) {
    along_signal(builder, root, sum, *product, chain);
    return true;
  }
  // After a split-K, `sum` only adds up the parts, and the product is the new stage's.
  if (try_split_long_depth(builder, sum, *product)) return false;
  TiledProduct tiled(builder, root, sum, *product);
  choose_k_blocks(tiled) ? in_k_blocks(tiled) : in_one_pass(tiled);
  return true;
}

}  // namespace minitvm::schedule
