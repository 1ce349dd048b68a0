#include "transform/autodiff/presence.h"

#include "graph/ir/markers.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using namespace ir;

class Presence::Analysis {
 public:
  using Flags = std::vector<bool>;

  Analysis(const Function& function, const Values& seeded, const Activity& active,
           SharedRules rules)
      : active_(active), rules_(std::move(rules)), known_(function.types.size()) {
    mark(seeded, Flags(seeded.size(), true));
  }

  Presence result() && { return std::move(known_); }

  /// Propagates presence from the region's results to its parameters and captured values.
  void backward(const Region& region) {
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      const Treatment treatment = treatment_of(*node, rules_);
      if (!known_.any(node->results) || treatment == Treatment::Blocked) continue;
      if (node->is<If>()) {
        backward_branch(*node);
      } else if (node->is<While, Scan>()) {
        backward_loop(*node);
      } else if (is_transparent(treatment)) {
        mark(node->operands, backward(node->regions[0], known_.of(node->results)));
      } else if (!node->is<Call, Tuple, Pack>() && treatment != Treatment::CustomVjp &&
                 !is_tagged(*node, kZeroGuard)) {
        mark(node->operands, Flags(node->operands.size(), true));
      }
    }
  }

  /// Propagates presence from the region's parameters and captured values to its results.
  void forward(const Region& region) {
    for (const Node& node : region.nodes) {
      const Treatment treatment = treatment_of(node, rules_);
      if (!active_.any(node.results) || treatment == Treatment::Blocked) continue;
      if (node.is<If>()) {
        mark(node.results, both(forward(node.regions[0], {}), forward(node.regions[1], {})));
      } else if (node.is<While, Scan>()) {
        forward_loop(node);
      } else if (is_transparent(treatment)) {
        mark(node.results, forward(node.regions[0], known_.of(node.operands)));
      } else if (!node.is<Call, Element, Unpack>()) {
        mark(node.results, Flags(node.results.size(), known_.any(node.operands)));
      }
    }
  }

 private:
  static bool is_transparent(Treatment treatment) {
    return treatment == Treatment::Body || treatment == Treatment::Barrier ||
           treatment == Treatment::Checkpoint;
  }

  static size_t carries_of(const Node& loop) {
    return loop.is<Scan>() ? loop.as<Scan>()->carries : loop.operands.size();
  }

  static Flags both(Flags a, const Flags& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] && b[i];
    return a;
  }

  void mark(const Values& values, const Flags& flags) {
    for (const Value value : chosen(values, flags)) known_.present_[id(value)] = active_(value);
  }

  void assign(const Values& values, const Flags& flags) {
    for (size_t i = 0; i < values.size(); ++i) known_.present_[id(values[i])] = flags[i];
  }

  /// Takes back what was found inside a region under an assumption that did not hold.
  void forget(const Region& region) {
    assign(region.params, Flags(region.params.size()));
    for (const Node& node : region.nodes) {
      assign(node.results, Flags(node.results.size()));
      for (const Region& inner : node.regions) forget(inner);
    }
  }

  Flags backward(const Region& region, const Flags& results) {
    mark(region.results, results);
    backward(region);
    return known_.of(region.params);
  }

  Flags forward(const Region& region, const Flags& params) {
    mark(region.params, params);
    forward(region);
    return known_.of(region.results);
  }

  /// A captured value is sure to get a cotangent only if both branches give it one.
  void backward_branch(const Node& node) {
    const Values outer = uses_of(node);
    const Flags before = known_.of(outer);
    backward(node.regions[0], known_.of(node.results));
    const Flags if_true = known_.of(outer);
    assign(outer, before);
    backward(node.regions[1], known_.of(node.results));
    assign(outer, both(known_.of(outer), if_true));
  }

  /// A carry is sure to have a cotangent only if both the next iteration and the code after the
  /// loop give it one.
  void backward_loop(const Node& node) {
    const Region& body = node.regions.back();
    const size_t carries = carries_of(node);
    const Values outer = uses_of(node);
    const Flags before = known_.of(outer);
    const Flags last = known_.of(node.results);
    Flags carried = part(last, 0, carries);
    Flags params;
    for (bool is_settled = false; !is_settled;) {
      forget(body);
      assign(outer, before);
      params = backward(body, joined(carried, part(last, carries)));
      is_settled = both(carried, params) == carried;
      carried = both(carried, params);
    }
    const bool runs = node.is<Scan>() && always(at_most(1, node.as<Scan>()->length));
    if (!runs) assign(outer, before);
    mark(node.operands, runs ? params : joined(carried, part(params, carries)));
  }

  /// A carry is sure to have a tangent only if it has one at the start and after every iteration.
  void forward_loop(const Node& node) {
    const Region& body = node.regions.back();
    const size_t carries = carries_of(node);
    const Flags first = known_.of(node.operands);
    Flags carried = part(first, 0, carries);
    Flags results;
    for (bool is_settled = false; !is_settled;) {
      forget(body);
      results = forward(body, joined(carried, part(first, carries)));
      is_settled = both(carried, results) == carried;
      carried = both(carried, results);
    }
    mark(node.results, joined(carried, part(results, carries)));
  }

  const Activity& active_;
  SharedRules rules_;
  Presence known_;
};

Presence Presence::of_cotangents(const Function& function, const Values& seeded,
                                 const Activity& active, const SharedRules& rules) {
  Analysis analysis(function, seeded, active, rules);
  analysis.backward(function.body);
  return std::move(analysis).result();
}

Presence Presence::of_tangents(const Function& function, const Values& seeded,
                               const Activity& active) {
  Analysis analysis(function, seeded, active, nullptr);
  analysis.forward(function.body);
  return std::move(analysis).result();
}

}  // namespace minitvm::autodiff
