#include "transform/autodiff/segments.h"

#include <limits>
#include <map>
#include <set>

#include "graph/ir/rewriter.h"
#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {
namespace {

using namespace ir;

/// The search is quadratic in the places that it considers.
constexpr size_t kMaxPlaces = 1024;

double bytes_of(const Type& type) {
  if (!type.is_tensor()) return 0;
  return static_cast<double>(estimate(product(type.shape))) * size_of(type.dtype);
}

double bytes_made(const Function& function, const Node& node) {
  double bytes = 0;
  if (node.is<Composite>()) {
    for (const Node& inner : node.regions[0].nodes) bytes += bytes_made(function, inner);
  } else if (!node.is<Constant, Reshape, Transpose, Broadcast, Slice, Window>()) {
    for (const Value result : node.results) bytes += bytes_of(function.type(result));
  }
  return bytes;
}

/// For each value, the position of the last node that uses it. The function's results count as used
/// at the end.
std::vector<size_t> last_uses(const Function& function) {
  const Region& body = function.body;
  std::vector<size_t> last(function.types.size());
  for (size_t i = 0; i < body.nodes.size(); ++i) {
    for (const Value value : uses_of(body.nodes[i])) last[id(value)] = i;
  }
  for (const Value result : body.results) last[id(result)] = body.nodes.size();
  return last;
}

/// The nodes from `begin` to `end` as a region. Its parameters are the values that they need, and
/// its results are the values that later nodes use.
Region segment(const Region& body, size_t begin, size_t end, const std::vector<size_t>& last) {
  Region region{.nodes = part(body.nodes, begin, end)};
  std::set<Value> known;
  for (const Node& node : region.nodes) {
    for (const Value value : uses_of(node)) {
      if (known.insert(value).second) region.params.push_back(value);
    }
    for (const Value result : node.results) {
      known.insert(result);
      if (last[id(result)] >= end) region.results.push_back(result);
    }
  }
  return region;
}

}  // namespace

SegmentModel::SegmentModel(const Function& function, int64_t bytes) : places_(1) {
  const std::vector<Node>& nodes = function.body.nodes;
  const std::vector<size_t> last = last_uses(function);
  const size_t stride = nodes.size() / kMaxPlaces + 1;
  std::vector<double> freed(nodes.size() + 1);
  Place next;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value result : nodes[i].results) {
      if (last[id(result)] <= i || nodes[i].is<Constant>()) continue;
      next.live += bytes_of(function.type(result));
      freed[last[id(result)]] += bytes_of(function.type(result));
    }
    next = {i + 1, next.live - freed[i], next.made + bytes_made(function, nodes[i])};
    if (i % stride == 0 || i + 1 == nodes.size()) {
      places_.push_back(next);
    } else if (next.live < places_.back().live) {
      places_.back() = next;
    }
  }
  const double scale = static_cast<double>(bytes) / std::max(next.made, 1.0);
  for (Place& place : places_) place.made *= scale;
}

std::optional<Cuts> SegmentModel::cuts_within(double budget) const {
  // For each place, the fewest bytes at the cuts up to it, and the cut before it that gives them.
  std::vector<double> kept(places_.size(), std::numeric_limits<double>::infinity());
  std::vector<size_t> previous(places_.size());
  const auto fits = [&](size_t begin, size_t end) {
    return kept[begin] + places_[end].made - places_[begin].made <= budget;
  };
  kept[0] = 0;
  for (size_t end = 0; end < places_.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      if (!fits(begin, end) || kept[begin] + places_[end].live >= kept[end]) continue;
      kept[end] = kept[begin] + places_[end].live;
      previous[end] = begin;
    }
    if (!fits(end, places_.size() - 1)) continue;
    Cuts cuts;
    for (size_t i = end; i != 0; i = previous[i]) cuts.push_back(places_[i].position);
    std::ranges::reverse(cuts);
    return cuts;
  }
  return std::nullopt;
}

double SegmentModel::least_budget() const {
  constexpr int kHalvings = 20;
  double low = 0;
  double high = places_.back().made;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = (low + high) / 2;
    (cuts_within(middle) ? high : low) = middle;
  }
  return high;
}

Function with_checkpoints(const Function& function, const Cuts& cuts) {
  const Region& body = function.body;
  const std::vector<size_t> last = last_uses(function);
  Builder builder;
  Rewriter rewriter(function, builder);
  std::map<Value, Value> copies;
  const auto copies_of = [&](const Values& values) {
    return map_each(values, [&](Value value) { return copies.at(value); });
  };
  for (const Value param : body.params) copies[param] = builder.parameter(function.type(param));

  for (size_t i = 0; i <= cuts.size(); ++i) {
    const bool is_last = i == cuts.size();
    const Region region =
        segment(body, i == 0 ? 0 : cuts[i - 1], is_last ? body.nodes.size() : cuts[i], last);
    const auto run = [&](const Values& params) { return rewriter.splice(region, params); };
    const Values operands = copies_of(region.params);
    const Values results = is_last ? run(operands) : checkpoint(builder, operands, run);
    for (size_t k = 0; k < results.size(); ++k) copies[region.results[k]] = results[k];
  }
  return builder.finish(function.name, copies_of(body.results));
}

}  // namespace minitvm::autodiff
