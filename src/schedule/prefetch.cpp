#include "schedule/prefetch.h"

#include <algorithm>

#include "base/checked.h"
#include "schedule/plan.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kPrefetchedBytes = 64;
constexpr int64_t kMaxHints = 4;

std::optional<Access> first_load(const Block& block, const Name& buffer) {
  for (const Access& access : loads_of(block)) {
    if (access.buffer->name == buffer) return access;
  }
  return std::nullopt;
}

/// Other loads may be guarded, such as those of the columns beside a tile.
bool guards_load(const Expr& expr, const Name& buffer) {
  const auto reads = [&](const Expr& operand) {
    return std::ranges::any_of(loads_of(operand),
                               [&](const Access& access) { return access.buffer->name == buffer; });
  };
  bool found = false;
  for_each_node(expr, [&](const ExprNode& node) {
    const bool chooses = node.as<Guard>() != nullptr || node.as<Lookup>() != nullptr;
    found = found || (chooses && std::ranges::any_of(node.operands, reads));
  });
  return found;
}

}  // namespace

void add_prefetches(Stmt& loop, const Name& buffer) {
  const Symbol& variable = loop.as<For>()->variable;
  const auto access = first_load(loop.body, buffer);
  if (!access) refuse("{} does not read {}", variable.name(), buffer);
  // Measured at the first iteration, which serves for positions that are clamped at the last.
  Substitution origin;
  for (const Symbol& symbol : symbols_of(access->position())) {
    if (symbol.is_index() && symbol != variable) origin.emplace(symbol, 0);
  }
  const Dim along = substitute(access->position(), origin);
  const Dim stride = substitute(along, {{variable, 1}}) - substitute(along, {{variable, 0}});

  Block* innermost = nullptr;
  Dim done;       // iterations of the loops down to that one
  Dim total = 1;  // of how many
  Substitution at_start{{variable, Dim(variable) + 1}};
  for (Stmt* stmt = &loop; !stmt->body.empty();) {
    const auto next = std::ranges::find_if(
        stmt->body, [&](const Stmt& inside) { return first_load({inside}, buffer).has_value(); });
    if (next == stmt->body.end()) break;
    stmt = &*next;
    if (stmt->as<DataIndex>() != nullptr ||
        (expr_of(*stmt) && guards_load(expr_of(*stmt), buffer))) {
      refuse("the loads of {} are conditional", buffer);
    }
    const auto* inner_loop = stmt->as<For>();
    if (inner_loop == nullptr) continue;
    at_start.emplace(inner_loop->variable, 0);
    if (inner_loop->mode == LoopMode::Unrolled || inner_loop->mode == LoopMode::Vector) continue;
    done = done * inner_loop->variable.extent() + inner_loop->variable;
    total *= inner_loop->variable.extent();
    if (inner_loop->mode != LoopMode::Parallel) innermost = &stmt->body;
  }
  if (innermost == nullptr) refuse("no serial loop inside {} reads {}", variable.name(), buffer);

  const int64_t line = kPrefetchedBytes / size_of(access->buffer->dtype);
  const int64_t hints = std::clamp<int64_t>(
      ceil_div(estimate(stride), std::max<int64_t>(estimate(total), 1) * line), 1, kMaxHints);
  const Dim pace = min(ceildiv(stride, total), hints * line);
  const Dim position = substitute(access->position(), at_start) + done * pace;
  for (int64_t i = hints; i-- > 0;) {
    innermost->insert(innermost->begin(), {kernel::Prefetch{access->buffer, position + i * line}});
  }
}

}  // namespace minitvm::schedule
