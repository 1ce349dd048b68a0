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

/// A register tile's loops, which hold nothing but each other and one store.
struct Tile {
  For rows;
  /// The last of these is the vector loop.
  std::vector<For> columns;
  Store store;
};

bool moves(const Store& store, const For& loop) {
  return mentions(store.target.position(), loop.variable);
}

bool depends_on(const Expr& word, const For& loop) {
  return std::ranges::any_of(dims_of(word),
                             [&](const Dim& dim) { return mentions(dim, loop.variable); });
}

std::optional<Tile> as_tile(const Stmt& outermost, const Machine& machine) {
  std::vector<For> loops;
  const Stmt* stmt = &outermost;
  for (; stmt->as<For>() != nullptr && stmt->body.size() == 1; stmt = stmt->body.data()) {
    loops.push_back(*stmt->as<For>());
  }
  const auto* store = stmt->as<Store>();
  const Dot* dot = store != nullptr ? store->value->as<Dot>() : nullptr;
  if (dot == nullptr || dot->instruction->tile.rows != 2 ||
      !dot->instruction->is_available_on(machine) || loops.size() < 2) {
    return std::nullopt;
  }
  const Tile tile{loops[0], part(loops, 1), *store};
  const Expr& b = store->value->operands[0];
  const Expr& a = store->value->operands[1];
  const auto is_column = [&](const For& loop) {
    return loop.mode != LoopMode::Serial && !depends_on(a, loop) &&
           (moves(*store, loop) || loop.extent == 1);
  };
  const bool fits = tile.rows.mode == LoopMode::Unrolled && moves(*store, tile.rows) &&
                    !depends_on(b, tile.rows) && std::ranges::all_of(tile.columns, is_column) &&
                    loops.back().mode == LoopMode::Vector && loops.back().extent == kLanes;
  return fits ? std::optional(tile) : std::nullopt;
}

Block inside(const std::vector<For>& loops, Block block) {
  for (const For& loop : std::views::reverse(loops)) block = {{loop, std::move(block)}};
  return block;
}

struct PairedRows {
  Block trades;
  Block step;
};

PairedRows in_pairs(const Tile& tile) {
  const auto& [rows, columns, store] = tile;
  const auto sum_at = [&](const Substitution& at) {
    return Access{tile.store.target.buffer, substitute(tile.store.target.index, at)};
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
  return {trades, step};
}

/// If the statement is the loops over the depth around a tile, this rewrites the tile in place,
/// and gives the trades that must go around the statement.
std::optional<Block> try_pair(Stmt& outermost, const Machine& machine) {
  std::vector<For> depth;
  for (Stmt* stmt = &outermost; stmt->as<For>() != nullptr && !stmt->body.empty();
       stmt = &stmt->body.back()) {
    const auto is_hint = [](const Stmt& each) { return each.as<Prefetch>() != nullptr; };
    depth.push_back(*stmt->as<For>());
    if (!std::all_of(stmt->body.begin(), stmt->body.end() - 1, is_hint)) break;
    const std::optional<Tile> tile = as_tile(stmt->body.back(), machine);
    if (!tile) continue;
    if (std::ranges::any_of(depth, [&](const For& loop) { return moves(tile->store, loop); }))
      break;
    const auto [trades, step] = in_pairs(*tile);
    stmt->body.pop_back();
    append(stmt->body, step);
    return trades;
  }
  return std::nullopt;
}

}  // namespace

void pair_rows_of_tiles(Block& block, const Machine& machine) {
  Block made;
  for (Stmt& stmt : block) {
    const std::optional<Block> trades = try_pair(stmt, machine);
    if (!trades) pair_rows_of_tiles(stmt.body, machine);
    append(made, trades.value_or(Block()));
    made.push_back(std::move(stmt));
    append(made, trades.value_or(Block()));
  }
  block = std::move(made);
}

}  // namespace minitvm::schedule
