// Ensembles of decision trees. The nodes of all the trees become rows of a few tables, and every
// sample takes one step down every tree at a time. A leaf leads to itself.

#include <map>
#include <set>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/classical.h"

namespace minitvm::onnx {
namespace {

/// The ways in which a feature can compare with a threshold.
enum Outcome : uint8_t { Below = 1, Same = 2, Above = 4, Missing = 8 };

/// Gives the outcomes for which a node takes its true branch. A leaf has none.
int64_t true_outcomes(std::string_view mode) {
  const std::map<std::string_view, int64_t> modes{{"BRANCH_LEQ", Below | Same},
                                                  {"BRANCH_LT", Below},
                                                  {"BRANCH_GTE", Above | Same},
                                                  {"BRANCH_GT", Above},
                                                  {"BRANCH_EQ", Same},
                                                  {"BRANCH_NEQ", Below | Above | Missing},
                                                  {"LEAF", 0}};
  if (!modes.contains(mode)) refuse("the mode '{}' is not supported", mode);
  return modes.at(mode);
}

class Forest {
 public:
  explicit Forest(const Node& n) : n_(n) {
    const Ints& trees = n.get<Ints>("nodes_treeids");
    const Ints ids = column("nodes_nodeids");
    std::set<int64_t> rooted;
    for (const int64_t i : sequence(0, size_)) {
      if (!rows_.try_emplace({trees[i], ids[i]}, i).second) fail("two nodes have the same ids");
      if (rooted.insert(trees[i]).second) roots_.push_back(i);
    }
    const auto& modes = n.get<proto::Texts>("nodes_modes");
    if (size_ == 0 || std::ssize(modes) != size_ || std::ssize(thresholds_) != size_) {
      fail("there is not one mode and one threshold for each of {} nodes", size_);
    }
    const Ints if_true = column("nodes_truenodeids");
    const Ints if_false = column("nodes_falsenodeids");
    const Ints tracks = n.has(kTracks) ? column(kTracks) : Ints(size_);
    for (const int64_t i : sequence(0, size_)) {
      const int64_t outcomes = true_outcomes(modes[i]);
      outcomes_.push_back(outcomes | (tracks[i] != 0 ? Missing : 0));
      for (const int64_t child : {if_false[i], if_true[i]}) {
        children_.push_back(outcomes == 0 ? i : row_of(trees[i], child));
      }
      if (outcomes == 0) features_[i] = 0;
    }
  }

  /// Gives [samples, trees, width], the weights of the leaves that the samples reach. The names of
  /// the attributes that list the weights start with `prefix`.
  Array weights(std::string_view prefix, int64_t width, bool has_one_column = false) const {
    constexpr int64_t kMostWeights = int64_t{1} << 28;
    if (width > kMostWeights / size_) refuse("{} nodes of {} scores are too many", size_, width);
    const auto name = [&](std::string_view ending) { return fmt::format("{}_{}", prefix, ending); };
    const std::vector<double> values = parameters(n_, name("weights"));
    const Ints trees = column(name("treeids"), values.size());
    const Ints nodes = column(name("nodeids"), values.size());
    const Ints places = has_one_column ? Ints(values.size()) : column(name("ids"), values.size());
    std::vector<double> table(size_ * width);
    for (size_t i = 0; i < values.size(); ++i) {
      if (places[i] < 0 || places[i] >= width) fail("there is no score {}", places[i]);
      table[(row_of(trees[i], nodes[i]) * width) + places[i]] += values[i];
    }
    const Array x = features(n_);
    return gather(reshape(vector_constant(n_, table, x.dtype()), {size_, width}), {leaves(x)});
  }

 private:
  static constexpr std::string_view kTracks = "nodes_missing_value_tracks_true";

  Ints column(std::string_view name, size_t size) const {
    const Ints& values = n_.get<Ints>(name);
    if (values.size() != size) fail("'{}' has {} values, not {}", name, values.size(), size);
    return values;
  }
  Ints column(std::string_view name) const { return column(name, size_); }

  int64_t row_of(int64_t tree, int64_t node) const {
    const auto found = rows_.find({tree, node});
    if (found == rows_.end()) fail("tree {} has no node {}", tree, node);
    return found->second;
  }

