// The loop over epochs. The history alone says how far a run has come, and an epoch's order of
// samples follows from the seed and the number of earlier batches. So a checkpoint can be taken
// after any batch.

#include "jobs/train/fit.h"

#include <cmath>
#include <cstring>

#include "compile/pipeline/compilation.h"
#include "jobs/train/batches.h"
#include "jobs/train/checkpoint.h"
#include "jobs/train/data.h"
#include "jobs/train/data_parallel.h"
#include "jobs/train/objective.h"
#include "jobs/train/random.h"
#include "jobs/train/tuning.h"
#include "support/base/checked.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "support/base/hash.h"
#include "support/base/stopwatch.h"
#include "support/io/file.h"

namespace minitvm::training {
namespace {

constexpr double kSecondsBetweenCheckpoints = 60;

class Fit {
 public:
  Fit(Trainer& trainer, io::DataSet data, const FitOptions& options, const mpi::Team& team)
      : team_(team),
        state_(state_of(trainer)),
        options_(options),
        batch_size_(batch_size_for(state_.recipe, data, options)),
        batches_(std::move(data), batch_size_, options.drop_last, state_, team) {}

  History run() && {
    if (options_.epochs == 0) return {};
    prepare();
    report();
    while (std::ssize(history_.epochs) < options_.epochs) run_epoch();
    state_.expect_finite_weights();
    return std::move(history_);
  }

 private:
  /// Makes every check that can fail before any time is spent on training.
  void prepare() {
    if (auto& mixed = state_.recipe.mixed; mixed && !state_.runners.has_trained())
      give_sample(mixed->config);
    if (options_.tune && !state_.runners.options().tuned) fail("tune needs `tuned` to be on");
    pin_everywhere(state_.runners.schedules());
    batches_.prepare(std::bind_front(&Fit::kind_for, this));
    if (batches_.data().is_ragged() && !batches_.is_padded() && batch_size_ > 1) {
      state_.recipe.note(
          "the samples are run one at a time, as the model or the loss would not ignore padding");
    }
    note_classes();
    if (options_.eval) prepare_evaluation(*options_.eval);
    TrainOptions& training = state_.recipe.options;
    if (training.schedule != LrSchedule::Constant && !training.decay_steps) {
      const int64_t each = ceil_div(batches_.count(), training.accumulate);
      training.decay_steps = checked_mul(each, options_.epochs);
    }
    if (options_.checkpoint || is_distributed()) identify();
    if (is_distributed()) expect_agreement();
    const UsualShape usual = state_.runners.usual_in_training();
    const bool resumes = options_.checkpoint && prepare_checkpoints(*options_.checkpoint);
    // The checkpoint has the shape of rank 0's shard, if it has one at all.
    state_.runners.usual(StepKind::Step) = usual;
    if (options_.tune && !resumes) tune(*options_.tune);
    // Only rank 0 keeps gradients that were accumulated earlier, or they would be counted once for
    // each rank.
    for (auto& [name, sum] : state_.sums) {
      if (!team_.is_root()) std::memset(sum.data(), 0, sum.bytes());
    }
    history_.batches = checked_mul(batches_.count(), options_.epochs);
  }

  /// Notes which class each subfolder became, since the saved model does not record that.
  void note_classes() {
    constexpr size_t kShown = 10;
    const std::vector<std::string>& classes = batches_.data().classes();
    if (classes.empty()) return;
    std::string text =
        fmt::format("the {} subfolders are the classes, in the order {}{}", classes.size(),
                    join(part(classes, 0, kShown)), classes.size() > kShown ? " and so on" : "");
    const std::vector<Extent> shape = state_.recipe.model.outputs().at(0).shape;
    const auto* scores = shape.size() == 2 ? std::get_if<int64_t>(&shape[1]) : nullptr;
    if (scores != nullptr && *scores > std::ssize(classes)) {
      text +=
          fmt::format("; the model has {}, and `classes` would give it a new last layer", *scores);
    }
    state_.recipe.note(text);
  }

  bool is_distributed() const { return team_.size() > 1; }

  StepKind kind_for(Pieces batch) const {
    const StepKind alone = state_.kind_for(batch);
    return is_distributed() ? StepKind::Accumulate : alone;
  }

