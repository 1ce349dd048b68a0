#include "onnx/import/ops/forest.h"

#include <map>
#include <set>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/reduction.h"
#include "onnx/import/lookup.h"
#include "onnx/import/unsupported.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using nn::Arrays;

/// Gives a tensor of floats, rounded at import so that the model holds no wider ones.
Array rounded_constant(const Array& like, Shape shape, const std::vector<double>& values) {
  Tensor tensor(like.dtype(), std::move(shape));
  for (const int64_t i : sequence(0, values.size())) {
    set_element(tensor, i, Scalar::from_double(like.dtype(), values[i]));
  }
  return nn::constant(like.builder(), tensor);
}

}  // namespace

void Forest::add_branch(const Branch& branch) {
  if (branch.members) {
    append(members_, *branch.members);
    owners_.resize(members_.size(), size());
  }
  features_.push_back(branch.feature);
  // No value is below NaN or the same as it, so only the members decide.
  thresholds_.push_back(branch.members ? std::numeric_limits<double>::quiet_NaN()
                                       : branch.threshold);
  outcomes_.push_back(branch.outcomes);
  append(children_, {branch.if_false, branch.if_true});
}

void Forest::add_leaf() { add_branch({.if_false = size(), .if_true = size()}); }

Array Forest::scores(const Array& x, int64_t width, ScalarOp combiner) const {
  if (roots_.empty() || size() == 0) fail("there are no trees");
  constexpr int64_t kMostWeights = int64_t{1} << 28;
  if (width > kMostWeights / size()) refuse("{} nodes of {} scores are too many", size(), width);
  const bool adds = combiner == ScalarOp::Add;
  const double none = adds ? 0 : combiner == ScalarOp::Min ? kInfinity : -kInfinity;
  std::vector<double> table(size() * width, none);
  for (const auto& [leaf, score, value] : weights_) {
    if (score < 0 || score >= width) fail("there is no score {}", score);
    double& entry = table[(leaf * width) + score];
    entry = adds ? entry + value : none > 0 ? std::min(entry, value) : std::max(entry, value);
  }
  const Array all =
      reduce(combiner, gather(rounded_constant(x, {size(), width}, table), {leaves(x)}), {1});
  return adds ? all : where(equal(all, none), 0, all);
}

int64_t Forest::depth() const {
  for (const int64_t node : joined(roots_, children_)) {
    if (node < 0 || node >= size()) fail("there is no node {}", node);
  }
  std::set<int64_t> level(roots_.begin(), roots_.end());
  for (int64_t steps = 0; steps <= size(); ++steps) {
    std::erase_if(level, [&](int64_t i) { return outcomes_[i] == 0; });
    if (level.empty()) return steps;
    std::set<int64_t> next;
    for (const int64_t i : level) next.insert({children_[2 * i], children_[(2 * i) + 1]});
    level = std::move(next);
  }
  fail("a tree has a cycle");
}

Array Forest::outcomes_at(const Array& nodes, const Array& values) const {
  const auto bit = [&](Outcome outcome) { return nn::scalar(nodes.builder(), int64_t{outcome}); };
  const Array threshold = gather(rounded_constant(values, {size()}, thresholds_), {nodes});
  Array is_same = equal(values, threshold);
  if (!members_.empty()) {
    // A member is known by the first position of its value, and with its branch makes one key.
    std::map<double, int64_t> first;
    const Ints keys = map_each(sequence(0, members_.size()), [&](int64_t i) {
      return (first.try_emplace(members_[i], i).first->second * size()) + owners_[i];
    });
    const Array key = positions_among(members_, values) * size() + nodes;
    is_same = is_same | greater_equal(positions_among(keys, key), 0);
  }
  return where(less(values, threshold), bit(Below),
               where(is_same, bit(Same), where(is_nan(values), bit(Missing), bit(Above))));
}

Array Forest::leaves(const Array& x) const {
  ir::Builder& builder = x.builder();
  const auto [least, greatest] = std::ranges::minmax(features_);
  if (least < 0) fail("there is no feature {}", least);
  builder.require(
      {at_most(greatest, x.extent(1) - 1), "there are only {} features", {x.extent(1)}});
  const Dims shape{x.extent(0), tree_count()};
  const Array sample = nn::coordinate(builder, shape, 0);
  const auto step = [&](const Arrays& state) {
    const Array& at = state[0];
    const Array outcome = outcomes_at(at, gather(x, {sample, items_at(features_, at)}));
    return Arrays{items_at(children_, 2 * at + minimum(items_at(outcomes_, at) & outcome, 1))};
  };
  const Array roots = nn::constant(builder, Tensor::of({tree_count()}, roots_));
  return nn::scan({1, depth()}, {broadcast_to(roots, shape)}, step)[0];
}

}  // namespace minitvm::onnx
