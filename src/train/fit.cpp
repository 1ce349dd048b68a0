// The loop over epochs. Where it stands is all in the history, and the order of an epoch follows
// from the batches before it, so a checkpoint can be taken after any batch.

#include <chrono>
#include <cmath>

#include "base/checked.h"
#include "base/error.h"
#include "base/hash.h"
#include "graph/text.h"
#include "io/file.h"
#include "train/checkpoint.h"
#include "train/data.h"
#include "train/objective.h"
#include "train/random.h"
#include "train/tensors.h"

namespace minitvm {
namespace {

using namespace training;
using Clock = std::chrono::steady_clock;

/// A data set, cut into batches.
class Batches {
 public:
  Batches(io::DataSet data, int64_t size, bool drop_last)
      : data_(std::move(data)), size_(std::min(size, data_.size())) {
    if (drop_last && size > data_.size()) {
      fail("the {} samples do not fill one batch of {}", data_.size(), size);
    }
    count_ = drop_last ? data_.size() / size_ : ceil_div(data_.size(), size_);
    buffers_.push_back(data_.empty_batch(size_));
    if (samples(count_ - 1) < size_) buffers_.push_back(data_.empty_batch(samples(count_ - 1)));
  }

  const io::DataSet& data() const { return data_; }
  int64_t count() const { return count_; }
  int64_t samples(int64_t batch) const { return std::min(size_, data_.size() - (batch * size_)); }
  /// A batch of each shape that there is.
  const std::vector<NamedTensors>& examples() const { return buffers_; }

  const NamedTensors& read(const Ints& order, int64_t batch) {
    NamedTensors& buffer = samples(batch) == size_ ? buffers_.front() : buffers_.back();
    data_.read(std::span(order).subspan(batch * size_, samples(batch)), buffer);
    return buffer;
  }

 private:
  io::DataSet data_;
  int64_t size_;
  int64_t count_ = 0;
  std::vector<NamedTensors> buffers_;
};

class Fit {
 public:
  Fit(Trainer& trainer, const Data& data, const FitOptions& options)
      : trainer_(trainer),
        state_(trainer.state()),
        options_(options),
        batch_size_(batch_size_for(state_.recipe, options)),
        batches_(open_data(data, state_.recipe, options), batch_size_, options.drop_last) {}

  History run() && {
    if (options_.epochs == 0) return {};
    prepare();
    report();
    while (std::ssize(history_.epochs) < options_.epochs) run_epoch();
    state_.expect_finite_weights();
    return std::move(history_);
  }

 private:
  /// Whatever can be refused is, before any time is spent on training.
  void prepare() {
    if (auto& mixed = state_.recipe.mixed; mixed && state_.runners.empty())
      give_sample(mixed->config);
    for (const NamedTensors& batch : batches_.examples()) {
      state_.learner_for(batch).check_labels(batches_.data().arrays());
    }
    if (options_.eval) prepare_evaluation(*options_.eval);
    TrainOptions& training = state_.recipe.options;
    if (training.schedule != LrSchedule::Constant && !training.decay_steps) {
      const int64_t each = ceil_div(batches_.count(), training.accumulate);
      training.decay_steps = checked_mul(each, options_.epochs);
    }
    if (options_.checkpoint) prepare_checkpoints(*options_.checkpoint);
    history_.batches = checked_mul(batches_.count(), options_.epochs);
  }

  /// For the policy that measures.
  void give_sample(precision::PrecisionConfig& config) const {
    if (!config.samples.empty()) return;
    const int64_t samples =
        std::min(state_.recipe.fixed_batch.value_or(batches_.samples(0)), batches_.data().size());
    NamedTensors batch = batches_.data().empty_batch(samples);
    batches_.data().read(sequence(0, samples), batch);
    NamedTensors& sample = config.samples.emplace_back();
    for (const TensorInfo& input : state_.recipe.model.inputs()) {
      sample[input.name] = converted(batch.at(input.name), input.dtype);
    }
  }

  void prepare_evaluation(const Data& data) {
    try {
      Batches& eval = eval_.emplace(
          open_data(data, state_.recipe, options_, batches_.data().classes()), batch_size_, false);
      for (const NamedTensors& batch : eval.examples()) {
        state_.evaluator_for(batch).check_labels(eval.data().arrays());
      }
    } catch (const Error& error) {
      fail("in the data for evaluation, {}", error.what());
    }
  }

