#pragma once

#include <minitvm/mixed_training.h>

#include <optional>
#include <string>
#include <vector>

#include "graph/ir/ir.h"
#include "graph/model/graph.h"
#include "jobs/train/sample_axes.h"

namespace minitvm::training {

struct Mixed {
  precision::PrecisionConfig config;
  precision::LossScalerOptions scaler;
  int64_t max_skips = 0;
};

/// How a model is trained: all that is known before there is any data, and what its shapes show.
struct Recipe {
  Graph model;
  TrainOptions options;
  std::optional<Mixed> mixed;

  /// Positions among the model's inputs: the weights that follow their gradients, and the running
  /// statistics of batch normalisation. The other weights are constants.
  Ints trained;
  Ints statistics;
  /// The weights that are not frozen, but were taken for constants of a formula.
  Ints constants;
  /// The arrays that a batch must have.
  std::vector<std::string> arrays;
  /// The only number of samples that the model takes, if it fixes one.
  std::optional<int64_t> fixed_batch;
  /// These inputs have no axis of samples. See sample_axes.h.
  InputNames unbatched;
  /// For an array whose samples differ in shape, this names each axis that varies.
  std::map<std::string, std::map<size_t, std::string>> open_axes;
  std::vector<std::string> notes;

  /// The weights that change.
  Ints variables() const { return joined(trained, statistics); }
  const ir::Input& input(int64_t position) const { return module_of(model).inputs[position]; }
};

/// Throws Error if the options make no sense, or leave nothing to train.
Recipe make_recipe(const Graph& model, const TrainOptions& options,
                   const std::optional<Mixed>& mixed);

/// Tells the recipe what the shapes of some data show about its batches.
void learn_sample_axes(Recipe& recipe, const io::LazyArrays& arrays);

/// The recipe with some of its `constants` moved to the weights that are trained.
Recipe also_training(Recipe recipe, const Ints& constants);

/// The graph with these inputs or weights as weights of these values.
Graph with_weights(const Graph& graph, const NamedTensors& weights);

}  // namespace minitvm::training
