// The single-row version is the same loops with some sizes replaced by 1, so it gives the same
// bits. Its spare accumulators are never read, and LLVM removes them.

#include "backend/schedule/nests/single_row.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// The sizes which, when they are 1, clamp every value of `row` in the index to the same one.
Substitution collapsing_sizes(const Dim& index, const Symbol& row) {
  if (!mentions(index, row)) return {};
  Substitution ones;
  for (const Term& term : index.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (!mentions(dim_of(atom), row)) continue;
      for (const Symbol& symbol : symbols_of(dim_of(atom))) {
        if (!symbol.is_index()) ones.emplace(symbol, 1);
      }
    }
  }
  return mentions(substitute(index, ones), row) ? Substitution{} : ones;
}

}  // namespace

Block with_single_row_version(const Nest& nest) {
  Substitution ones;
  for_each_stmt(nest.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->mode != LoopMode::Unrolled || loop->extent == 1) return;
    for (const Access& access : loads_of(stmt.body)) {
      for (const Dim& index : access.index) ones.merge(collapsing_sizes(index, loop->variable));
    }
  });
  if (ones.empty()) return nest.body;
  Condition is_single;
  for (const auto& [size, one] : ones) is_single = is_single & equal(size, one);
  return {{When{is_single}, substitute(nest.body, ones)}, {When{!is_single}, nest.body}};
}

}  // namespace minitvm::schedule