  /// Gives the most steps from a root to a leaf.
  int64_t depth() const {
    const auto is_leaf = [&](int64_t i) { return (outcomes_[i] & ~Missing) == 0; };
    std::set<int64_t> level(roots_.begin(), roots_.end());
    for (int64_t steps = 0; steps <= size_; ++steps) {
      std::erase_if(level, is_leaf);
      if (level.empty()) return steps;
      std::set<int64_t> next;
      for (const int64_t i : level) next.insert({children_[2 * i], children_[(2 * i) + 1]});
      level = std::move(next);
    }
    fail("a tree has a cycle");
  }

  /// Gives [samples, trees], the rows of the leaves that the samples reach.
  Array leaves(const Array& x) const {
    const auto [least, greatest] = std::ranges::minmax(features_);
    if (least < 0) fail("there is no feature {}", least);
    n_.builder().require(
        {at_most(greatest, x.extent(1) - 1), "there are only {} features", {x.extent(1)}});
    const Dims shape{x.extent(0), std::ssize(roots_)};
    const Array sample = nn::coordinate(n_.builder(), shape, 0);
    const Array features = vector_constant(n_, features_);
    const Array thresholds = vector_constant(n_, thresholds_, x.dtype());
    const Array outcomes = vector_constant(n_, outcomes_);
    const Array children = vector_constant(n_, children_);
    const auto step = [&](const Arrays& at) {
      const Array value = gather(x, {sample, gather(features, at)});
      const Array threshold = gather(thresholds, at);
      const auto bit = [&](Outcome outcome) { return nn::scalar(n_.builder(), int64_t{outcome}); };
      const Array outcome =
          where(less(value, threshold), bit(Below),
                where(equal(value, threshold), bit(Same),
                      where(greater(value, threshold), bit(Above), bit(Missing))));
      return Arrays{gather(children, {2 * at[0] + minimum(gather(outcomes, at) & outcome, 1)})};
    };
    return nn::scan({1, depth()}, {broadcast_to(vector_constant(n_, roots_), shape)}, step)[0];
  }

  const Node& n_;
  int64_t size_ = std::ssize(n_.get<Ints>("nodes_treeids"));
  /// This maps the ids of a tree and of one of its nodes to that node's row.
  std::map<std::pair<int64_t, int64_t>, int64_t> rows_;
  Ints roots_;
  Ints features_ = column("nodes_featureids");
  std::vector<double> thresholds_ = parameters(n_, "nodes_values");
  Ints outcomes_;
  /// Each node has two entries, of which the second is its true branch.
  Ints children_;
};

Array plus_base(const Node& n, const Array& scores) {
  const std::vector<double> base = parameters(n, "base_values");
  if (base.empty()) return scores;
  if (scores.extent(1) != std::ssize(base)) refuse("there is not one base value for each score");
  return scores + vector_constant(n, base, scores.dtype());
}

Array tree_regressor(const Node& n) {
  const Array weights = Forest(n).weights("target", n.positive("n_targets"));
  const bool adds = n.choice("aggregate_function", {"SUM", "AVERAGE"}) == "SUM";
  return post_transformed(n, plus_base(n, adds ? sum(weights, {1}) : mean(weights, {1})));
}

/// With two classes, exporters give only the second one's score. It is a probability if no weight
/// is negative and nothing transforms it, and otherwise a margin.
Arrays tree_classifier(const Node& n) {
  const Ints labels = class_labels(n, "classlabels_int64s");
  const Ints& ids = n.get<Ints>("class_ids");
  const bool is_binary = labels.size() == 2 && std::set(ids.begin(), ids.end()).size() == 1;
  Array scores = plus_base(
      n, sum(Forest(n).weights("class", is_binary ? 1 : std::ssize(labels), is_binary), {1}));
  if (is_binary) {
    const bool is_probability = std::ranges::min(parameters(n, "class_weights")) >= 0 &&
                                n.choice("post_transform", {"NONE", "LOGISTIC"}) == "NONE";
    scores = nn::concat({is_probability ? 1 - scores : -scores, scores}, 1);
  }
  return {best_labels(n, labels, scores), post_transformed(n, scores)};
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
  return {{"ai.onnx.ml.TreeEnsembleClassifier", "X", kOfClassifier, tree_classifier},
          {"ai.onnx.ml.TreeEnsembleRegressor", "X", kOfRegressor, tree_regressor}};
}

}  // namespace minitvm::onnx