  void prepare_checkpoints(const std::filesystem::path& path) {
    const io::PendingFile can_be_written(path);
    identity_ = identity_of(state_.recipe);
    identity_.insert({{"data set", "#" + batches_.data().digest()},
                      {"batch_size", std::to_string(batch_size_)},
                      {"shuffle", fmt::format("{}", options_.shuffle)},
                      {"drop_last", fmt::format("{}", options_.drop_last)}});
    if (std::holds_alternative<LossFunction>(state_.recipe.options.loss)) {
      // What a function computes shows only once it has been given a batch.
      const NamedTensors& batch = batches_.examples()[0];
      const auto infos = infos_of(state_.recipe, batch, state_.learner_for(batch).rows());
      const Objective objective = make_objective(state_.recipe, Mode::Training, infos);
      identity_["objective"] = "#" + digest(ir::print(objective.module, ir::Elements::Digest));
    }
    if (std::error_code ignored; !options_.resume || !exists(path, ignored)) return;

    history_ = read_checkpoint(path, state_, identity_);
    const int64_t done = std::ssize(history_.epochs);
    if (position() < 0 || position() > batches_.count()) {
      fail("cannot resume from '{}': its history is damaged", path.string());
    }
    if (done + (position() > 0 ? 1 : 0) > options_.epochs) {
      fail("cannot resume from '{}': it is already past epoch {}", path.string(), options_.epochs);
    }
  }

  /// The batches of this epoch that are done.
  int64_t position() const {
    return std::ssize(history_.losses) - (std::ssize(history_.epochs) * batches_.count());
  }

  void run_epoch() {
    const int64_t size = batches_.data().size();
    const Ints order = options_.shuffle ? shuffled(size, state_.recipe.options.seed,
                                                   state_.counts.batches - position())
                                        : sequence(0, size);
    while (position() < batches_.count()) {
      const double loss = trainer_.step(batches_.read(order, position()));
      history_.losses.push_back(static_cast<float>(loss));
      const bool is_due = options_.checkpoint_every
                              ? std::ssize(history_.losses) % *options_.checkpoint_every == 0
                              : Clock::now() - last_saved_ >= std::chrono::minutes(1);
      if (is_due) save();
      report();
    }
    trainer_.flush();
    history_.epochs.push_back(
        {mean_loss(), eval_ ? std::optional(evaluate(*eval_)) : std::nullopt});
    save();
    report();
  }

  /// Of the epoch that has just ended, without the batches that overflowed.
  double mean_loss() const {
    const std::span losses = std::span(history_.losses).last(batches_.count());
    double total = 0;
    double samples = 0;
    for (int64_t i = 0; i < batches_.count(); ++i) {
      if (!std::isfinite(losses[i])) continue;
      total += losses[i] * static_cast<double>(batches_.samples(i));
      samples += static_cast<double>(batches_.samples(i));
    }
    return total / samples;
  }

  Metrics evaluate(Batches& batches) {
    const Ints order = sequence(0, batches.data().size());
    Metrics total;
    for (int64_t i = 0; i < batches.count(); ++i) {
      const Metrics one = trainer_.evaluate(batches.read(order, i));
      const double share = double(batches.samples(i)) / double(batches.data().size());
      total.loss += one.loss * share;
      if (one.accuracy) total.accuracy = total.accuracy.value_or(0) + (*one.accuracy * share);
    }
    return total;
  }

  void save() {
    if (options_.checkpoint) write_checkpoint(*options_.checkpoint, state_, identity_, history_);
    last_saved_ = Clock::now();
  }

  void report() {
    history_.skipped = state_.counts.skipped;
    if (options_.progress) options_.progress(history_);
  }

  Trainer& trainer_;
  Trainer::State& state_;
  const FitOptions& options_;
  int64_t batch_size_;
  Batches batches_;
  std::optional<Batches> eval_;
  Identity identity_;
  History history_;
  Clock::time_point last_saved_ = Clock::now();
};

}  // namespace

History Trainer::fit(const Data& data, const FitOptions& options) {
  validate(options);
  return Fit(*this, data, options).run();
}

Graph train(const Graph& model, const Data& data, const TrainOptions& options,
            const FitOptions& fit) {
  Trainer trainer(model, options);
  trainer.fit(data, fit);
  return trainer.graph();
}

}  // namespace minitvm
