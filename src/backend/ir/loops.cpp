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

/// Applies a rule of `transform` to the statement's expressions, and `on_target` to its targets.
void update_operands(Stmt& stmt, const std::function<Expr(const Expr&)>& rule,
                     const std::function<void(Access&)>& on_target) {
  const Exprs exprs = transform(exprs_of(stmt), rule);
  auto next = exprs.begin();
  const auto update = [&](auto& result) {
    on_target(result.target);
    result.value = *next++;
  };
  std::visit(Overloaded{[&](DataIndex& index) { index.position = *next; },
                        [&](Repeat& loop) { loop.condition = *next; },
                        [&](Store& store) { update(store); },
                        [&](StoreAll& store) { std::ranges::for_each(store.results, update); },
                        [&](Mma& mma) {
                          std::ranges::for_each(mma.sums, on_target);
                          mma.a = part(exprs, 0, mma.a.size());
                          mma.b = part(exprs, mma.a.size());
                        },
                        [](auto&) {}},
             stmt.kind);
}

}  // namespace

void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit) {
  walk(block, visit);
}

void for_each_stmt(Block& block, const std::function<void(Stmt&)>& visit) { walk(block, visit); }

Exprs exprs_of(const Stmt& stmt) {
  return std::visit(
      Overloaded{
          [](const DataIndex& index) { return Exprs{index.position}; },
          [](const Repeat& loop) { return Exprs{loop.condition}; },
          [](const Store& store) { return Exprs{store.value}; },
          [](const StoreAll& all) { return map_each(all.results, std::mem_fn(&Result::value)); },
          [](const Mma& mma) { return joined(mma.a, mma.b); }, [](const auto&) { return Exprs(); }},
      stmt.kind);
}

std::vector<Access> loads_of(const Block& block) {
  std::vector<Access> loads;
  for_each_stmt(block, [&](const Stmt& stmt) { append(loads, own_loads(stmt)); });
  return loads;
}

std::vector<Access> own_loads(const Stmt& stmt) { return loads_of(exprs_of(stmt)); }

std::vector<Access> targets_of(const Stmt& stmt) {
  if (const auto* store = stmt.as<Store>()) return {store->target};
  if (const auto* all = stmt.as<StoreAll>()) {
    return map_each(all->results, std::mem_fn(&Result::target));
  }
  return stmt.as<Mma>() != nullptr ? stmt.as<Mma>()->sums : std::vector<Access>();
}

void transform_accesses(Stmt& stmt, const std::function<Access(const Access&)>& rule) {
  const auto reload = [&](const Access& access) {
    const Access moved = rule(access);
    return load(moved.buffer, moved.index);
  };
  update_operands(stmt, replacing_loads(reload), [&](Access& target) { target = rule(target); });
}

bool has_barrier(const Stmt& stmt) {
  return stmt.as<Barrier>() != nullptr || std::ranges::any_of(stmt.body, has_barrier);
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
    update_operands(stmt, substituting(values),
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
