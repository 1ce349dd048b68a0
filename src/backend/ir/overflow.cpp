#include "backend/ir/overflow.h"

#include <utility>

#include "support/base/containers.h"

namespace minitvm::kernel {

const Buffer& overflow_flags() {
  static const Buffer kFlags = make_buffer("overflows", Role::Updated, DataType::Bool, {});
  return kFlags;
}

const Buffer& any_overflow_flag() {
  static const Buffer kFlag = make_buffer("any_overflow", Role::Updated, DataType::Bool, {});
  return kFlag;
}

bool has_overflow_check(const Expr& expr) {
  bool found = false;
  for_each_node(
      expr, [&](const ExprNode& node) { found = found || node.as<OverflowCheck>() != nullptr; });
  return found;
}

std::map<int64_t, std::string> checked_nodes(const Kernel& kernel) {
  std::map<int64_t, std::string> nodes;
  const auto note = [&](const ExprNode& node) {
    if (const auto* check = node.as<OverflowCheck>()) nodes.emplace(check->flag, check->source);
  };
  for (const Stage& stage : kernel.stages) {
    for_each_node(stage.values(), note);
    for (const DataIndex& index : stage.data_indices) for_each_node(index.position, note);
  }
  return nodes;
}

void add_overflow_flags(Nest& nest) {
  bool checks = false;
  for_each_stmt(std::as_const(nest.body), [&](const Stmt& stmt) {
    checks = checks || std::ranges::any_of(exprs_of(stmt), has_overflow_check);
  });
  if (checks) nest.params = joined({any_overflow_flag(), overflow_flags()}, nest.params);
}

bool has_overflow_flags(const Nest& nest) { return contains(nest.params, overflow_flags()); }

}  // namespace minitvm::kernel
