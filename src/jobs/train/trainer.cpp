#include "jobs/train/trainer.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "jobs/train/checkpoint.h"
#include "jobs/train/options.h"
#include "jobs/train/pieces.h"
#include "support/base/error.h"
#include "support/base/tensor.h"
#include "support/io/data_set.h"

namespace minitvm {

using namespace training;

namespace {

using State = TrainerState;

bool are_samples_equal(const Tensor& array) {
  const auto* bytes = static_cast<const std::byte*>(array.data());
  return std::equal(bytes + (array.bytes() / array.shape()[0]), bytes + array.bytes(), bytes);
}

std::optional<std::string> non_finite_weight(const State& state) {
  state.runners.synchronize();
  for (const auto& [name, tensor] :
       std::span(state.tensors).first(state.recipe.variables().size())) {
    if (io::first_non_finite(tensor)) {
      return fmt::format(
          "the weight '{}' is no longer finite: its gradient was not, or the "
          "learning rate is too high",
          name);
    }
  }
  return std::nullopt;
}

std::string cause_of_failure(const State& state, const NamedTensors& batch) {
  if (const auto cause = non_finite_weight(state)) return *cause;
  for (const auto& [name, array] : batch) {
    const auto position =
        contains(state.recipe.arrays, name) ? io::first_non_finite(array) : std::nullopt;
    if (!position) continue;
    return fmt::format("the array '{}' holds {}, in sample {} of the batch", name,
                       to_string(element(array, *position)), io::sample_at(array, *position));
  }
  if (!state.last_loss)
    return "the data and the weights are finite, so the model or the loss is at fault";
  return fmt::format(
      "the data is finite and the loss before was {:.4g}, so the learning rate of "
      "{:g} may be too high",
      *state.last_loss, state.lr);
}

[[noreturn]] void fail_step(const State& state, float loss, const NamedTensors& batch) {
  const std::string what = std::isfinite(loss) ? "the gradients are not finite"
                           : std::isnan(loss)  ? "the loss is NaN"
                                               : "the loss is infinite";
  fail("{} at batch {}: {}", what, state.counts.batches + 1, cause_of_failure(state, batch));
}

void record_update(State& state, const Runner::Results& results, const NamedTensors& batch) {
  const auto& mixed = state.recipe.mixed;
  if (!results.flag && !mixed) fail_step(state, results.loss, batch);
  State::Counts& counts = state.counts;
  ++counts.updates;
  counts.skipped += results.flag ? 0 : 1;
  counts.skipped_in_a_row = results.flag ? 0 : counts.skipped_in_a_row + 1;
  if (mixed && counts.skipped_in_a_row >= mixed->max_skips) {
    fail("{} steps in a row were skipped, as {} not finite: {}", counts.skipped_in_a_row,
         std::isfinite(results.loss) ? "the gradients were" : "the loss was",
         cause_of_failure(state, batch));
  }
}

/// Checks all the labels, and then calls `visit(runner, piece, first, rows, count)` for each run of
/// the model that has any which count.
void for_each_run(State& state, StepKind kind, Pieces batch, int64_t first_sample,
                  const auto& visit) {
  for (const NamedTensors& piece : batch) {
    state.runner_for(kind, piece).check_labels(piece, first_sample);
    first_sample += io::sample_count(piece, state.recipe.arrays);
  }
  for (const NamedTensors& piece : batch) {
    Runner& runner = state.runner_for(kind, piece);
    state.runners.keep_only(runner);
    const int64_t rows = state.rows_of(piece);
    const int64_t samples = io::sample_count(piece, state.recipe.arrays);
    for (int64_t first = 0; first < samples; first += rows) {
      const auto count = static_cast<double>(runner.count(piece, first, rows));
      if (count > 0) visit(runner, piece, first, rows, count);
    }
  }
}

/// Calls `work` with the pieces of a batch that a caller gave.
auto with_pieces(State& state, StepKind kind, const NamedTensors& batch, const auto& work) {
  const std::vector<NamedTensors> pieces = pieces_of(state, kind, batch);
  return work(pieces.empty() ? Pieces(&batch, 1) : Pieces(pieces));
}

}  // namespace

void Totals::add(const Runner::Results& means, double weight) {
  loss += means.loss * weight;
  accuracy += means.accuracy * weight;
  count += weight;
}

Metrics Totals::metrics() const {
  if (count == 0) return {std::numeric_limits<double>::quiet_NaN()};
  return {loss / count, std::isnan(accuracy) ? std::nullopt : std::optional(accuracy / count)};
}

State::State(Recipe how)
    : recipe(std::move(how)),
      tensors(initial_state(recipe)),
      lr(recipe.options.lr),
      runners(recipe.options.compile) {}

int64_t State::rows_of(const NamedTensors& piece) const {
  const int64_t samples = io::sample_count(piece, recipe.arrays);
  for (const std::string& name : recipe.unbatched) {
    if (are_samples_equal(piece.at(name))) continue;
    if (recipe.fixed_batch.value_or(1) == 1) return 1;
    fail("the model takes {} samples at a time, and one '{}' for them all", *recipe.fixed_batch,
         name);
  }
  const int64_t rows = recipe.fixed_batch.value_or(samples);
  if (samples % rows != 0) {
    fail(
        "the model fixes its batch at {}, which does not divide a batch of {}: export it with a "
        "named batch size, or choose the batch size and drop the last batch",
        rows, samples);
  }
  return rows;
}

StepKind State::kind_for(Pieces batch) const {
  const int64_t samples = io::sample_count(batch[0], recipe.arrays);
  const int64_t rows = rows_of(batch[0]);
  if (batch.size() > 1 && !recipe.statistics.empty()) {
    fail(
        "the samples differ in shape, and batch normalisation needs them all at once: give one at "
        "a time, or freeze the running statistics");
  }
  if (rows != samples && !recipe.statistics.empty()) {
    fail(
        "the model fixes its batch at {}, and batch normalisation needs all {} samples at once: "
        "export it with a named batch size, or freeze the running statistics",
        rows, samples);
  }
  const bool is_whole = batch.size() == 1 && rows == samples && recipe.options.accumulate == 1;
  return is_whole ? StepKind::Step : StepKind::Accumulate;
}

Runner& State::runner_for(StepKind kind, const NamedTensors& piece) {
  if (uses_sums(kind)) allocate_sums();
  return runners.get(recipe, kind, tensors, sums, piece,
                     kind == StepKind::Apply ? 0 : rows_of(piece));
}

double State::learn(Pieces batch) {
  const double next_rate = rate();
  Totals totals;
  if (kind_for(batch) == StepKind::Accumulate) {
    totals = accumulate(batch, !recipe.mixed);
    if (counts.accumulated >= recipe.options.accumulate) flush();
  } else {
    const auto step = [&](Runner& runner, const NamedTensors& piece, int64_t first, int64_t rows,
                          double /*count*/) {
      const Runner::Results results = runner.run(piece, first, rows, next_rate);
      record_update(*this, results, piece);
      totals.add(results, 1);
    };
    for_each_run(*this, StepKind::Step, batch, 0, step);
    if (totals.count == 0) ++counts.updates;
  }
  count_batch(totals.metrics().loss);
  return totals.metrics().loss;
}

// If a run fails, the gradients that were accumulated before it are dropped too.
Totals State::accumulate(Pieces batch, bool may_fail) {
  Totals totals;
  const auto add = [&](Runner& runner, const NamedTensors& piece, int64_t first, int64_t rows,
                       double count) {
    try {
      const Runner::Results results =
          runner.run(piece, first, rows, counts.weighs_samples ? static_cast<double>(rows) : count);
      if (!results.flag && may_fail) fail_step(*this, results.loss, piece);
      totals.add(results, count);
    } catch (const Error&) {
      for (auto& [name, sum] : sums) std::memset(sum.data(), 0, sum.bytes());
      counts.accumulated = 0;
      counts.weighs_samples = false;
      throw;
    }
  };
  allocate_sums();
  for_each_run(*this, StepKind::Accumulate, batch, 0, add);
  ++counts.accumulated;
  return totals;
}

void State::flush() {
  if (counts.accumulated == 0) return;
  std::optional<Runner::Results> results;
  if (named(sums, kCountSum).values<double>()[0] > 0)
    results = runner_for(StepKind::Apply, {}).run({}, 0, 0, rate());
  counts.accumulated = 0;
  counts.weighs_samples = false;
  if (results) return record_update(*this, *results, {});
  ++counts.updates;
}

Totals State::measure(Pieces batch, int64_t first_sample) {
  Totals totals;
  const auto add = [&](Runner& runner, const NamedTensors& piece, int64_t first, int64_t rows,
                       double count) { totals.add(runner.run(piece, first, rows, 0), count); };
  for_each_run(*this, StepKind::Evaluate, batch, first_sample, add);
  return totals;
}

void State::count_batch(double loss) {
  ++counts.batches;
  if (std::isfinite(loss)) last_loss = loss;
}

double State::rate() const { return lr * lr_factor(recipe.options, counts.updates); }

void State::allocate_sums() {
  if (sums.empty()) sums = initial_sums(recipe);
}

void State::expect_finite_weights() const {
  if (const auto cause = non_finite_weight(*this))
    fail("after batch {}, {}", counts.batches, *cause);
}

Trainer::Trainer(const Graph& model, const TrainOptions& options)
    : Trainer(std::make_unique<State>(make_recipe(model, options, std::nullopt))) {}
Trainer::Trainer(std::unique_ptr<State> state) : state_(std::move(state)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

double Trainer::step(const NamedTensors& batch) {
  State& self = state_of(*this);
  return with_pieces(self, StepKind::Step, batch, [&](Pieces all) { return self.learn(all); });
}

void Trainer::flush() { state_of(*this).flush(); }

Metrics Trainer::evaluate(const NamedTensors& batch) {
  State& self = state_of(*this);
  return with_pieces(self, StepKind::Evaluate, batch,
                     [&](Pieces all) { return self.measure(all).metrics(); });
}

Graph Trainer::graph() const { return trained_model(state_of(*this).recipe, weights()); }

NamedTensors Trainer::weights() const {
  const State& self = state_of(*this);
  const Recipe& recipe = self.recipe;
  self.runners.synchronize();
  NamedTensors copies;
  for (const auto& [name, tensor] : part(self.tensors, 0, recipe.variables().size())) {
    copies[name] = copy_of(tensor);
  }
  for (const Tie& tie : recipe.ties)
    copies[recipe.input(tie.copy).name] = copy_for(tie, copies.at(recipe.input(tie.original).name));
  return copies;
}

const std::vector<std::string>& Trainer::notes() const { return state_of(*this).recipe.notes; }

double Trainer::lr() const { return state_of(*this).rate(); }

void Trainer::set_lr(double lr) {
  validate(TrainOptions{.lr = lr});
  state_of(*this).lr = lr;
}

// Reading the scale fetches the whole state from a GPU, so that is done only if it may have
// changed.
double Trainer::loss_scale() const {
  State& self = state_of(*this);
  if (!self.recipe.mixed) return 1;
  const auto& known = self.known_scale;
  if (known && self.counts.skipped == known->at.skipped &&
      self.counts.updates - known->at.updates < known->updates_to_growth) {
    return known->value;
  }
  self.runners.synchronize();
  const double scale = named(self.tensors, kLossScale).values<float>()[0];
  const int64_t good_steps = named(self.tensors, kGoodSteps).values<int64_t>()[0];
  self.known_scale = {scale, self.counts, self.recipe.mixed->scaler.growth_interval - good_steps};
  return scale;
}

void Trainer::save_checkpoint(const std::filesystem::path& path) const {
  write_checkpoint(path, state_of(*this), identity_of(state_of(*this).recipe), {});
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  Identity identity = identity_of(state_of(*this).recipe);
  read_checkpoint(path, state_of(*this), identity);
}

void Trainer::save_library(const std::filesystem::path& path, const NamedTensors& batch) const {
  State& self = state_of(*this);
  const Recipe& recipe = self.recipe;
  if (recipe.options.accumulate != 1) fail("a saved step cannot accumulate gradients");
  const BatchForm form = with_pieces(self, StepKind::Step, batch, [&](Pieces all) {
    if (all.size() > 1) fail("a saved step takes samples of one shape at a time");
    const int64_t samples = io::sample_count(all[0], recipe.arrays);
    if (self.rows_of(all[0]) != samples) {
      fail("the model fixes its batch at {}, so a saved step cannot take {} samples",
           self.rows_of(all[0]), samples);
    }
    const bool is_open = self.runners.usual_in_training().is_none() && !recipe.options.memory_limit;
    return is_open ? open_form(recipe, all[0], samples) : exact_form(recipe, all[0], samples);
  });
  self.runners.synchronize();
  StepProgram program(recipe, StepKind::Step, self.tensors, form);
  for (lower::Donation& donation : program.graph.donations)
    donation.initial = self.tensors[donation.input].tensor;
  const CompileOptions& options = recipe.options.compile;
  const bool is_tuned_for = options.target.name() == self.runners.options().target.name();
  Runner(std::move(program), self.tensors, options,
         is_tuned_for ? self.runners.schedules() : autoschedule::Schedules())
      .executable()
      .save(path);
}

}  // namespace minitvm
