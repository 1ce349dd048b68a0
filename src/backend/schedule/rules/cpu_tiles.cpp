#include "backend/schedule/rules/cpu_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/schedule/nests/assemble.h"
#include "backend/schedule/rules/cpu.h"
#include "support/base/checked.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// The numbers of rows to choose a tile for, in rising order. A number that is known only at run
/// time is often small, and then the unused rows of the last tile cost the most.
Ints likely_row_counts(const Dim& rows) {
  constexpr int64_t kFewest = 8;
  constexpr int64_t kMost = 32;
  if (rows.as_constant()) return {typical(rows)};
  return map_each(sequence(kFewest, kMost),
                  [&](int64_t n) { return std::min(n * common_factor(rows), typical(rows)); });
}

Ints up_to(int64_t most, const Dim& extent) {
  return sequence(1, std::clamp<int64_t>(extent.range().high, 1, most) + 1);
}

bool may_saturate(const Contraction& product) {
  return product.instruction != nullptr && !product.instruction->exact_alternative.empty();
}

/// Whether `tensorize` has made words of the elements of B, which packing can do on its way.
bool has_words(const Contraction& product) { return product.instruction != nullptr; }

}  // namespace

RegisterTile fastest_tile(const Ints& row_counts, int64_t vectors, const Ints& widths,
                          const Machine& machine, const Instruction* instruction) {
  const int64_t registers =
      machine.vector_registers - (instruction != nullptr ? instruction->spare_registers : 0);
  const int64_t rows_at_once = instruction != nullptr ? instruction->tile.rows : 1;
  constexpr int64_t kMaxRows = 8;  // each row takes a general register too
  RegisterTile best;
  double least = INFINITY;
  for (int64_t r = rows_at_once; r <= std::min(round_up(row_counts.back(), rows_at_once), kMaxRows);
       r += rows_at_once) {
    int64_t row_tiles = 0;
    for (const int64_t rows : row_counts) row_tiles += ceil_div(rows, r);
    for (const int64_t v : widths) {
      // An engine also keeps a register for itself, and needs one for a product.
      if ((r * v) + v + (loads_early(machine) ? r + 2 : 1) > registers) break;
      const RegisterTile tile{r, v};
      const double cycles =
          Core::cycles(tile.step()) * static_cast<double>(row_tiles * ceil_div(vectors, v));
      if (cycles < least) std::tie(least, best) = std::pair(cycles, tile);
    }
  }
  return best;
}

TiledProduct::TiledProduct(ScheduleBuilder& builder, Name root, Name sum, Contraction contraction,
                           std::optional<int64_t> most_rows)
    : builder(builder),
      root(std::move(root)),
      sum(std::move(sum)),
      product(std::move(contraction)) {
  fuse_rows();
  choose_tile(most_rows);
  // Packing makes B contiguous over the whole depth, so then only A can prevent a fuse.
  const auto dims = [&] { return packs_b_ ? Dims{access(product.a).position()} : dims_of(stage_); };
  if (!product.b.is_decoded()) fuse_contiguous(builder, this->sum, 0, AxisKind::Reduce, dims);
}

int64_t TiledProduct::panel_bytes(int64_t depth) const {
  return depth * panel_width() * size_of(product.b.buffer->dtype);
}

bool TiledProduct::are_b_rows_far_apart() const {
  constexpr int64_t kLeastRowBytes = 512;
  const int64_t row_bytes = typical(product.column.extent()) * size_of(product.b.buffer->dtype);
  return !product.b.is_in_panels && row_bytes >= kLeastRowBytes &&
         !Core(builder.machine).keeps_close(static_cast<double>(row_bytes * depth()));
}

bool TiledProduct::has_narrow_groups() const {
  constexpr int64_t kLineBytes = 64;
  if (!row_ || batch_.empty() || !product.b.is_constant || builder.is_nested(root)) return false;
  const auto stride = stride_of(access(product.a).position(), batch_.back().symbol);
  const int64_t bytes =
      stride.value_or(0).as_constant().value_or(0) * size_of(product.a.buffer->dtype);
  return bytes > 0 && bytes < 2 * kLineBytes;
}

// ---- Rows and the register tile

/// If A is transposed, only rows that are contiguous in it are fused, unless a consumer has fused
/// them already. The axes left over join the batch.
void TiledProduct::fuse_rows() {
  Axes rows;
  Axes run;
  for (const Axis& axis : rows_computed_together(builder, root, product.rows)) {
    if (product.a.is_transposed && !builder.is_nested(root) && !run.empty() &&
        !is_contiguous_over(access(product.a).position(), run.back(), axis)) {
      run.clear();
    }
    run.push_back(axis);
    if (spans_more(run, rows)) rows = run;
  }
  for (size_t i = 1; i < rows.size(); ++i) {
    for (const Name& stage : {root, sum}) builder.fuse(stage, {rows[0].name(), rows[i].name()});
  }
  for (const Axis& axis : spatial_axes(stage_)) {
    if (!rows.empty() && axis.name() == rows[0].name()) {
      row_ = axis;
    } else if (axis.name() != product.column.name()) {
      batch_.push_back(axis);
    }
  }
}

