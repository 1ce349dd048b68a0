#pragma once

// Training and fine-tuning. docs/training.md has more.

#include <minitvm/executable.h>
#include <minitvm/graph_builder.h>

#include <minitvm/detail.h>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace minitvm {

/// A loss function receives the model's first output and the labels.
using LossFunction = std::function<Value(GraphBuilder&, const Value& output, const Value& labels)>;

/// Training minimises the mean of the elements of one of these:
/// - "cross-entropy", "binary-cross-entropy" or "mse", of the first output and the labels;
/// - "next-token", the cross-entropy of a language model's guess at each next token;
/// - the model's output of that name;
/// - a graph's first output. Its inputs are named after the model's outputs or the data's arrays;
/// - a function's result.
using Loss = std::variant<std::string, Graph, LossFunction>;

/// The optimizers follow PyTorch's formulas.
enum class Optimizer : uint8_t { Sgd, Adam, AdamW };

/// How the learning rate falls. Linear and Cosine reach 0 at `decay_steps`, and Step multiplies by
/// `gamma` every `decay_steps`.
enum class LrSchedule : uint8_t { Constant, Linear, Cosine, Step };

/// What a new head reads of an encoder's [batch, tokens, features]: the mean of the tokens that the
/// mask shows, the first token, or each token. Auto replaces the model's last layer if it ends in
/// one, and is otherwise Mean.
enum class HeadPooling : uint8_t { Auto, Mean, First, None };

struct TrainOptions {
  Loss loss = "cross-entropy";
  /// Class numbers that equal this count in neither the cross-entropy nor the accuracy.
  int64_t ignore_index = -100;

  Optimizer optimizer = Optimizer::Adam;
  double lr = 1e-3;
  /// These two apply to SGD.
  double momentum = 0;
  bool nesterov = false;
  /// These three apply to Adam and AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// The weight decay is by default 0.01 for AdamW, and otherwise 0.
  std::optional<double> weight_decay = {};

  /// The schedule counts updates of the weights, and not batches.
  LrSchedule schedule = LrSchedule::Constant;
  int64_t warmup_steps = 0;
  /// For Linear and Cosine, `fit` sets it to the length of its run if it is not given.
  std::optional<int64_t> decay_steps = {};
  double gamma = 0.1;

  /// The most that the norm of all gradients together may be.
  std::optional<double> clip_norm = {};
  /// The number of batches whose gradients go into one update.
  int64_t accumulate = 1;

  /// Gives the model a new last layer with this many outputs. Its weights are "new_head.weight" and
  /// "new_head.bias".
  std::optional<int64_t> classes = {};
  HeadPooling pooling = HeadPooling::Auto;
  /// Patterns of weights' names or aliases, with * and ?. If `only` has any, all others are frozen.
  std::vector<std::string> freeze = {};
  std::vector<std::string> only = {};
  /// Whether a matrix that an exporter stored twice is trained as one.
  bool tie_weights = true;

  /// Trains an update of this rank for each product's matrix, in place of the model's weights.
  std::optional<int64_t> lora = {};
  /// The updates are scaled by `lora_alpha / lora`, which by default is 1.
  std::optional<double> lora_alpha = {};
  /// Whether the trained model has the updates added to its matrices, or beside them. By default
  /// they are added unless the matrix is quantized.
  std::optional<bool> merge_lora = {};

  /// The most bytes that a step may take beside its batch, the weights and the optimizer's state.
  std::optional<int64_t> memory_limit = {};
  /// The seed of shuffling and dropout.
  uint64_t seed = 0;
  /// Sizes come from the data. Tuning records are read once, and checkpoints keep them.
  CompileOptions compile = {};
};

/// An array for each of the model's inputs, and "labels", with samples along the first axis; an
/// .npz file of those; or a folder of images with a subfolder for each class.
using Data = std::variant<NamedTensors, std::filesystem::path>;

struct Metrics {
  double loss = 0;
  /// The accuracy is from 0 to 1, and exists only for the two cross-entropy losses.
  std::optional<double> accuracy = {};
};

struct Epoch {
  /// The mean loss of the epoch's samples or labels, each at the time that it was trained on.
  double loss = 0;
  std::optional<Metrics> eval = {};
};

struct History {
  /// The loss of each batch so far, and the number of batches in the whole run.
  std::vector<float> losses = {};
  int64_t batches = 0;
  std::vector<Epoch> epochs = {};
  /// The number of updates that mixed precision skipped because of an overflow.
  int64_t skipped = 0;
};

struct FitOptions {
  int64_t epochs = 1;
  /// The batch size is by default 64, unless the model fixes one above 1.
  std::optional<int64_t> batch_size = {};
  bool shuffle = true;
  /// Whether to leave out a last batch that is short.
  bool drop_last = false;
  /// The data to evaluate on after each epoch.
  std::optional<Data> eval = {};
  /// Pixels of images, which are from 0 to 1, become (pixel - mean) / std. Each list has a number
  /// for each channel.
  std::vector<double> image_mean = {};
  std::vector<double> image_std = {};
  /// The seconds for which the step is tuned first, unless the run resumes.
  std::optional<double> tune = {};

  /// The checkpoint is written after each epoch, and every `checkpoint_every` batches or else every
  /// minute.
  std::optional<std::filesystem::path> checkpoint = {};
  std::optional<int64_t> checkpoint_every = {};
  /// Whether to go on from the checkpoint, if there is one.
  bool resume = false;
  /// Under mpirun, whether each batch is divided among the ranks. Only rank 0 needs the checkpoint.
  bool distributed = false;

  /// This is called before the first batch, after each batch, and after each epoch. It may throw,
  /// to stop.
  std::function<void(const History&)> progress = {};
};

/// A model, its optimizer and their state. The first shape of batch is compiled with its sizes
/// fixed, and one more step serves all others. One thread at a time may use it.
class Trainer {
 public:
  explicit Trainer(const Graph& model, const TrainOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// Learns from one batch, and returns its loss, or NaN if no label counts. If it throws Error, no
  /// weight has changed.
  double step(const NamedTensors& batch);
  /// Updates the weights now from batches that are waiting for `accumulate` to be reached.
  void flush();
  /// Measures the model on a batch, with batch normalisation and dropout as at inference.
  Metrics evaluate(const NamedTensors& batch);

  History fit(const Data& data, const FitOptions& options = {});

  /// The model with its present weights.
  Graph graph() const;
  /// Copies of the trained weights and the running statistics.
  NamedTensors weights() const;
  /// Returns remarks for the user on how this model is trained.
  const std::vector<std::string>& notes() const;

  /// The learning rate of the next update. Setting it changes the base rate that the schedule
  /// scales.
  double lr() const;
  void set_lr(double lr);
  /// The loss scale is 1 unless the model is trained in mixed precision.
  double loss_scale() const;

  void save_checkpoint(const std::filesystem::path& path) const;
  /// Throws Error, and changes nothing, if the checkpoint is of another model or other options.
  void load_checkpoint(const std::filesystem::path& path);

  /// Writes the step for batches like this one as a standalone library that starts from the present
  /// state, and its C header beside it.
  void save_library(const std::filesystem::path& path, const NamedTensors& batch) const;

 private:
  friend struct detail::Internals;
  struct State;
  explicit Trainer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// Makes a Trainer, runs its `fit`, and returns the trained model.
Graph train(const Graph& model, const Data& data, const TrainOptions& options = {},
            const FitOptions& fit = {});

}  // namespace minitvm
