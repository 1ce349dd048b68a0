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

/// Gets the model's first output and the labels.
using LossFunction = std::function<Value(GraphBuilder&, const Value& output, const Value& labels)>;

/// What is minimised is the mean of the elements of one of these:
/// - "cross-entropy", "binary-cross-entropy" or "mse", of the first output and the labels;
/// - the model's output of that name;
/// - a graph's first output. Its inputs are named after the model's outputs or the data's arrays;
/// - a function's result.
using Loss = std::variant<std::string, Graph, LossFunction>;

/// Each follows PyTorch's formulas.
enum class Optimizer : uint8_t { Sgd, Adam, AdamW };

/// How the learning rate falls. Linear and Cosine reach 0 at `decay_steps`, and Step multiplies by
/// `gamma` every `decay_steps`.
enum class LrSchedule : uint8_t { Constant, Linear, Cosine, Step };

struct TrainOptions {
  Loss loss = "cross-entropy";

  Optimizer optimizer = Optimizer::Adam;
  double lr = 1e-3;
  /// Of SGD.
  double momentum = 0;
  bool nesterov = false;
  /// Of Adam and AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// By default 0.01 for AdamW, and otherwise 0.
  std::optional<double> weight_decay = {};

  /// Its steps are updates of the weights.
  LrSchedule schedule = LrSchedule::Constant;
  int64_t warmup_steps = 0;
  /// For Linear and Cosine, `fit` sets it to the length of its run if it is not given.
  std::optional<int64_t> decay_steps = {};
  double gamma = 0.1;

  /// The most that the norm of all gradients together may be.
  std::optional<double> clip_norm = {};
  /// Batches in each update.
  int64_t accumulate = 1;

  /// Replaces a classifier's last layer by a new one with this many outputs. Its weights are
  /// "new_head.weight" and "new_head.bias".
  std::optional<int64_t> classes = {};
  /// Patterns of weights' names, with * and ?. If `only` has any, all others are frozen.
  std::vector<std::string> freeze = {};
  std::vector<std::string> only = {};

  /// The most bytes that a step may take beside its batch, the weights and the optimizer's state.
  std::optional<int64_t> memory_limit = {};
  /// Of shuffling and dropout.
  uint64_t seed = 0;
  /// Sizes come from the data, and tuning records are not used.
  CompileOptions compile = {};
};

/// An array for each of the model's inputs, and "labels", with samples along the first axis; an
/// .npz file of those; or a folder of images with a subfolder for each class.
using Data = std::variant<NamedTensors, std::filesystem::path>;

struct Metrics {
  double loss = 0;
  /// From 0 to 1, for the two cross-entropies.
  std::optional<double> accuracy = {};
};

struct Epoch {
  /// The mean over its samples, as they were trained on.
  double loss = 0;
  std::optional<Metrics> eval = {};
};

struct History {
  /// One for each batch so far, and how many the whole run has.
  std::vector<float> losses = {};
  int64_t batches = 0;
  std::vector<Epoch> epochs = {};
  /// Updates that mixed precision left out.
  int64_t skipped = 0;
};

struct FitOptions {
  int64_t epochs = 1;
  /// By default 64, or the size above 1 that the model fixes.
  std::optional<int64_t> batch_size = {};
  bool shuffle = true;
  /// Whether to leave out a last batch that is short.
  bool drop_last = false;
  /// Evaluated after each epoch.
  std::optional<Data> eval = {};
  /// Pixels of images, which are from 0 to 1, become (pixel - mean) / std. One for each channel.
  std::vector<double> image_mean = {};
  std::vector<double> image_std = {};

  /// Written after each epoch, and every `checkpoint_every` batches or else every minute.
  std::optional<std::filesystem::path> checkpoint = {};
  std::optional<int64_t> checkpoint_every = {};
  /// Whether to go on from the checkpoint, if there is one.
  bool resume = false;
  /// Under mpirun, whether the ranks share out each batch. Only rank 0 needs the checkpoint.
  bool distributed = false;

  /// Called before the first batch, after each, and after each epoch. It may throw, to stop.
  std::function<void(const History&)> progress = {};
};

/// A model, its optimizer and their state. Each shape of batch is compiled when it is first met.
/// One thread at a time may use it.
class Trainer {
 public:
  explicit Trainer(const Graph& model, const TrainOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// Learns from one batch, and returns its loss. If it throws Error, no weight has changed.
  double step(const NamedTensors& batch);
  /// Updates the weights now from batches that are waiting for `accumulate` to be reached.
  void flush();
  /// With batch normalisation and dropout as at inference.
  Metrics evaluate(const NamedTensors& batch);

  History fit(const Data& data, const FitOptions& options = {});

  /// The model with its present weights.
  Graph graph() const;
  /// Copies of the trained weights and the running statistics.
  NamedTensors weights() const;
  /// What is worth telling the user about how this model is trained.
  const std::vector<std::string>& notes() const;

  /// The rate of the next update. Setting it replaces the one that the schedule scales.
  double lr() const;
  void set_lr(double lr);
  /// 1 unless it trains in mixed precision.
  double loss_scale() const;

  void save_checkpoint(const std::filesystem::path& path) const;
  /// Throws Error, and changes nothing, if it is of another model or other options.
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

/// The model after a Trainer's `fit`.
Graph train(const Graph& model, const Data& data, const TrainOptions& options = {},
            const FitOptions& fit = {});

}  // namespace minitvm