Dim TiledProduct::at_a_time(const Axis& axis, const Dims& extents) const {
  return extents.empty() ? axis.extent() : extents[builder.plan()[root].axis_position(axis.name())];
}

void TiledProduct::choose_tile(std::optional<int64_t> most_rows) {
  constexpr int64_t kMostVectors = 4;
  // An operand that no more than this many tiles share is not worth packing.
  constexpr int64_t kFewTiles = 4;
  const Machine& machine = builder.machine;
  const Dims extents =
      builder.is_nested(root) ? extents_at_a_time(builder.plan(), root, machine) : Dims();
  const Dim rows = row_ ? at_a_time(*row_, extents) : 1;
  const Dim columns = at_a_time(product.column, extents);
  const int64_t lanes = machine.vector_bytes / size_of(widened(product.sum_type));
  lanes_ = std::clamp<int64_t>(product.column.extent().range().high, 1,
                               product.b.is_decoded() ? lanes : builder.lanes(sum));
  const int64_t vectors = ceil_div(typical(columns), lanes_);
  const auto widths_up_to = [&](int64_t most, const Dim& limit) {
    Ints widths = up_to(most, limit);
    // Where the columns are made a part at a time, each part must start with a panel.
    const bool is_part = columns != product.column.extent();
    std::erase_if(widths, [&](int64_t width) { return is_part && vectors % width != 0; });
    // Ready panels are a power of two wide, and a tile must not straddle their edges.
    std::erase_if(widths, [&](int64_t width) {
      return product.b.is_in_panels && !std::has_single_bit(static_cast<uint64_t>(width));
    });
    return widths;
  };

  const RegisterTile usual =
      fastest_tile(most_rows ? Ints{std::min(typical(rows), *most_rows)} : likely_row_counts(rows),
                   vectors, widths_up_to(kMostVectors, vectors), machine, product.instruction);
  const int64_t tallest = std::max<int64_t>((machine.vector_registers / 2) - 2, 8);
  tile_.rows = builder.choose_number(sum, "rows", usual.rows, up_to(tallest, rows));
  tile_.vectors = builder.choose_number(
      sum, "vectors", usual.vectors,
      widths_up_to(usual.rows == 1 ? 2 * kMostVectors : kMostVectors, ceildiv(columns, lanes_)));
  tiles_ = {ceil_div(typical(rows), tile_.rows), ceil_div(vectors, tile_.vectors)};

  const int64_t all_rows = row_ ? typical(row_->extent()) : 1;
  // A B that the task has just made for itself is in the cache already.
  const bool is_b_at_hand =
      product.b.buffer->role == Role::Local && builder.is_nested(product.b.buffer->name);
  const bool is_b_reused = all_rows > (are_b_rows_far_apart() ? 1 : kFewTiles) * tile_.rows;
  packs_b_ =
      !product.b.is_in_panels && (product.b.is_constant || has_words(product) ||
                                  !has_unit_stride(access(product.b), product.column) ||
                                  (!is_b_at_hand && builder.choose_flag(sum, "pack", is_b_reused)));
}

// ---- Making the loops

TiledProduct::TileLoops TiledProduct::split_into_tiles(const Name& stage) {
  const Name& n = product.column.name();
  TileLoops made{{outer(n)}, {outer(inner(n)), inner(inner(n))}};
  builder.split(stage, n, panel_width());
  // Requantizing is a long chain of dependent operations. If a tile's row is one wide vector, the
  // chains of its machine vectors are interleaved, and so overlap.
  const bool is_one_vector =
      may_saturate(product) && mod(product.column.extent(), panel_width()) == 0;
  builder.split(stage, inner(n), is_one_vector ? panel_width() : lanes_);
  if (row_) {
    builder.split(stage, row_->name(), tile_.rows);
    made = {joined({outer(row_->name())}, made.over_tiles),
            joined({inner(row_->name())}, made.inside_tile)};
  }
  builder.unroll(stage, part(made.inside_tile, 0, made.inside_tile.size() - 1));
  builder.vectorize(stage, made.inside_tile.back());
  return made;
}

Names TiledProduct::in_tile_order(Names loops) const {
  if (is_column_major_) std::ranges::reverse(loops);
  return loops;
}

