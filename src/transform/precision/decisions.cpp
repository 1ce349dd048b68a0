// The analysis makes two searches of the dataflow graph. The first goes backward from every
// decision, through regions, calls and integers alike. The second goes forward from the floats that
// the first found. Both stop at layers.

#include "transform/precision/decisions.h"

#include <algorithm>
#include <array>

#include "transform/precision/boundary_edges.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {

using namespace ir;

namespace {

/// For each value, the values that a search goes on to.
using Edges = std::vector<std::vector<size_t>>;

std::vector<bool> reachable(const Edges& edges, std::vector<size_t> pending) {
  std::vector<bool> reached(edges.size());
  while (!pending.empty()) {
    const size_t value = pending.back();
    pending.pop_back();
    if (!reached[value]) append(pending, edges[value]);
    reached[value] = true;
  }
  return reached;
}

/// Whether the node's function has jumps, so that a tiny change of an operand can change the result
/// by a whole step.
bool is_discontinuous(const Node& node) {
  return contains(std::array{"floor", "ceil", "round", "rem", "mod", "sign"},
                  canonical(operation_of(node)));
}

}  // namespace

class DecisionSearch {
 public:
  DecisionSearch(const Module& module, Decisions& found) : module_(module), found_(found) {}

  void run() {
    for (const Function& function : module_.functions) {
      for_each_node(function.body, [&](const Node& node) { add_primitive(function, node); });
      add_operations(function, function.body);
    }
    found_.decides_ = reachable(backward_, decisive_);
    std::erase_if(varying_floats_, [&](size_t value) { return !found_.decides_[value]; });
    found_.follows_ = reachable(forward_, varying_floats_);
  }

 private:
  /// The backward search sees the primitives inside each operation, since only they tell Resize's
  /// scales from its image.
  void add_primitive(const Function& function, const Node& node) {
    const auto decide = [&](const Values& values) {
      append(decisive_, numbers_(function, values));
    };
    if (node.is<Read, If>()) decide(node.operands);
    if (node.is<While>()) decide(node.regions[0].results);
    if (node.is<Gather>()) decide(part(node.operands, 1));
    if (node.is<Scatter>()) decide(part(node.operands, 2));
    // A narrow counter stops counting: in float16, 2048 + 1 is 2048.
    for (const Value carry : part(node.results, 0, carry_count(node))) {
      const Type& type = function.type(carry);
      if (is_float32(type) && (product(type.shape) == 1 || !varies(function, carry)))
        decide({carry});
    }

    if (node.is<Call>() || !node.regions.empty()) {
      for (const auto& [from, to] : crossings(function, node)) backward_[to].push_back(from);
    } else if (!found_.is_layer(function, node)) {
      for (const size_t result : numbers_(function, node.results)) {
        append(backward_[result], numbers_(function, node.operands));
      }
    }
  }

  /// Adds the forward edges of whole operations, which are the nodes that get a precision each. A
  /// comparison inside an operation, such as LeakyRelu's, decides nothing unless it reaches a size,
  /// an index or a result that is not a float.
  void add_operations(const Function& function, const Region& region) {
    note_floats(function, region.params);
    for (const Node& node : region.nodes) {
      note_floats(function, node.results);
      if (node.is<Call>() || is_container(node)) {
        for (const auto& [from, to] : crossings(function, node)) forward_[from].push_back(to);
        for (const Region& inner : node.regions) add_operations(function, inner);
      } else {
        add_operation(function, node);
      }
    }
  }

  void add_operation(const Function& function, const Node& node) {
    const bool takes_floats = std::ranges::any_of(function.types_of(node.operands), is_float32);
    // What is looked up or sampled at some positions is not a position itself.
    const bool samples = is_or_holds(node, [](const Node& inner) { return inner.is<Gather>(); });
    for (const Value result : node.results) {
      const Type& type = function.type(result);
      const bool is_discrete = type.is_tensor() && !is_float(type.dtype);
      if (takes_floats && (is_discrete || is_discontinuous(node))) {
        decisive_.push_back(numbers_(function, result));
      }
      if (is_discrete || found_.has_layer(function, node)) continue;
      for (const size_t from : numbers_(function, part(node.operands, 0, samples ? 1 : SIZE_MAX))) {
        forward_[from].push_back(numbers_(function, result));
      }
    }
  }

  void note_floats(const Function& function, const Values& values) {
    for (const Value value : values) {
      if (is_float32(function.type(value)) && varies(function, value)) {
        varying_floats_.push_back(numbers_(function, value));
      }
    }
  }

  bool varies(const Function& function, Value value) const {
    return (found_.hazards_.of(function, value) & kVaries) != 0;
  }

  BoundaryEdges::Pairs crossings(const Function& function, const Node& node) const {
    const BoundaryEdges edges = boundary_edges(module_, numbers_, function, node);
    return joined(edges.in, edges.out);
  }

  const Module& module_;
  Decisions& found_;
  const Numbering& numbers_ = found_.numbers_;
  Edges backward_ = Edges(numbers_.size());
  Edges forward_ = Edges(numbers_.size());
  std::vector<size_t> decisive_;
  /// The floats that depend on the inputs, where the forward search may start. Constants are left
  /// out, since one such as 2 is shared by nodes that have nothing else in common.
  std::vector<size_t> varying_floats_;
};

Decisions::Decisions(const Module& module, const Hazards& hazards)
    : hazards_(hazards), numbers_(module) {
  DecisionSearch(module, *this).run();
}

bool Decisions::involve(const Function& function, const Node& node) const {
  return std::ranges::any_of(numbers_(function, node.results),
                             [&](size_t result) { return decides_[result] || follows_[result]; });
}

bool Decisions::has_layer(const Function& function, const Node& node) const {
  return is_or_holds(node, [&](const Node& inner) { return is_layer(function, inner); });
}

bool Decisions::is_layer(const Function& function, const Node& node) const {
  // A point has at most four coordinates, and the smallest layer that counts is 32 by 32.
  constexpr int64_t kLeastDepth = 8;
  constexpr int64_t kLeastWeights = 1024;
  if (!node.is<Contract, Conv>()) return false;
  const auto varies = [&](size_t i) {
    return (hazards_.of(function, node.operands[i]) & kVaries) != 0;
  };
  const Dims& right = function.type(node.operands[1]).shape;
  Dims depth = part(right, 0, right.size() - 1);
  Dims weights = right;
  if (const auto* op = node.as<Contract>()) {
    depth = part(right, op->batch, op->batch + op->depth);
    weights =
        part(varies(1) && !varies(0) ? function.type(node.operands[0]).shape : right, op->batch);
  }
  return estimate(product(depth)) >= kLeastDepth && estimate(product(weights)) >= kLeastWeights;
}

}  // namespace minitvm::precision
