#include "graph/nn/contraction_order.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "support/base/containers.h"

namespace minitvm::nn {
namespace {

/// The search for the best order takes time in proportion to 3 to the power of this.
constexpr size_t kMostOperandsToSearch = 10;

/// A network of tensors, in which a label is an edge between the operands that have it.
class TensorNetwork {
 public:
  /// Says for each operand whether it is in the group.
  using Group = std::vector<bool>;
  /// Says for each label whether a tensor has it.
  using Labels = std::vector<bool>;

  TensorNetwork(const std::vector<Ints>& operands, const Ints& output,
                const std::map<int64_t, Dim>& extents) {
    for (const auto& [label, extent] : extents) {
      Edge& edge = edges_.emplace_back(
          Edge{static_cast<double>(estimate(extent)), contains(output, label), {}});
      for (const int64_t i : sequence(0, operands.size())) {
        if (contains(operands[i], label)) edge.ends.push_back(i);
      }
    }
  }

  /// The product of a group keeps the labels that the output or another operand has.
  Labels labels_of(const Group& group) const {
    const auto is_inside = [&](int64_t operand) { return group[operand]; };
    return map_each(edges_, [&](const Edge& edge) {
      return std::ranges::any_of(edge.ends, is_inside) &&
             (edge.is_output || !std::ranges::all_of(edge.ends, is_inside));
    });
  }

  double multiplications(const Labels& a, const Labels& b) const {
    double count = 1;
    for (size_t i = 0; i < edges_.size(); ++i) count *= a[i] || b[i] ? edges_[i].extent : 1;
    return count;
  }

  double elements(const Labels& labels) const { return multiplications(labels, labels); }

 private:
  struct Edge {
    double extent;
    bool is_output;
    Ints ends;
  };

  std::vector<Edge> edges_;
};

/// Finds the cheapest way to split each subset of the operands in two, from the smallest subset up.
ContractionOrder cheapest_order(const TensorNetwork& network, size_t count) {
  const size_t all = (size_t{1} << count) - 1;
  std::vector<TensorNetwork::Labels> labels(all + 1);
  std::vector<double> cost(all + 1, 0);
  std::vector<size_t> first_part(all + 1, 0);
  for (size_t set = 1; set <= all; ++set) {
    labels[set] = network.labels_of(
        map_each(sequence(0, count), [&](int64_t i) { return ((set >> i) & 1) != 0; }));
    // Among equal costs, the order from left to right wins.
    for (size_t right = 0; (right = (right - set) & set) != set;) {
      const size_t left = set ^ right;
      if (std::countr_zero(right) < std::countr_zero(left)) continue;
      const double total =
          cost[left] + cost[right] + network.multiplications(labels[left], labels[right]);
      const bool is_last_alone = right == std::bit_floor(set);
      if (first_part[set] == 0 || total < cost[set] || (total == cost[set] && is_last_alone)) {
        cost[set] = total;
        first_part[set] = left;
      }
    }
  }
  ContractionOrder order;
  for (std::vector<size_t> open{all}; !open.empty();) {
    const size_t set = open.back();
    open.pop_back();
    if (std::has_single_bit(set)) continue;
    const size_t left = first_part[set];
    order.emplace_back(std::countr_zero(left), std::countr_zero(set ^ left));
    append(open, {left, set ^ left});
  }
  std::ranges::reverse(order);
  return order;
}

/// Each step takes the product that frees the most memory, and of those the cheapest.
ContractionOrder greedy_order(const TensorNetwork& network, size_t count) {
  std::map<int64_t, TensorNetwork::Group> groups;
  for (const int64_t i : sequence(0, count))
    groups.try_emplace(i, count, false).first->second[i] = true;
  const auto merged = [&](int64_t i, int64_t j) {
    return map_each(sequence(0, count), [&](int64_t k) { return groups[i][k] || groups[j][k]; });
  };
  ContractionOrder order;
  while (groups.size() > 1) {
    std::vector<std::tuple<double, double, int64_t, int64_t>> choices;
    for (const auto& [i, first] : groups) {
      const TensorNetwork::Labels a = network.labels_of(first);
      for (auto second = groups.upper_bound(i); second != groups.end(); ++second) {
        const TensorNetwork::Labels b = network.labels_of(second->second);
        const double growth = network.elements(network.labels_of(merged(i, second->first))) -
                              network.elements(a) - network.elements(b);
        choices.emplace_back(growth, network.multiplications(a, b), i, second->first);
      }
    }
    const auto [growth, work, i, j] = std::ranges::min(choices);
    groups[i] = merged(i, j);
    groups.erase(j);
    order.emplace_back(i, j);
  }
  return order;
}

}  // namespace

ContractionOrder contraction_order(const std::vector<Ints>& operands, const Ints& output,
                                   const std::map<int64_t, Dim>& extents) {
  const TensorNetwork network(operands, output, extents);
  return (operands.size() <= kMostOperandsToSearch ? cheapest_order : greedy_order)(
      network, operands.size());
}

}  // namespace minitvm::nn