  /// All ranks use rank 0's schedules, so that they round their updates alike.
  void pin_everywhere(const autoschedule::Schedules& schedules) {
    state_.runners.pin(is_distributed() ? parse_schedules(team_.broadcast(text_of(schedules)))
                                        : schedules);
  }

  void tune(double seconds) {
    const Pieces batch = batches_.read(sequence(0, batches_.data().size()), 0);
    if (team_.is_root() && !batch.empty()) {
      const Runner& runner = state_.runner_for(kind_for(batch), batch[0]);
      state_.recipe.note(tune_step(state_, runner, batch[0], state_.rows_of(batch[0]), seconds));
    }
    pin_everywhere(recorded_schedules(state_.runners.options()));
  }

  void expect_agreement() const {
    team_.expect_same("target", platform_of(state_.recipe.options.compile.target, 1).target);
    team_.expect_same("number of epochs", std::to_string(options_.epochs));
    team_.expect_same("number of settings", std::to_string(identity_.size()));
    for (const auto& [name, value] : identity_) team_.expect_same(name, value);
    team_.expect_same("data for evaluation", eval_ ? eval_->data().digest() : "none");
  }

  /// Gives the precision policy a batch to measure on, unless the user gave samples.
  void give_sample(precision::PrecisionConfig& config) const {
    if (!config.samples.empty()) return;
    if (const auto& decoder = state_.recipe.decoder) {
      const Tensor row =
          converted(batches_.data().sample(state_.recipe.tokens, 0), DataType::Int64);
      config.samples.push_back(decoder->for_tokens(row.values<int64_t>()));
      return;
    }
    const int64_t wanted = state_.recipe.fixed_batch.value_or(batches_.samples(0));
    const int64_t samples =
        batches_.data().is_ragged() ? 1 : std::min(wanted, batches_.data().size());
    NamedTensors batch = batches_.data().empty_batch(samples);
    batches_.data().read(sequence(0, samples), batch);
    NamedTensors& sample = config.samples.emplace_back();
    for (const TensorInfo& input : state_.recipe.model.inputs()) {
      const bool is_unbatched = state_.recipe.unbatched.contains(input.name);
      sample[input.name] = converted(
          is_unbatched ? batches_.data().sample(input.name, 0) : batch.at(input.name), input.dtype);
    }
  }

  void prepare_evaluation(const Data& data) {
    try {
      eval_
          .emplace(open_data(data, state_.recipe, options_, batches_.data().classes()), batch_size_,
                   false, state_, team_)
          .prepare([](Pieces) { return StepKind::Evaluate; });
    } catch (const Error& error) {
      fail("in the data for evaluation, {}", error.what());
    }
  }

  void identify() {
    identity_ = identity_of(state_.recipe);
    identity_.insert({{"data set", "#" + batches_.data().digest()},
                      {"batch_size", std::to_string(batch_size_)},
                      {"shuffle", fmt::format("{}", options_.shuffle)},
                      {"drop_last", fmt::format("{}", options_.drop_last)}});
    if (std::holds_alternative<LossFunction>(state_.recipe.options.loss)) {
      // A loss function can be identified only by the graph that it builds for a batch.
      const int64_t rows = state_.recipe.fixed_batch.value_or(batches_.samples(0));
      const BatchForm form = exact_form(state_.recipe, batches_.data().empty_batch(1), rows);
      const Objective objective = make_objective(state_.recipe, Mode::Training, form);
      identify_by_text(identity_, "objective", objective.module);
    }
  }

  /// Loads the checkpoint if there is one, and returns whether there was. The other ranks get a
  /// copy of rank 0's.
  bool resume_from(const std::filesystem::path& path) {
    std::error_code ignored;
    const bool is_there = team_.is_root() && options_.resume && exists(path, ignored);
    if (is_there) history_ = read_checkpoint(path, state_, identity_);
    if (!is_distributed()) return is_there;
    const std::string bytes =
        team_.broadcast(is_there ? std::string(io::MappedFile(path).text()) : "");
    if (!team_.is_root() && !bytes.empty()) {
      history_ = read_checkpoint(io::MemoryFile(bytes).path(), state_, identity_);
    }
    return !bytes.empty();
  }

