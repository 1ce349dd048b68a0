#include "transform/scalarize/groups.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace minitvm::scalarize {

using namespace ir;
using scalar::Group;

namespace {

/// An operation costs a kernel about as much as this many scalar instructions, however small it is.
constexpr int64_t kWorkOfALaunch = 24;
constexpr int64_t kLongestShortAxis = 16;
constexpr int64_t kLeastLanes = 8;
constexpr int64_t kMostElements = 256;
/// Fusion makes one kernel of elementwise work, so a run needs some other operations to gain.
constexpr int64_t kLeastKernels = 6;
constexpr int64_t kLeastOperations = 24;

/// A small tensor's one long axis, or 1 if it has none.
std::optional<Dim> long_axis_of(const Type& type) {
  Dim lanes = 1;
  int64_t elements = 1;
  for (const Dim& extent : type.shape) {
    if (extent.as_constant().value_or(INT64_MAX) <= kLongestShortAxis) {
      elements = std::min(elements * extent.constant_term(), kMostElements + 1);
    } else if (std::exchange(lanes, extent) != 1) {
      return std::nullopt;
    }
  }
  return type.is_tensor() && elements <= kMostElements ? std::optional(lanes) : std::nullopt;
}

/// The long axis of a node whose tensors are all small, and which works on each lane alone.
std::optional<Dim> long_axis_of(const Function& function, const Node& node) {
  if (!node.is<Map, Cast, Reshape, Transpose, Broadcast, Slice, Pad, Concat, UpdateSlice, Gather,
               Scatter, Reduce, CumSum, Contract>()) {
    return std::nullopt;
  }
  std::optional<Dim> lanes = long_axis_of(function.type(node.results[0]));
  for (const Type& type : function.types_of(node.operands)) {
    const std::optional<Dim> own = long_axis_of(type);
    if (own != lanes && own != Dim(1)) return std::nullopt;
  }
  // The axes that a gather or a scatter indexes, or that a sum runs along, must be short.
  const Dims& shape = function.type(node.operands[0]).shape;
  Dims crossed;
  if (node.is<Gather, Scatter>())
    crossed = part(shape, 0, node.operands.size() - (node.is<Gather>() ? 1 : 2));
  if (const auto* op = node.as<CumSum>()) crossed = {shape[op->axis]};
  return lanes != Dim(1) && contains(crossed, lanes) ? std::nullopt : lanes;
}

/// Nodes on which everything after them may depend, without using a result.
bool is_barrier(const Node& node) {
  return node.is<Read, Require, Call>() || !node.regions.empty() || !node.binds.empty();
}

class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(sequence(0, count)) {}

  size_t root_of(size_t i) {
    while (std::cmp_not_equal(parents_[i], i)) i = parents_[i] = parents_[parents_[i]];
    return i;
  }
  void join(size_t a, size_t b) { parents_[root_of(a)] = static_cast<int64_t>(root_of(b)); }

 private:
  Ints parents_;
};

}  // namespace

bool GroupFinder::pays(const Group& group) const {
  const auto made = make_nest(function_, definitions_, group, machine_);
  return made && made->work <= kWorkOfALaunch * (made->operations + 1);
}

std::optional<Group> GroupFinder::of_loop(const Node& node) const {
  if (!node.is<While, Scan>()) return std::nullopt;
  Group group{{&node}, node.results};
  if (pays(group)) return group;
  Dims tried;
  for (const Dim& extent : extents_of(function_.types_of(node.regions.back().results))) {
    if (extent.range().high < kLeastLanes || contains(tried, extent)) continue;
    group.lanes = tried.emplace_back(extent);
    if (pays(group)) return group;
  }
  return std::nullopt;
}

/// Nodes with one long axis are grouped with their neighbours, as long as no path between two of
/// them leaves the group. A node's level counts how often the paths to it change from one kind of
/// node to another, so nodes of one kind and one level have no such path.
std::vector<Group> GroupFinder::of_straight_code(const Region& region) const {
  const std::vector<Node>& nodes = region.nodes;
  auto kinds = map_each(nodes, [&](const Node& node) { return long_axis_of(function_, node); });
  std::multimap<Value, const Node*> users;
  for (const Value result : region.results) users.emplace(result, nullptr);
  Ints levels(nodes.size());
  std::vector<bool> is_given(nodes.size());  // depends on nothing that the region computes
  DisjointSets sets(nodes.size());
  int64_t least_level = 0;
  int64_t top_level = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    Ints sources;
    for (const Value value : uses_of(nodes[i])) {
      users.emplace(value, &nodes[i]);
      const Node* source = definitions_[id(value)];
      if (source >= nodes.data() && source < &nodes[i] && !is_given[source - nodes.data()])
        sources.push_back(source - nodes.data());
    }
    // A nest reads through a view wherever that stands, so one joins a group only to follow its
    // operand. Otherwise a broadcast constant could become one group's output and another's input.
    if (scalar::is_indexing(nodes[i]) && (sources.empty() || kinds[sources[0]] != kinds[i])) {
      kinds[i] = std::nullopt;
      is_given[i] = sources.empty();
    }
    if (is_barrier(nodes[i])) least_level = top_level + 1;
    levels[i] = least_level;
    for (const int64_t k : sources)
      levels[i] = std::max(levels[i], levels[k] + (kinds[k] == kinds[i] ? 0 : 1));
    top_level = std::max(top_level, levels[i]);
    for (const int64_t k : sources) {
      if (kinds[i] && kinds[k] == kinds[i] && levels[k] == levels[i]) sets.join(k, i);
    }
  }
  std::map<std::pair<int64_t, size_t>, Nodes> members;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (kinds[i]) members[{levels[i], sets.root_of(i)}].push_back(&nodes[i]);
  }
  std::vector<Group> groups;
  for (const auto& [key, each] : members) {
    const std::optional<Dim>& lanes = kinds[key.second];
    if (auto group = of_run(each, lanes == Dim(1) ? std::nullopt : lanes, users))
      groups.push_back(std::move(*group));
  }
  return groups;
}

/// A run that is too long for one nest is left to kernels. It is usually an unrolled loop, whose
/// kernels are all alike and so compile far sooner.
std::optional<Group> GroupFinder::of_run(const Nodes& nodes, const std::optional<Dim>& lanes,
                                         const std::multimap<Value, const Node*>& users) const {
  const auto computes = [](const Node* node) { return !scalar::is_indexing(*node); };
  const auto ends_kernel = [&](const Node* node) {
    return computes(node) && !node->is<Map, Cast>();
  };
  if (std::ranges::count_if(nodes, computes) < kLeastOperations ||
      std::ranges::count_if(nodes, ends_kernel) < kLeastKernels) {
    return std::nullopt;
  }
  Group group{.nodes = nodes, .lanes = lanes};
  for (const Node* node : nodes) {
    const auto [first, last] = users.equal_range(node->results[0]);
    const auto is_outside = [&](const auto& use) {
      return !std::ranges::binary_search(nodes, use.second);
    };
    if (std::any_of(first, last, is_outside)) group.results.push_back(node->results[0]);
  }
  return pays(group) ? std::optional(group) : std::nullopt;
}

}  // namespace minitvm::scalarize
