#pragma once

// What all the ways of scheduling a contraction on a CPU have in common. They follow the usual
// design of a GEMM. A register tile of C, a few rows by a few vectors, stays in registers while the
// depth runs. Each step loads vectors of B and broadcasts elements of A. B is packed into panels as
// wide as a tile, at compile time if it is constant. A task computes a block of tiles.

#include <optional>

#include "backend/schedule/contraction.h"
#include "backend/schedule/cost/core.h"
#include "backend/schedule/rules/builder.h"

namespace minitvm::schedule {

/// A size in register tiles, along the rows and along the columns.
struct TileCount {
  int64_t m = 1;
  int64_t n = 1;
};

/// The register tile with which the cost model takes the fewest cycles, in total, over one result
/// of each of the `row_counts`, which rise. `widths` are the numbers of vectors that it may have.
RegisterTile fastest_tile(const Ints& row_counts, int64_t vectors, const Ints& widths,
                          const Machine& machine, const kernel::Instruction* instruction = nullptr);

/// The loops of the root around its register tile. In each list, that over the rows comes first if
/// there are rows.
struct BlockLoops {
  Names over_blocks;
  Names over_tiles;
  /// The innermost of the loops over blocks, whose body is one block.
  Name block;
  /// All the loops down to that one.
  Names around;
};

/// A contraction `sum` with its epilogue `root`, once it has one axis of rows and a register tile.
class TiledProduct {
 public:
  /// The contraction's rows are fused into one axis. If it is known that only so many of them will
  /// be computed at a time, `most_rows` says so.
  TiledProduct(ScheduleBuilder& builder, Name root, Name sum, Contraction contraction,
               std::optional<int64_t> most_rows = std::nullopt);

  ScheduleBuilder& builder;
  const Name root;
  const Name sum;
  const Contraction product;

  const std::optional<kernel::Axis>& row() const { return row_; }
  const kernel::Axes& batch() const { return batch_; }
  kernel::Axes depth_axes() const { return reduction_axes(stage_); }
  int64_t depth() const { return typical_points(depth_axes()); }
  kernel::Access access(const Operand& operand) const { return loads_of(stage_)[operand.load]; }

  const RegisterTile& tile() const { return tile_; }
  /// The size of the whole result, or of the part that a nested product makes at a time.
  const TileCount& tiles() const { return tiles_; }
  int64_t panel_bytes(int64_t depth) const;
  bool packs_b() const { return packs_b_; }
  /// Whether each step down a column of the unpacked B would miss the cache.
  bool are_b_rows_far_apart() const;
  /// Whether the batch is the groups of a convolution, several of which share a cache line.
  bool has_narrow_groups() const;
  /// Whether the tiles of a block are computed a column at a time. `schedule_root` decides it.
  bool is_column_major() const { return is_column_major_; }

  /// Makes the root's loops over blocks and over their tiles. None is parallel yet.
  BlockLoops schedule_root(TileCount block, bool usually_column_major);
  /// Packs the operands that need it, and says whether A is among them.
  bool pack_operands(const Name& prefix, bool usually_packs_a);
  /// Packs an operand inside a loop, instead of all at once.
  void place_packing(const Operand& operand, const LoopRef& place);
  int64_t choose_unroll();
  /// Puts the reduction loops `k_blocks` around the sum's loops over tiles, and `steps` inside
  /// them. Gives the loops over tiles.
  Names schedule_sum(const Names& k_blocks, Names steps, int64_t unroll);
  /// Computes each tile in one pass over the depth, just before the root's epilogue takes it.
  void sum_whole_tiles(const BlockLoops& loops);

 private:
  struct TileLoops {
    Names over_tiles;
    Names inside_tile;
  };

  void fuse_rows();
  /// How much of an axis is computed at a time.
  Dim at_a_time(const kernel::Axis& axis, const Dims& extents) const;
  void choose_tile(std::optional<int64_t> most_rows);
  int64_t panel_width() const { return tile_.vectors * lanes_; }
  TileLoops split_into_tiles(const Name& stage);
  Names in_tile_order(Names loops) const;

  const kernel::Stage& stage_ = builder.stage(sum);
  std::optional<kernel::Axis> row_;
  kernel::Axes batch_;
  int64_t lanes_ = 1;
  RegisterTile tile_;
  TileCount tiles_;
  bool packs_b_ = false;
  bool is_column_major_ = false;
};

}  // namespace minitvm::schedule