  /// Returns whether the run resumes.
  bool prepare_checkpoints(const std::filesystem::path& path) {
    if (team_.is_root()) const io::PendingFile can_be_written(path);
    if (!resume_from(path)) return false;
    const int64_t done = std::ssize(history_.epochs);
    if (position() < 0 || position() > batches_.count()) {
      fail("cannot resume from '{}': its history is damaged", path.string());
    }
    if (done + (position() > 0 ? 1 : 0) > options_.epochs) {
      fail("cannot resume from '{}': it is already past epoch {}", path.string(), options_.epochs);
    }
    return true;
  }

  /// How many batches of the current epoch are done.
  int64_t position() const {
    return std::ssize(history_.losses) - (std::ssize(history_.epochs) * batches_.count());
  }

  void run_epoch() {
    const int64_t size = batches_.data().size();
    const Ints order = options_.shuffle ? shuffled(size, state_.recipe.options.seed,
                                                   state_.counts.batches - position())
                                        : sequence(0, size);
    while (position() < batches_.count()) {
      const Pieces own = batches_.read(order, position());
      const double loss = is_distributed()
                              ? data_parallel_step(state_, team_, own, batches_.share(position()))
                              : state_.learn(own);
      history_.losses.push_back(static_cast<float>(loss));
      is_checkpoint_due_ |= options_.checkpoint_every
                                ? std::ssize(history_.losses) % *options_.checkpoint_every == 0
                                : since_checkpoint_.seconds() >= kSecondsBetweenCheckpoints;
      // With several ranks, a checkpoint waits for an update, since rank 0 does not have the
      // others' accumulated gradients.
      if (is_checkpoint_due_ && (!is_distributed() || state_.counts.accumulated == 0)) save();
      report();
    }
    data_parallel_flush(state_, team_);
    history_.epochs.push_back(
        {mean_loss(order), eval_ ? std::optional(evaluate(*eval_)) : std::nullopt});
    save();
    report();
  }

  /// The mean loss of the epoch that has just ended, leaving out the batches that overflowed.
  double mean_loss(const Ints& order) const {
    const std::span losses = std::span(history_.losses).last(batches_.count());
    double total = 0;
    double count = 0;
    for (int64_t i = 0; i < batches_.count(); ++i) {
      if (!std::isfinite(losses[i])) continue;
      const auto weight = static_cast<double>(batches_.weight(order, i));
      total += losses[i] * weight;
      count += weight;
    }
    return total / count;
  }

  Metrics evaluate(Batches& batches) {
    const Ints order = sequence(0, batches.data().size());
    Totals totals;
    for (int64_t i = 0; i < batches.count(); ++i) {
      const Totals one = state_.measure(batches.read(order, i));
      totals = {totals.loss + one.loss, totals.accuracy + one.accuracy, totals.count + one.count};
    }
    return summed(totals, team_).metrics();
  }

  void save() {
    is_checkpoint_due_ = false;
    if (options_.checkpoint && team_.is_root())
      write_checkpoint(*options_.checkpoint, state_, identity_, history_);
    since_checkpoint_ = {};
  }

  void report() {
    history_.skipped = state_.counts.skipped;
    if (options_.progress) options_.progress(history_);
  }

  const mpi::Team& team_;
  TrainerState& state_;
  const FitOptions& options_;
  int64_t batch_size_;
  Batches batches_;
  std::optional<Batches> eval_;
  Identity identity_;
  History history_;
  bool is_checkpoint_due_ = false;
  Stopwatch since_checkpoint_;
};

}  // namespace

History fit(Trainer& trainer, io::DataSet data, const FitOptions& options) {
  validate(options);
  const mpi::Team team(options.distributed);
  learn_sample_axes(state_of(trainer).recipe, data.arrays());
  return Fit(trainer, std::move(data), options, team).run();
}

}  // namespace minitvm::training

namespace minitvm {

History Trainer::fit(const Data& data, const FitOptions& options) {
  training::validate(options);
  const mpi::Team team(options.distributed);
  io::DataSet opened = training::open_data(data, state_of(*this).recipe, options);
  training::learn_sample_axes(state_of(*this).recipe, opened.arrays());
  return training::Fit(*this, std::move(opened), options, team).run();
}

Graph train(const Graph& model, const Data& data, const TrainOptions& options,
            const FitOptions& fit) {
  Trainer trainer(model, options);
  trainer.fit(data, fit);
  return trainer.graph();
}

}  // namespace minitvm
