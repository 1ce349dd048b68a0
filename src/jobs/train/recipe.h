#pragma once

#include <minitvm/mixed_training.h>

#include <optional>
#include <string>
#include <vector>

#include "graph/ir/ir.h"
#include "graph/model/graph.h"
#include "jobs/train/lora.h"
#include "jobs/train/sample_axes.h"
#include "jobs/train/ties.h"
#include "transform/state/decoder_inputs.h"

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
  /// Whether the user's model came from an ONNX file.
  bool is_exported = false;
  std::optional<Lora> lora;
  /// The names of the weights that `classes` and `lora` have added.
  std::vector<std::string> added;

  /// Positions among the model's inputs: the weights that follow their gradients, and the running
  /// statistics of batch normalisation. The other weights are constants.
  Ints trained;
  Ints statistics;
  /// The weights that are not frozen, but were taken for constants of a formula.
  Ints constants;
  /// Each of these copies follows a weight that is trained.
  std::vector<Tie> ties;

  /// The model's inputs that the data gives. Any others are made by `decoder`.
  std::vector<TensorInfo> inputs;
  std::optional<state::DecoderInputs> decoder;
  /// The arrays that a step takes: those inputs, and then what else the loss needs.
  std::vector<std::string> arrays;
  /// The names of the attention mask, and for `next-token` of the tokens. Either may be empty.
  std::string mask;
  std::string tokens;
  /// The only number of samples that the model takes, if it fixes one.
  std::optional<int64_t> fixed_batch;
  /// These inputs have no axis of samples. See sample_axes.h.
  InputNames unbatched;
  std::vector<std::string> notes;

  void note(const std::string& text) {
    if (!contains(notes, text)) notes.push_back(text);
  }
  /// The weights that change.
  Ints variables() const { return joined(trained, statistics); }
  /// The arrays that are looked for in the data.
  std::vector<std::string> readable_arrays() const {
    return mask.empty() || contains(arrays, mask) ? arrays : joined(arrays, {mask});
  }
  const ir::Input& input(int64_t position) const { return module_of(model).inputs[position]; }
};

/// Throws Error if the options make no sense, or leave nothing to train.
Recipe make_recipe(const Graph& model, const TrainOptions& options,
                   const std::optional<Mixed>& mixed);

/// Tells the recipe what the shapes of some data show about its batches.
void learn_sample_axes(Recipe& recipe, const io::LazyArrays& arrays);

/// Adds the arrays that the data may leave out.
void complete_data(io::LazyArrays& arrays, Recipe& recipe);

/// The model to give the user, when the weights that change have these values.
Graph trained_model(const Recipe& recipe, const NamedTensors& weights);

/// The graph with these inputs or weights as weights of these values.
Graph with_weights(const Graph& graph, const NamedTensors& weights);

}  // namespace minitvm::training
