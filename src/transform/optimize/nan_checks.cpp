// Some NaNs are made only to be thrown away, as in
//
//   where(x > 0, log(x), 0)
//
// and in a derivative's zero guard. Such a node is a filter. The check of a node whose results lead
// only to filters waits until after those, and fails only if a NaN has got through one of them.

#include "transform/optimize/nan_checks.h"

#include <memory>
#include <ranges>

#include "graph/ir/debugging.h"
#include "graph/nn/math.h"
#include "graph/nn/reduction.h"
#include "transform/optimize/function_copies.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"
#include "transform/optimize/use_def.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

/// The filters are nodes of one region, so their addresses are in the order in which they run.
using Filters = std::set<const Node*>;

bool is_filter(const Node& node) {
  return node.op == Op(Map{ScalarOp::Select}) || is_tagged(node, kZeroGuard) ||
         is_tagged(node, "onnx.Where");
}

/// Whether the node's regions are the user's own code, and not the definition of an operation.
bool is_checked_inside(const Node& node) {
  return is_container(node) || is_silent(node) || is_tagged(node, kCustomVjp);
}

/// Finds the nodes whose results lead only to filters, each with those filters.
void find_filtered(const Function& function, const Region& region,
                   std::map<const Node*, Filters>& filtered) {
  std::map<Value, Filters> filters_of;
  std::set<Value> exposed(region.results.begin(), region.results.end());
  // A higher derivative may save a guarded term, but only to ask where that is NaN.
  std::set<Value> guarded;
  for (const Node& node : std::views::reverse(region.nodes)) {
    Filters filters;
    bool is_exposed = is_checked_inside(node);
    for (const Region& inner : node.regions) {
      if (is_exposed) find_filtered(function, inner, filtered);
    }
    for (const Value result : node.results) {
      filters.merge(filters_of[result]);
      is_exposed |= exposed.contains(result) && !guarded.contains(result);
    }
    if (is_exposed || filters.empty()) {
      filters = is_filter(node) ? Filters{&node} : Filters{};
    } else {
      filtered.emplace(&node, filters);
    }
    if (is_tagged(node, kZeroGuard)) guarded.insert(node.operands[0]);
    if (node.is<Map>() && function.type(node.results[0]).dtype == DataType::Bool) continue;
    for (const Value used : uses_of(node)) {
      if (filters.empty()) exposed.insert(used);
      filters_of[used].insert(filters.begin(), filters.end());
    }
  }
}

class NanChecker {
 public:
  NanChecker(const Function& function, const CopyNames& checked_copies)
      : checked_copies_(checked_copies) {
    find_filtered(function, function.body, filtered_);
  }

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    b_ = &rewriter.builder();
    if (is_inside_operation_ || is_checked_inside(node)) return rewriter.copy(node, op, operands);
    const auto filters = filtered_.find(&node);
    if (const auto* call = std::get_if<Call>(&op); call != nullptr && filters == filtered_.end()) {
      return b_->emit(Call{checked_copies_.at(call->callee), call->types}, operands);
    }
    is_inside_operation_ = true;
    Values results = rewriter.copy(node, op, operands);
    is_inside_operation_ = false;

    std::optional<Check> own;
    if (may_make_nan(node, operands) && !floats_in(results).empty()) {
      own = {&node, any_nan(results) & ~any_nan(rewriter.lookup(uses_of(node)))};
    }
    if (filters != filtered_.end()) {
      if (own) waiting_[*filters->second.rbegin()].push_back(*own);
    } else if (is_filter(node)) {
      after_filter(node, results);
    }
    if (own && filters == filtered_.end()) report(*own);
    return results;
  }

 private:
  struct Check {
    const Node* node;
    nn::Array has_failed;
  };

  /// A choice makes a NaN if it chooses one that is written in the program.
  bool may_make_nan(const Node& node, const Values& operands) const {
    if (is_filter(node))
      return std::ranges::any_of(operands, [&](Value x) { return is_literal(x); });
    return node.is<Map, Reduce, CumSum, Contract, Conv, Scatter, Unwindow, Composite, Call>();
  }

  bool is_literal(Value value) const {
    const Node* node = b_->definition(value);
    if (node != nullptr && node->is<Broadcast, Reshape, Cast>())
      return is_literal(node->operands[0]);
    return splat_of(*b_, value).has_value();
  }

  Values floats_in(Values values) const {
    std::erase_if(values, [&](Value x) {
      return !b_->type(x).is_tensor() || !is_float(b_->dtype(x)) || is_literal(x);
    });
    return values;
  }

  nn::Array any_nan(const Values& values) const {
    std::optional<nn::Array> any;
    for (const Value value : floats_in(values)) {
      const nn::Array has_nan = reduce_all(ScalarOp::Or, is_nan(nn::Array(*b_, value)));
      any = any ? *any | has_nan : has_nan;
    }
    return any ? *any : nn::scalar(*b_, Scalar::from_int(DataType::Bool, 0));
  }

  void after_filter(const Node& filter, const Values& results) {
    lets_nan_through_.insert_or_assign(&filter, any_nan(results));
    for (const Check& check : std::exchange(waiting_[&filter], {})) {
      std::optional<nn::Array> is_seen;
      for (const Node* each : filtered_.at(check.node)) {
        is_seen = is_seen ? *is_seen | lets_nan_through_.at(each) : lets_nan_through_.at(each);
      }
      report({check.node, check.has_failed & is_seen.value()});
    }
  }

  void report(const Check& check) {
    std::string outer_source = b_->source;
    if (!check.node->source.empty()) b_->source = check.node->source;
    const Dim failures = b_->read(cast(check.has_failed, DataType::Int64).value(), {0, 1});
    b_->require({at_most(failures, 0), name_of(check.node->op) + " made a NaN"});
    b_->source = std::move(outer_source);
  }

  const CopyNames& checked_copies_;
  Builder* b_ = nullptr;
  bool is_inside_operation_ = false;
  std::map<const Node*, Filters> filtered_;
  /// Each check waits for the last of its filters.
  std::map<const Node*, std::vector<Check>> waiting_;
  std::map<const Node*, nn::Array> lets_nan_through_;
};

}  // namespace

Module insert_nan_checks(const Module& module) {
  // A derivative leaves dead code behind, in which a NaN would harm nothing.
  const Module live = remove_dead_code(module);
  const CopyNames names = names_for_copies(live, ".checked");
  Module checked = rewrite_each(live, [&](const Function& function) {
    return std::bind_front(&NanChecker::rewrite, std::make_shared<NanChecker>(function, names));
  });
  // A call that is checked as a whole goes to the function as it was.
  for (size_t i = 1; i < live.functions.size(); ++i) {
    checked.functions[i].name = names.at(live.functions[i].name);
    checked.functions.push_back(live.functions[i]);
  }
  return remove_dead_code(checked);
}

}  // namespace minitvm::optimize
