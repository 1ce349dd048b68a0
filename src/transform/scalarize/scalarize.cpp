#include "transform/scalarize/scalarize.h"

#include <algorithm>

#include "graph/ir/rewriter.h"
#include "transform/optimize/passes.h"
#include "transform/scalarize/groups.h"
#include "transform/scalarize/tapes.h"

namespace minitvm::scalarize {

using namespace ir;

namespace {

class Wrapper {
 public:
  Wrapper(const Function& function, const Machine& machine)
      : finder_(function, machine), made_(function) {}

  Function run(const Function& function) && {
    made_.body = wrapped(function.body);
    // A composite's results are the very values of its region so far, and a copy renumbers them.
    return has_groups_ ? rewrite(made_, &Rewriter::copy) : std::move(made_);
  }

 private:
  /// The nodes of a region in their new order. A group is one step.
  struct Step {
    std::vector<const Node*> nodes;
    std::optional<scalar::Group> group = {};
  };

  Region wrapped(const Region& region) {
    std::vector<Step> steps = map_each(
        region.nodes, [&](const Node& node) { return Step{{&node}, finder_.of_loop(node)}; });
    for (const scalar::Group& group : finder_.of_straight_code(region)) gather(steps, group);
    Region result{.params = region.params, .binds = region.binds, .results = region.results};
    for (const auto& [nodes, group] : steps) {
      if (group) {
        add_composite(*group, result);
        continue;
      }
      const Node& old = *nodes[0];
      const auto regions = map_each(old.regions, [&](const Region& inner) {
        return old.is<Composite>() ? inner : wrapped(inner);
      });
      result.nodes.push_back({old.op, old.operands, regions, old.results, old.binds, old.source});
    }
    return result;
  }

  /// Puts a group where its last node was. The nodes between that use its results move after it.
  static void gather(std::vector<Step>& steps, const scalar::Group& group) {
    std::vector<Step> before;
    std::vector<Step> after;
    std::set<Value> later;
    size_t members = 0;
    for (Step& step : steps) {
      const bool is_member = std::ranges::binary_search(group.nodes, step.nodes[0]);
      const auto waits = [&](const Node* node) {
        return std::ranges::any_of(uses_of(*node), [&](Value x) { return later.contains(x); });
      };
      const bool is_late =
          members == group.nodes.size() || (members > 0 && std::ranges::any_of(step.nodes, waits));
      for (const Node* node : is_member || is_late ? step.nodes : std::vector<const Node*>())
        later.insert(node->results.begin(), node->results.end());
      members += is_member ? 1 : 0;
      if (!is_member) (is_late ? after : before).push_back(std::move(step));
    }
    steps = joined(joined(std::move(before), {{group.nodes, group}}), after);
  }

  Value new_value(const Type& type) {
    made_.types.push_back(type);
    return static_cast<Value>(made_.types.size() - 1);
  }

  void add_composite(const scalar::Group& group, Region& region) {
    has_groups_ = true;
    Node composite{.op = Composite{std::string(scalar::kScalars)}, .results = group.results};
    Region& body = composite.regions.emplace_back();
    body.nodes = map_each(group.nodes, [](const Node* node) { return *node; });
    body.results = group.results;
    if (group.lanes) {
      const Type vector = Type::tensor(DataType::Int64, {*group.lanes});
      composite.operands = {new_value(vector)};
      body.params = {new_value(vector)};
      region.nodes.push_back({.op = Iota{*group.lanes}, .results = composite.operands});
    }
    region.nodes.push_back(std::move(composite));
  }

  GroupFinder finder_;
  Function made_;
  bool has_groups_ = false;
};

}  // namespace

Module use_scalars(const Module& module, const Machine& machine) {
  if (machine.device) return module;
  Module merged = module;
  for (Function& function : merged.functions) function = merge_tapes(function, machine);
  merged = optimize::remove_dead_code(merged);
  for (Function& function : merged.functions) function = Wrapper(function, machine).run(function);
  return merged;
}

}  // namespace minitvm::scalarize
