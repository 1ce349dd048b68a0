#include "backend/schedule/nests/prefetch.h"

#include <algorithm>
#include <ranges>

#include "backend/schedule/plan.h"
#include "support/base/checked.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kPrefetchedBytes = 64;
constexpr int64_t kMaxHints = 8;

std::optional<Access> own_load(const Stmt& stmt, const Name& buffer) {
  for (const Access& access : own_loads(stmt)) {
    if (access.buffer->name == buffer) return access;
  }
  return std::nullopt;
}

/// Gives the statements from the outside in, down to the last one that reads the buffer. Producers
/// come before their consumer, so that is the hot loop rather than a copy that feeds it.
std::vector<Stmt*> path_to_reader(Block& block, const Name& buffer) {
  for (size_t i = block.size(); i-- > 0;) {
    const std::vector<Stmt*> rest = path_to_reader(block[i].body, buffer);
    if (!rest.empty() || own_load(block[i], buffer)) return joined({&block[i]}, rest);
  }
  return {};
}

/// The symbols that take their values from data, on the way to a load.
Symbols data_indices_on(const std::vector<Stmt*>& path) {
  Symbols symbols;
  for (const Stmt* stmt : path) {
    if (const auto* index = stmt->as<DataIndex>()) symbols.push_back(index->symbol);
  }
  for_each_node(exprs_of(*path.back()), [&](const ExprNode& node) {
    if (const auto* lookup = node.as<Lookup>()) symbols.push_back(lookup->symbol);
  });
  return symbols;
}

/// Gives a hint for each vector of a register tile that the path's last statement reads.
Block hints_for_tile(const std::vector<Stmt*>& path, const Access& access) {
  Dim position = access.position();
  std::vector<For> unrolled;
  for (const Stmt* stmt : path) {
    const auto* loop = stmt->as<For>();
    if (loop != nullptr && loop->mode == LoopMode::Vector) {
      position = substitute(position, {{loop->variable, 0}});
    } else if (loop != nullptr) {
      unrolled.push_back(*loop);
    }
  }
  Block hints{{Prefetch{access.buffer, position}}};
  for (const For& loop : std::views::reverse(unrolled)) hints = {{loop, hints}};
  return hints;
}

}  // namespace

bool reads_buffer(Block& block, const Name& buffer) {
  return !path_to_reader(block, buffer).empty();
}

void add_prefetches(Stmt& loop, const Name& buffer) {
  const Symbol& variable = loop.as<For>()->variable;
  const std::vector<Stmt*> path = path_to_reader(loop.body, buffer);
  if (path.empty()) return;
  const Access access = own_load(*path.back(), buffer).value();
  // A guard around the load does not matter, since a hint may point outside the buffer.
  if (mentions_any(access.position(), data_indices_on(path))) {
    refuse("where {} is read depends on data", buffer);
  }
  // The stride is measured at the first iteration, since a position may be clamped at the last.
  Substitution origin;
  for (const Symbol& symbol : symbols_of(access.position())) {
    if (symbol.is_index() && symbol != variable) origin.emplace(symbol, 0);
  }
  const Dim along = substitute(access.position(), origin);
  const Dim stride = substitute(along, {{variable, 1}}) - substitute(along, {{variable, 0}});

  Block* innermost = nullptr;
  Dim done;       // how many iterations of the loops down to that one have run
  Dim total = 1;  // how many there are
  Substitution at_start{{variable, Dim(variable) + 1}};
  for (Stmt* stmt : path) {
    const auto* inner_loop = stmt->as<For>();
    if (inner_loop == nullptr) continue;
    at_start.emplace(inner_loop->variable, 0);
    if (inner_loop->mode == LoopMode::Unrolled || inner_loop->mode == LoopMode::Vector) continue;
    done = done * inner_loop->variable.extent() + inner_loop->variable;
    total *= inner_loop->variable.extent();
    if (inner_loop->mode != LoopMode::Parallel) innermost = &stmt->body;
  }
  if (innermost == nullptr) {
    if (total != 1 || loop.as<For>()->mode == LoopMode::Vector)
      refuse("no serial loop inside {} reads {}", variable.name(), buffer);
    loop.body = joined(hints_for_tile(path, access), loop.body);
    return;
  }

  const int64_t line = kPrefetchedBytes / size_of(access.buffer->dtype);
  const int64_t hints = std::clamp<int64_t>(
      ceil_div(estimate(stride), std::max<int64_t>(estimate(total), 1) * line), 1, kMaxHints);
  const Dim pace = min(ceildiv(stride, total), hints * line);
  const Dim position = substitute(access.position(), at_start) + done * pace;
  for (int64_t i = hints; i-- > 0;) {
    innermost->insert(innermost->begin(), {Prefetch{access.buffer, position + i * line}});
  }
}

}  // namespace minitvm::schedule
