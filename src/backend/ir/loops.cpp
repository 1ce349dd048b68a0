#include "backend/ir/loops.h"

namespace minitvm::kernel {
namespace {

template <class BlockType, class F>
void walk(BlockType& block, const F& visit) {
  for (auto& stmt : block) {
    visit(stmt);
    walk(stmt.body, visit);
  }
}

template <class OnExpr, class OnTarget>
void update_operands(Stmt& stmt, const OnExpr& on_expr, const OnTarget& on_target) {
  if (auto* index = std::get_if<DataIndex>(&stmt.kind)) {
    on_expr(index->position);
  } else if (auto* store = std::get_if<Store>(&stmt.kind)) {
    on_target(store->target);
    on_expr(store->value);
  } else if (auto* mma = std::get_if<Mma>(&stmt.kind)) {
    for (Access& sum : mma->sums) on_target(sum);
    for (Expr& element : mma->a) on_expr(element);
    for (Expr& element : mma->b) on_expr(element);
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
  for_each_stmt(block, [&](const Stmt& stmt) { append(loads, own_loads(stmt)); });
  return loads;
}

std::vector<Access> own_loads(const Stmt& stmt) {
  if (const Expr expr = expr_of(stmt)) return loads_of(expr);
  std::vector<Access> loads;
  if (const auto* mma = stmt.as<Mma>()) {
    for (const Expr& element : joined(mma->a, mma->b)) append(loads, loads_of(element));
  }
  return loads;
}

std::vector<Access> targets_of(const Stmt& stmt) {
  if (const auto* store = stmt.as<Store>()) return {store->target};
  return stmt.as<Mma>() != nullptr ? stmt.as<Mma>()->sums : std::vector<Access>();
}

void transform_accesses(Stmt& stmt, const std::function<Access(const Access&)>& rule) {
  const auto reload = [&](const Access& access) {
    const Access moved = rule(access);
    return load(moved.buffer, moved.index);
  };
  update_operands(
      stmt, [&](Expr& expr) { expr = replace_loads(expr, reload); },
      [&](Access& target) { target = rule(target); });
}

Block substitute(Block block, const Substitution& values) {
  const Overloaded update{
      [&](For& loop) { loop.extent = substitute(loop.extent, values); },
      [&](When& when) { when.condition = substitute(when.condition, values); },
      [&](Prefetch& prefetch) { prefetch.position = substitute(prefetch.position, values); },
      [](auto&) {},
  };
  for_each_stmt(block, [&](Stmt& stmt) {
    std::visit(update, stmt.kind);
    update_operands(
        stmt, [&](Expr& expr) { expr = substitute(expr, values); },
        [&](Access& target) { target.index = substitute(target.index, values); });
  });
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
