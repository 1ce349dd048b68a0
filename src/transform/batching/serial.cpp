#include "transform/batching/serial.h"

#include <algorithm>

namespace minitvm::batching {

using namespace ir;

namespace {

/// For each value and each varying size, how many of a region's nodes run before it is last needed.
struct Lifetimes {
  std::map<Value, size_t> values;
  std::map<Symbol, size_t> sizes;

  Lifetimes(const Region& region, const Variation& varies) {
    for (size_t i = 0; i < region.nodes.size(); ++i) {
      for (const Value value : uses_of(region.nodes[i])) values[value] = i;
      for (const Symbol& symbol : varies.sizes_in(region.nodes[i])) sizes[symbol] = i;
    }
    for (const Value value : region.results) values[value] = region.nodes.size();
  }

  /// The last node that needs a size or a ragged value that this one makes, or else 0.
  size_t last_need_of(const Node& node, const Variation& varies) {
    size_t last = 0;
    for (const Symbol& symbol : node.binds) last = std::max(last, sizes[symbol]);
    for (const Value value : node.results) {
      if (varies.is_ragged(value)) last = std::max(last, values[value]);
    }
    return last;
  }
};

bool lacks_batched_form(const Node& node, const Variation& varies, const Dim& size) {
  Values touched = joined(node.operands, node.results);
  for (const Region& region : node.regions) append(touched, joined(region.params, region.results));
  if (std::ranges::any_of(touched, [&](Value value) { return varies.is_ragged(value); }))
    return true;
  if (node.is<Call>()) return varies.reaches(node);
  // A convolution keeps its examples' filters apart as groups, whose number must be a constant.
  const bool needs_groups = node.is<Conv>() && varies(node.operands[0]) && varies(node.operands[1]);
  if (needs_groups && size.as_constant().value_or(0) == 0) return true;
  return !node.is<Read, Require, DimValue>() && varies.is_mentioned_by(node.op);
}

}  // namespace

void wrap_serial_runs(Region& region, const Variation& varies, const Dim& size) {
  Lifetimes lifetimes(region, varies);
  std::vector<Node> nodes = std::exchange(region.nodes, {});
  for (size_t first = 0; first < nodes.size();) {
    Node& node = nodes[first];
    // A batched size lives on as a vector, but only in the region that read it.
    const bool leaks_size = !node.is<Read>() && lifetimes.last_need_of(node, varies) > first;
    if (!leaks_size && !lacks_batched_form(node, varies, size)) {
      for (Region& inner : node.regions) wrap_serial_runs(inner, varies, size);
      region.nodes.push_back(std::move(nodes[first++]));
      continue;
    }
    Node run{.op = Composite{std::string(kEachExample)}, .regions = {{}}, .source = node.source};
    Region& body = run.regions[0];
    for (size_t last = first; first <= last; ++first) {
      last = std::max(last, lifetimes.last_need_of(nodes[first], varies));
      // What the examples share is computed once, before the loop.
      (varies.reaches(nodes[first]) ? body : region).nodes.push_back(std::move(nodes[first]));
    }
    for (const Node& inner : body.nodes) {
      std::ranges::copy_if(inner.results, std::back_inserter(body.results),
                           [&](Value value) { return lifetimes.values[value] >= first; });
    }
    run.results = body.results;
    region.nodes.push_back(std::move(run));
  }
}

}  // namespace minitvm::batching
