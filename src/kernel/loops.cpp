#include "kernel/loops.h"

namespace minitvm::kernel {
namespace {

template <class BlockType, class F>
void walk(BlockType& block, const F& visit) {
  for (auto& stmt : block) {
    visit(stmt);
    walk(stmt.body, visit);
  }
}

}  // namespace

void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit) {
  walk(block, visit);
}

void for_each_stmt(Block& block, const std::function<void(Stmt&)>& visit) { walk(block, visit); }

Expr expr_of(const Stmt& stmt) {
  if (const auto* store = stmt.as<Store>()) return store->value;
  if (const auto* index = stmt.as<DataIndex>()) return index->position;
  return nullptr;
}

std::vector<Access> loads_of(const Block& block) {
  std::vector<Access> loads;
  for_each_stmt(block, [&](const Stmt& stmt) {
    if (const Expr expr = expr_of(stmt)) append(loads, loads_of(expr));
  });
  return loads;
}

Block substitute(Block block, const Substitution& values) {
  const Overloaded update{
      [&](For& loop) { loop.extent = substitute(loop.extent, values); },
      [&](When& when) { when.condition = substitute(when.condition, values); },
      [&](DataIndex& index) { index.position = substitute(index.position, values); },
      [&](Store& store) {
        store.target.index = substitute(store.target.index, values);
        store.value = substitute(store.value, values);
      },
      [&](Prefetch& prefetch) { prefetch.position = substitute(prefetch.position, values); },
  };
  for_each_stmt(block, [&](Stmt& stmt) { std::visit(update, stmt.kind); });
  return block;
}

Block unroll(const Block& block) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    const auto* when = stmt.as<When>();
    if (loop != nullptr && (loop->mode == LoopMode::Unrolled || loop->extent == 1)) {
      for (int64_t i = 0; i < loop->extent.constant_term(); ++i) {
        append(result, unroll(substitute(stmt.body, {{loop->variable, i}})));
      }
    } else if (when != nullptr && decide(when->condition) != Truth::Unknown) {
      if (always(when->condition)) append(result, unroll(stmt.body));
    } else {
      result.push_back({stmt.kind, unroll(stmt.body)});
    }
  }
  return result;
}

}  // namespace minitvm::kernel
