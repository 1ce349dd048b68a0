// These operators describe ensembles of decision trees in two ways. The older ones name each node
// by the ids of its tree and of itself. TreeEnsemble lists branches and leaves apart, by position.

#include <array>
#include <cmath>
#include <map>
#include <set>

#include "graph/nn/movement.h"
#include "onnx/import/ops/classical.h"
#include "onnx/import/ops/forest.h"

namespace minitvm::onnx {
namespace {

// TreeEnsemble gives each of these by its position.
constexpr std::array<std::string_view, 7> kModes{"BRANCH_LEQ",   "BRANCH_LT", "BRANCH_GTE",
                                                 "BRANCH_GT",    "BRANCH_EQ", "BRANCH_NEQ",
                                                 "BRANCH_MEMBER"};
constexpr std::array<std::string_view, 4> kAggregates{"AVERAGE", "SUM", "MIN", "MAX"};

template <size_t Count>
std::string_view name_at(const std::array<std::string_view, Count>& names, int64_t number,
                         std::string_view what) {
  if (number < 0 || number >= std::ssize(names)) refuse("the {} {} is not supported", what, number);
  return names[number];
}

/// Gives the outcomes for which a branch takes its true child.
int64_t true_outcomes(std::string_view mode, bool tracks_missing) {
  using enum Forest::Outcome;
  constexpr std::array<int64_t, kModes.size()> kOutcomes{
      Below | Same, Below, Above | Same, Above, Same, Below | Above | Missing, Same};
  if (!contains(kModes, mode)) refuse("the mode '{}' is not supported", mode);
  return kOutcomes[index_of(kModes, mode)] | (tracks_missing ? Missing : 0);
}

template <class List>
List of_size(List values, std::string_view name, size_t size) {
  if (values.size() != size) fail("'{}' has {} values, not {}", name, values.size(), size);
  return values;
}

Ints column(const Node& n, std::string_view name, size_t size) {
  return of_size(n.get<Ints>(name), name, size);
}

Ints tracks_missing(const Node& n, size_t size) {
  constexpr std::string_view kName = "nodes_missing_value_tracks_true";
  return of_size(n.integers(kName, Ints(size)), kName, size);
}

Array aggregated(const Forest& forest, const Array& x, int64_t width, std::string_view function) {
  if (function == "MIN") return forest.scores(x, width, ScalarOp::Min);
  if (function == "MAX") return forest.scores(x, width, ScalarOp::Max);
  const Array total = forest.scores(x, width, ScalarOp::Add);
  return function == "SUM" ? total : total / forest.tree_count();
}

// ---- Nodes that have ids

/// The names of the attributes that list the weights start with `prefix`.
Forest forest_by_ids(const Node& n, std::string_view prefix, bool has_one_score = false) {
  const Ints& trees = n.get<Ints>("nodes_treeids");
  const size_t size = trees.size();
  const Ints ids = column(n, "nodes_nodeids", size);
  Forest forest;
  std::map<std::pair<int64_t, int64_t>, int64_t> positions;
  std::set<int64_t> rooted;
  for (const int64_t i : sequence(0, size)) {
    if (!positions.try_emplace({trees[i], ids[i]}, i).second) fail("two nodes have the same ids");
    if (rooted.insert(trees[i]).second) forest.add_root(i);
  }
  const auto position_of = [&](int64_t tree, int64_t node) {
    const auto found = positions.find({tree, node});
    if (found == positions.end()) fail("tree {} has no node {}", tree, node);
    return found->second;
  };

  const auto modes = of_size(n.get<proto::Texts>("nodes_modes"), "nodes_modes", size);
  const auto thresholds = of_size(parameters(n, "nodes_values"), "nodes_values", size);
  const Ints features = column(n, "nodes_featureids", size);
  const Ints if_true = column(n, "nodes_truenodeids", size);
  const Ints if_false = column(n, "nodes_falsenodeids", size);
  const Ints tracks = tracks_missing(n, size);
  if (contains(modes, kModes.back())) refuse("the mode '{}' is not supported", kModes.back());
  for (size_t i = 0; i < size; ++i) {
    if (modes[i] == "LEAF") {
      forest.add_leaf();
      continue;
    }
    forest.add_branch({.feature = features[i],
                       .threshold = thresholds[i],
                       .outcomes = true_outcomes(modes[i], tracks[i] != 0),
                       .if_false = position_of(trees[i], if_false[i]),
                       .if_true = position_of(trees[i], if_true[i])});
  }

  const auto name = [&](std::string_view ending) { return fmt::format("{}_{}", prefix, ending); };
  const std::vector<double> weights = parameters(n, name("weights"));
  const Ints owners = column(n, name("treeids"), weights.size());
  const Ints leaves = column(n, name("nodeids"), weights.size());
  const Ints scores = column(n, name("ids"), weights.size());
  // With one target ONNX Runtime reads only a leaf's first weight, and skl2onnx repeats that.
  const bool has_one_target = n.integer("n_targets", 0) == 1;
  std::set<int64_t> weighted;
  for (size_t i = 0; i < weights.size(); ++i) {
    const int64_t leaf = position_of(owners[i], leaves[i]);
    if (has_one_target && !weighted.insert(leaf).second) continue;
    forest.add_weight({leaf, has_one_score ? 0 : scores[i], weights[i]});
  }
  return forest;
}

Array plus_base(const Node& n, const Array& scores) {
  const std::vector<double> base = parameters(n, "base_values");
  if (base.empty()) return scores;
  if (scores.extent(1) != std::ssize(base)) refuse("there is not one base value for each score");
  return scores + vector_constant(n, base, scores.dtype());
}

Array tree_regressor(const Node& n) {
  const Array scores = aggregated(forest_by_ids(n, "target"), features(n), n.positive("n_targets"),
                                  n.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  return post_transformed(n, plus_base(n, scores));
}

/// With two classes, exporters give only the second one's score. It is a probability if no weight
/// is negative and nothing transforms it, and otherwise a margin.
Arrays tree_classifier(const Node& n) {
  const Items labels = class_labels(n);
  const Ints& ids = n.get<Ints>("class_ids");
  const bool is_binary = item_count(labels) == 2 && std::set(ids.begin(), ids.end()).size() == 1;
  const Forest forest = forest_by_ids(n, "class", is_binary);
  Array scores =
      plus_base(n, forest.scores(features(n), is_binary ? 1 : item_count(labels), ScalarOp::Add));
  if (is_binary) {
    const bool is_plain = n.choice("post_transform", {"NONE", "LOGISTIC"}) == "NONE";
    const bool is_probability = is_plain && std::ranges::min(parameters(n, "class_weights")) >= 0;
    scores = nn::concat({is_probability ? 1 - scores : -scores, scores}, 1);
  }
  return {best_labels(labels, scores), post_transformed(n, scores)};
}

// ---- Branches and leaves that have positions

/// Gives the members of each branch that has some. In the attribute, a NaN ends each set.
std::vector<std::vector<double>> member_sets(const Node& n) {
  std::vector<std::vector<double>> sets(1);
  if (!n.has("membership_values")) return sets;
  for (const double value : tensor_numbers(n, "membership_values")) {
    if (std::isnan(value)) {
      sets.emplace_back();
    } else {
      sets.back().push_back(value);
    }
  }
  return sets;
}

/// The leaves are numbered after the branches.
Forest forest_by_positions(const Node& n) {
  const Ints& features = n.get<Ints>("nodes_featureids");
  const auto size = std::ssize(features);
  const std::vector<double> weights = tensor_numbers(n, "leaf_weights");
  const auto children = [&](std::string_view side) {
    const Ints ids = column(n, fmt::format("nodes_{}nodeids", side), size);
    const Ints are_leaves = column(n, fmt::format("nodes_{}leafs", side), size);
    return map_each(sequence(0, size), [&](int64_t i) {
      const bool is_leaf = are_leaves[i] != 0;
      if (ids[i] < 0 || ids[i] >= (is_leaf ? std::ssize(weights) : size)) {
        fail("there is no {} {}", is_leaf ? "leaf" : "node", ids[i]);
      }
      return is_leaf ? size + ids[i] : ids[i];
    });
  };
  const Ints if_false = children("false");
  const Ints if_true = children("true");
  if (n.tensor("nodes_modes").dtype() != DataType::UInt8) fail("'nodes_modes' is not uint8");
  const auto modes = of_size(std::get<Ints>(tensor_items(n, "nodes_modes")), "nodes_modes", size);
  const auto thresholds = of_size(tensor_numbers(n, "nodes_splits"), "nodes_splits", size);
  const Ints tracks = tracks_missing(n, size);
  const std::vector<std::vector<double>> sets = member_sets(n);

  Forest forest;
  auto next_set = sets.begin();
  for (const int64_t i : sequence(0, size)) {
    const std::string_view mode = name_at(kModes, modes[i], "mode");
    const bool has_members = mode == kModes.back();
    if (has_members && next_set == sets.end()) fail("there are too few sets of members");
    forest.add_branch({features[i], thresholds[i],
                       has_members ? std::optional(*next_set++) : std::nullopt,
                       true_outcomes(mode, tracks[i] != 0), if_false[i], if_true[i]});
  }
  const Ints scores = column(n, "leaf_targetids", weights.size());
  for (const int64_t i : sequence(0, weights.size())) {
    forest.add_leaf();
    forest.add_weight({size + i, scores[i], weights[i]});
  }
  for (const int64_t root : n.get<Ints>("tree_roots")) {
    if (root >= size) fail("there is no node {}", root);
    forest.add_root(root);
  }
  return forest;
}

Array tree_ensemble(const Node& n) {
  const Array scores =
      aggregated(forest_by_positions(n), features(n), n.positive("n_targets"),
                 name_at(kAggregates, n.integer("aggregate_function", 1), "aggregate_function"));
  const std::string_view transform =
      name_at(kTransforms, n.integer("post_transform", 0), "post_transform");
  return cast(transformed(scores, transform), n["X"].dtype());
}

}  // namespace

Operators tree_operators() {
  static const std::string kShared =
      "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates "
      "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
      "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform ";
  static const std::string kOfClassifier =
      kShared +
      "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
      "classlabels_int64s classlabels_strings";
  static const std::string kOfRegressor =
      kShared +
      "aggregate_function n_targets target_ids target_nodeids target_treeids "
      "target_weights target_weights_as_tensor";
  return {{"ai.onnx.ml.TreeEnsemble", "X",
           "aggregate_function leaf_targetids leaf_weights membership_values n_targets "
           "nodes_falseleafs nodes_falsenodeids nodes_featureids nodes_hitrates "
           "nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
           "nodes_truenodeids post_transform tree_roots",
           tree_ensemble},
          {"ai.onnx.ml.TreeEnsembleClassifier", "X", kOfClassifier, tree_classifier},
          {"ai.onnx.ml.TreeEnsembleRegressor", "X", kOfRegressor, tree_regressor}};
}

}  // namespace minitvm::onnx
