#include "transform/autodiff/activity.h"

#include <algorithm>
#include <array>

#include "graph/ir/markers.h"
#include "support/base/error.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using namespace ir;

namespace {

/// The graph of dependences between a function's values, including those inside regions.
class Flow {
 public:
  /// With `through_anything`, integers and rounding carry flow as well.
  Flow(const Function& function, const SharedRules& rules, bool through_anything)
      : function_(function),
        rules_(rules),
        through_anything_(through_anything),
        successors_(function.types.size()),
        predecessors_(function.types.size()) {
    add(function.body);
  }

  std::vector<bool> between(const Values& sources, const Values& targets) const {
    std::vector<bool> both = reach(sources, successors_);
    const std::vector<bool> leading = reach(targets, predecessors_);
    for (size_t i = 0; i < both.size(); ++i) both[i] = both[i] && leading[i];
    return both;
  }

 private:
  bool carries(Value value) const {
    return through_anything_ || is_differentiable(function_.type(value));
  }

  std::vector<bool> reach(Values pending, const std::vector<Values>& edges) const {
    std::vector<bool> seen(edges.size());
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (seen[id(value)] || !carries(value)) continue;
      seen[id(value)] = true;
      append(pending, edges[id(value)]);
    }
    return seen;
  }

  void link(Value from, Value to) {
    successors_[id(from)].push_back(to);
    predecessors_[id(to)].push_back(from);
  }

  void pair_up(const Values& from, const Values& to) {
    for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) link(from[i], to[i]);
  }

  void add(const Region& region) {
    for (const Node& node : region.nodes) {
      const Treatment treatment = treatment_of(node, rules_);
      if (treatment == Treatment::Blocked && (!through_anything_ || node.is<Composite>())) continue;
      const bool is_transparent = treatment == Treatment::Body || treatment == Treatment::Barrier ||
                                  treatment == Treatment::Checkpoint || node.is<If, While, Scan>();
      if (is_transparent) {
        add_regions(node);
        continue;
      }
      // Forward mode may go through the body of a custom_vjp.
      if (treatment == Treatment::CustomVjp && !through_anything_) add_regions(node);
      for (const Value used : uses_of(node)) {
        for (const Value result : node.results) link(used, result);
      }
    }
  }

  void add_regions(const Node& node) {
    const auto* scan = node.as<Scan>();
    const size_t loop_carries = node.is<While>() ? node.results.size() : 0;
    const size_t carries = scan != nullptr ? scan->carries : loop_carries;
    for (size_t i = node.is<While>() ? 1 : 0; i < node.regions.size(); ++i) {
      const Region& body = node.regions[i];
      add(body);
      pair_up(node.operands, body.params);
      pair_up(part(body.results, 0, carries), body.params);
      pair_up(part(body.params, 0, carries), node.results);
      pair_up(part(body.results, carries), part(node.results, carries));
    }
  }

  const Function& function_;
  const SharedRules& rules_;
  bool through_anything_;
  std::vector<Values> successors_;
  std::vector<Values> predecessors_;
};

/// A quantizer's integers become floats again further on, so a gradient of zero would look like an
/// answer. It is reported as missing instead.
bool quantizes(const Node& node) {
  static constexpr std::array<std::string_view, 3> kTags{"quantize", "onnx.QuantizeLinear",
                                                         "onnx.DynamicQuantizeLinear"};
  return node.is<Composite>() && contains(kTags, node.as<Composite>()->tag);
}

}  // namespace

const Rule* registered_rule(const Op& op, const SharedRules& rules) {
  if (!rules) return nullptr;
  const std::string name = name_of(op);
  auto found = rules->find(name);
  if (found == rules->end() && name.starts_with("onnx.")) found = rules->find(name.substr(5));
  return found != rules->end() ? &found->second : nullptr;
}

Treatment treatment_of(const Node& node, const SharedRules& rules) {
  if (node.is<If, While, Scan, Call>()) return Treatment::Control;
  if (is_tagged(node, kStopGradient)) return Treatment::Blocked;
  if (is_tagged(node, kBarrier)) return Treatment::Barrier;
  if (is_tagged(node, kCheckpoint)) return Treatment::Checkpoint;
  if (is_tagged(node, kCustomVjp)) return Treatment::CustomVjp;
  if (registered_rule(node.op, rules) != nullptr) return Treatment::Registered;
  if (node.is<Composite>()) return has_stable_rule(node) ? Treatment::Stable : Treatment::Body;
  const auto* map = node.as<Map>();
  constexpr std::array kSteps{ScalarOp::Floor, ScalarOp::Ceil, ScalarOp::Round};
  return map != nullptr && contains(kSteps, map->op) ? Treatment::Blocked : Treatment::Primitive;
}

bool is_differentiable(const Type& type) {
  return std::ranges::any_of(leaf_types({type}), [](const Type& leaf) {
    return !leaf.is_tensor() || is_float(leaf.dtype);
  });
}

Activity::Activity(const Function& function, const Values& sources, const Values& targets,
                   const SharedRules& rules)
    : active_(Flow(function, rules, false).between(sources, targets)) {}

std::vector<bool> Activity::of(const Values& values) const {
  return map_each(values, std::cref(*this));
}

std::vector<std::string> find_missing(const Function& function, const Values& sources,
                                      const Values& targets, const SharedRules& rules) {
  const std::vector<bool> on_path = Flow(function, rules, true).between(sources, targets);
  std::vector<std::string> missing;
  const std::function<void(const Region&)> search = [&](const Region& region) {
    for (const Node& node : region.nodes) {
      if (!quantizes(node)) {
        std::ranges::for_each(node.regions, search);
      } else if (std::ranges::any_of(node.results, [&](Value v) { return on_path[id(v)]; })) {
        missing.push_back(name_of(node.op) + (node.source.empty() ? "" : " (" + node.source + ")"));
      }
    }
  };
  search(function.body);
  return missing;
}

void expect_none_missing(const Function& function, const Values& sources, const Values& targets,
                         const SharedRules& rules) {
  const std::vector<std::string> missing = find_missing(function, sources, targets, rules);
  if (!missing.empty()) fail("these operations on the path have no derivative: {}", join(missing));
}

Values chosen(const Values& values, const std::vector<bool>& flags) {
  Values kept;
  for (size_t i = 0; i < values.size(); ++i) {
    if (flags[i]) kept.push_back(values[i]);
  }
  return kept;
}

}  // namespace minitvm::autodiff