BlockLoops TiledProduct::schedule_root(TileCount block, bool usually_column_major) {
  const bool has_two_axes = tiles_.m > 1 && tiles_.n > 1;
  is_column_major_ =
      has_two_axes && builder.choose_flag(sum, "tiles go down", usually_column_major);
  const auto [all_tiles, inside_tile] = split_into_tiles(root);
  builder.split(root, all_tiles.back(), block.n);
  if (row_) builder.split(root, all_tiles[0], block.m);
  Names order = map_each(all_tiles, outer);
  if (!has_two_axes || builder.choose_flag(sum, "blocks go down", true))
    std::ranges::reverse(order);
  Names around = joined(names_of(batch_), order);
  if (has_narrow_groups()) {  // each block of pixels goes through all groups while it is cached
    std::erase(around, batch_.back().name());
    around.push_back(batch_.back().name());
  }
  const Names tiles = map_each(all_tiles, inner);
  builder.reorder(root, joined(joined(around, in_tile_order(tiles)), inside_tile));
  return {map_each(all_tiles, outer), tiles, around.back(), around};
}

bool TiledProduct::pack_operands(const Name& prefix, bool usually_packs_a) {
  const auto& [rows, column, a, b, sum_type, instruction] = product;
  const bool packs_a = row_ && instruction == nullptr && !depth_axes().empty() && tiles_.n > 1 &&
                       builder.choose_flag(sum, prefix + ".pack rows", usually_packs_a);
  for (const int64_t load : packs_b_ ? joined({b.load}, b.parameters) : Ints()) {
    builder.apply(sum, column.name(), Param::pack(load, panel_width()));
  }
  if (packs_a) builder.apply(sum, row_->name(), Param::pack(a.load, tile_.rows));
  // Otherwise the library would hold a computed constant twice, as it is and packed.
  if ((b.is_constant || has_words(product)) && b.buffer->role == Role::Local &&
      !builder.stage(b.buffer->name).combiner) {
    builder.apply(b.buffer->name, Param::compute_inline());
  }
  return packs_a;
}

void TiledProduct::place_packing(const Operand& operand, const LoopRef& place) {
  const Name stage = packed(sum, operand.load);
  schedule_inside(builder, stage, place, builder.stage(stage).axes.size() - 1);
}

int64_t TiledProduct::choose_unroll() {
  constexpr int64_t kUnroll = 4;
  // nests/saturation.h needs a plain loop over the depth, and a domain may cut that loop short.
  if (may_saturate(product) || !always(stage_.domain)) return 1;
  const Axes depth = depth_axes();
  const int64_t extent = depth.empty() ? 1 : depth.back().extent().as_constant().value_or(1);
  Ints options{1, 2, 3, kUnroll, 8};
  std::erase_if(options, [&](int64_t factor) { return extent % factor != 0; });
  // A float convolution with a large tile has a long loop already, and runs best unrolled less.
  constexpr int64_t kLargeTile = 14;
  const bool is_long = product.b.is_constant && product.instruction == nullptr &&
                       non_unit_axes(stage_, AxisKind::Reduce).size() > 1 &&
                       tile_.rows * tile_.vectors >= kLargeTile;
  // A matrix instruction's tile fills the registers, so LLVM would spill what it loads early.
  const bool is_full = has_words(product) && product.instruction->tile.rows > 1;
  const int64_t wanted = is_full || loads_early(builder.machine) ? 1 : is_long ? 2 : kUnroll;
  const bool is_whole = product.b.is_decoded() ||
                        (has_words(product) && product.instruction->depth == 2 && extent < kUnroll);
  const int64_t usual = is_whole ? options.back() : contains(options, wanted) ? wanted : 1;
  return builder.choose_number(sum, "unroll", usual, options);
}

Names TiledProduct::schedule_sum(const Names& k_blocks, Names steps, int64_t unroll) {
  const auto [tiles, inside_tile] = split_into_tiles(sum);
  if (unroll > 1 && !steps.empty()) {
    const Name last = std::exchange(steps.back(), outer(steps.back()));
    builder.split(sum, last, unroll);
    builder.unroll(sum, {inner(last)});
    steps.push_back(inner(last));
  }
  const Names around = joined(joined(names_of(batch_), k_blocks), in_tile_order(tiles));
  builder.reorder(sum, joined(joined(around, steps), inside_tile));
  return tiles;
}

void TiledProduct::sum_whole_tiles(const BlockLoops& loops) {
  builder.compute_at(sum, {root, in_tile_order(loops.over_tiles).back()});
  schedule_sum({}, names_of(depth_axes()), choose_unroll());
}

}  // namespace minitvm::schedule
