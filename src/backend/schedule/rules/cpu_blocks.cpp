// The rule for a product whose weights are quantized in blocks. lower/block_product.h shows its two
// stages. The weights already lie in panels, so nothing is packed.
//
//   parallel for each tile of columns and each block of rows:
//     for each tile of those rows:
//       for each group of the depth:
//         sum the group's products in a register tile of integers
//         scale those, and add them to the tile's floats
//       run the epilogue
//
// With one row the time goes into reading the weights. A task then reads one panel from start to
// end, and prefetches the next.

#include "backend/ir/instructions.h"
#include "backend/schedule/analysis.h"
#include "backend/schedule/cost/core.h"
#include "backend/schedule/rules/cpu.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

RegisterTile choose_block_tile(ScheduleBuilder& builder, const Name& sum, const Name& dots) {
  constexpr int64_t kPanel = 16;
  const int64_t lanes = builder.lanes(dots);
  const int64_t rows = typical(builder.stage(sum).axes[0].extent());
  // A tile is held twice, as integers and as floats, and both take three quarters of the registers.
  // It is tall, so that unpacking a vector of weights serves many rows.
  constexpr int64_t kRows = 6;
  const int64_t vectors = rows == 1 ? kPanel / lanes : builder.machine.vector_registers / 16;
  return {builder.choose_number(sum, "rows", balanced_factor(rows, kRows),
                                rows == 1 ? Ints{1} : Ints{2, 3, 4, 5, 8}),
          builder.choose_number(sum, "vectors", vectors, {1, 2, 4})};
}

/// Splits a stage's rows and columns into tiles, and gives the loops inside a tile.
Names split_block_tile(ScheduleBuilder& builder, const Name& stage, const RegisterTile& tile,
                       int64_t lanes) {
  const Names axes = names_of(spatial_axes(builder.stage(stage)));
  builder.split(stage, axes[0], tile.rows);
  builder.split(stage, axes.back(), tile.vectors * lanes);
  builder.split(stage, inner(axes.back()), lanes);
  const Names loops{inner(axes[0]), outer(inner(axes.back())), inner(inner(axes.back()))};
  builder.unroll(stage, part(loops, 0, 2));
  builder.vectorize(stage, loops[2]);
  return loops;
}

}  // namespace

bool try_schedule_blocks(ScheduleBuilder& builder, const Name& root, const Name& sum) {
  const Names producers = builder.private_producers(sum);
  if (producers.size() != 1 || builder.stage(producers[0]).value->as<Dot>() == nullptr)
    return false;
  const Name& dots = producers[0];
  builder.scheduled.insert(dots);
  const RegisterTile tile = choose_block_tile(builder, sum, dots);
  const int64_t lanes = builder.lanes(dots);

  const Names axes = names_of(builder.stage(sum).axes);
  const Name row_tile = outer(axes[0]);
  const Name column_tile = outer(axes[1]);
  const Names in_root = split_block_tile(builder, root, tile, lanes);
  builder.split(root, row_tile, builder.choose_number(sum, "block.down", 16, {4, 8, 32, 64}));
  builder.reorder(root, joined({column_tile, outer(row_tile), inner(row_tile)}, in_root));
  builder.parallel(root, {column_tile, outer(row_tile)});

  builder.compute_at(sum, {root, inner(row_tile)});
  const Names in_sum = split_block_tile(builder, sum, tile, lanes);
  builder.reorder(sum, joined({row_tile, column_tile, axes[2], axes[3]}, in_sum));

  const Names own = names_of(builder.stage(dots).axes);
  builder.compute_at(dots, {sum, axes[3]});
  const Names in_dots = split_block_tile(builder, dots, tile, lanes);
  builder.unroll(dots, {own[4]});
  builder.reorder(dots, joined({outer(own[0]), own[1], own[2], outer(own[3]), own[4]}, in_dots));

  if (!builder.choose_flag(sum, "prefetch", tile.rows == 1)) return true;
  for (const Access& access : joined(loads_of(builder.stage(dots)), loads_of(builder.stage(sum)))) {
    if (access.buffer->role == Role::Constant) {
      builder.apply(root, column_tile, Param::prefetch(access.buffer->name));
    }
  }
  return true;
}

}  // namespace minitvm::schedule
