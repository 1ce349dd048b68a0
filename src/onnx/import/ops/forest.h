#pragma once

// An ensemble of decision trees. The nodes of all the trees become rows of a few tables, and every
// sample takes one step down every tree at a time. A leaf leads to itself.

#include <optional>
#include <vector>

#include "graph/nn/array.h"

namespace minitvm::onnx {

class Forest {
 public:
  /// These are the ways in which a feature can compare with a threshold.
  enum Outcome : uint8_t { Below = 1, Same = 2, Above = 4, Missing = 8 };

  struct Branch {
    int64_t feature = 0;
    double threshold = 0;
    /// A branch that has members has no threshold. Its outcome is Same for them, and else Above.
    std::optional<std::vector<double>> members;
    /// The true child is taken for these outcomes.
    int64_t outcomes = 0;
    int64_t if_false = 0;
    int64_t if_true = 0;
  };

  /// A weight is what a leaf gives to one of the scores.
  struct Weight {
    int64_t leaf = 0;
    int64_t score = 0;
    double value = 0;
  };

  /// Nodes are numbered in the order in which they are added.
  void add_branch(const Branch& branch);
  void add_leaf();
  void add_root(int64_t node) { roots_.push_back(node); }
  void add_weight(const Weight& weight) { weights_.push_back(weight); }

  int64_t tree_count() const { return std::ssize(roots_); }

  /// Gives [samples, width], the combined weights of the leaves that the rows of x reach. A score
  /// to which none of them gives a weight is 0. Throws Error if the nodes do not make trees.
  nn::Array scores(const nn::Array& x, int64_t width, ScalarOp combiner) const;

 private:
  int64_t size() const { return std::ssize(features_); }
  /// Gives the most steps from a root to a leaf.
  int64_t depth() const;
  nn::Array outcomes_at(const nn::Array& nodes, const nn::Array& values) const;
  /// Gives [samples, trees], the leaves that the samples reach.
  nn::Array leaves(const nn::Array& x) const;

  Ints roots_;
  Ints features_;
  std::vector<double> thresholds_;
  /// A leaf has no outcomes.
  Ints outcomes_;
  /// Each node has two entries, of which the second is its true child.
  Ints children_;
  /// These list the members of all the branches, and the branch that each belongs to.
  std::vector<double> members_;
  Ints owners_;
  std::vector<Weight> weights_;
};

}  // namespace minitvm::onnx
