// A matrix instruction of Arm's updates a square of four sums, which it keeps in one register. A
// register tile has four sums of one row in each register. Two such rows are two squares, if the
// second half of the one trades places with the first half of the other:
//
//   a0 a1 a2 a3    becomes    a0 a1 b0 b1
//   b0 b1 b2 b3               a2 a3 b2 b3
//
// The halves are traded before the loops over the depth, and traded back after them.

#include "backend/schedule/nests/matrix_tiles.h"

#include <ranges>

#include "backend/ir/instructions.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kLanes = 4;

/// Loops that hold nothing but each other, and one store.
struct PerfectNest {
  /// The sums stay the same over these.
  std::vector<For> depth;
  For rows;
  /// These take the tile's columns. The last is the vector loop.
  std::vector<For> columns;
  Store store;
};

bool depends_on(const Expr& word, const For& loop) {
  return std::ranges::any_of(dims_of(word),
                             [&](const Dim& dim) { return mentions(dim, loop.variable); });
}

std::optional<PerfectNest> tile_in(const Stmt& outermost, const Machine& machine) {
  std::vector<For> loops;
  const Stmt* stmt = &outermost;
  for (; stmt->as<For>() != nullptr && stmt->body.size() == 1; stmt = stmt->body.data()) {
    loops.push_back(*stmt->as<For>());
  }
  const auto* store = stmt->as<Store>();
  const Dot* dot = store != nullptr ? store->value->as<Dot>() : nullptr;
  if (dot == nullptr || dot->instruction->tile.rows != 2 ||
      !dot->instruction->is_available_on(machine)) {
    return std::nullopt;
  }
  const Dim position = store->target.position();
  const auto moves_sums = [&](const For& loop) { return mentions(position, loop.variable); };
  const size_t first = std::ranges::find_if(loops, moves_sums) - loops.begin();
  if (first + 2 > loops.size()) return std::nullopt;
  const PerfectNest nest{part(loops, 0, first), loops[first], part(loops, first + 1), *store};

  const Expr& b = store->value->operands[0];
  const Expr& a = store->value->operands[1];
  const auto is_column = [&](const For& loop) {
    return loop.mode != LoopMode::Serial && !depends_on(a, loop) &&
           (moves_sums(loop) || loop.extent == 1);
  };
  const For& lanes = loops.back();
  const bool fits = nest.rows.mode == LoopMode::Unrolled && !depends_on(b, nest.rows) &&
                    std::ranges::all_of(nest.columns, is_column) &&
                    lanes.mode == LoopMode::Vector && lanes.extent == kLanes;
  return fits ? std::optional(nest) : std::nullopt;
}

Block inside(const std::vector<For>& loops, Block block) {
  for (const For& loop : std::views::reverse(loops)) block = {{loop, std::move(block)}};
  return block;
}

Block with_paired_rows(const PerfectNest& nest) {
  const auto& [depth, rows, columns, store] = nest;
  const auto sum_at = [&](const Substitution& at) {
    return Access{nest.store.target.buffer, substitute(nest.store.target.index, at)};
  };
  const Symbol& lane = columns.back().variable;
  const int64_t count = rows.extent.constant_term();
  Block trades;
  Block step;
  for (int64_t row = 0; row + 1 < count; row += 2) {
    Mma mma{.dot = *store.value->as<Dot>(), .b = {store.value->operands[0]}};
    StoreAll trade;
    for (const int64_t i : {0, 1}) {
      mma.sums.push_back(sum_at({{rows.variable, row + i}}));
      mma.a.push_back(substitute(store.value->operands[1], {{rows.variable, row + i}}));
      const Access upper = sum_at({{rows.variable, row}, {lane, 2 + i}});
      const Access lower = sum_at({{rows.variable, row + 1}, {lane, i}});
      append(trade.results,
             {{upper, load(lower.buffer, lower.index)}, {lower, load(upper.buffer, upper.index)}});
    }
    append(trades, inside(part(columns, 0, columns.size() - 1), {{trade}}));
    append(step, inside(columns, {{mma}}));
  }
  if (count % 2 == 1)
    append(step, inside(columns, substitute({{store}}, {{rows.variable, count - 1}})));
  return joined(joined(trades, inside(depth, step)), trades);
}

}  // namespace

void pair_rows_of_tiles(Block& block, const Machine& machine) {
  Block made;
  for (Stmt& stmt : block) {
    if (const auto nest = tile_in(stmt, machine)) {
      append(made, with_paired_rows(*nest));
    } else {
      pair_rows_of_tiles(stmt.body, machine);
      made.push_back(std::move(stmt));
    }
  }
  block = std::move(made);
}

}  // namespace minitvm::schedule
