#include "jobs/train/trainer.h"

#include <cmath>
#include <cstring>

#include "jobs/train/checkpoint.h"
#include "jobs/train/options.h"
#include "support/base/error.h"
#include "support/base/tensor.h"
#include "support/io/data_set.h"

namespace minitvm {

using namespace training;

namespace {

using State = TrainerState;

/// Gives the batch with an axis of samples in every array, or nothing if it surely has them
/// already. See sample_axes.h.
std::optional<NamedTensors> with_sample_axes(Recipe& recipe, const NamedTensors& given) {
  if (!recipe.fixed_batch && recipe.unbatched.empty()) return std::nullopt;
  NamedTensors batch = given;
  io::LazyArrays arrays;
  for (const auto& [name, tensor] : batch) arrays[name] = io::LazyArray::of(tensor);
  learn_sample_axes(recipe, arrays);
  repeat_shared_values(arrays, recipe.model.inputs(), recipe.unbatched, recipe.arrays);
  for (const std::string& name : recipe.unbatched) {
    if (batch.contains(name)) batch[name] = arrays[name].whole();
  }
  return batch;
}

bool are_samples_equal(const Tensor& array) {
  const auto* bytes = static_cast<const std::byte*>(array.data());
  return std::equal(bytes + (array.bytes() / array.shape()[0]), bytes + array.bytes(), bytes);
}

/// How many samples the model takes at a time.
int64_t rows_for(const Recipe& recipe, const NamedTensors& batch) {
  const int64_t samples = io::sample_count(batch, recipe.arrays);
  for (const std::string& name : recipe.unbatched) {
    if (are_samples_equal(batch.at(name))) continue;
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

/// Releases the other steps' workspaces. Another shape of batch usually comes only once an epoch,
/// so keeping them would waste memory.
Runner& activate(State& state, Runner& runner) {
  for (Runner& other : state.runners) {
    if (&other != &runner && other.kind() != StepKind::Apply) other.release();
  }
  return runner;
}

std::optional<std::string> non_finite_weight(const State& state) {
  state.synchronize();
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

/// Adds a batch's gradients to the sums. If it fails, the gradients that were accumulated before it
/// are dropped too.
double accumulate(State& state, Runner& runner, const NamedTensors& batch, int64_t samples) {
  double total = 0;
  try {
    for (int64_t first = 0; first < samples; first += runner.rows()) {
      const Runner::Results results = runner.run(batch, first, 0);
      if (!results.flag && !state.recipe.mixed) fail_step(state, results.loss, batch);
      total += results.loss * static_cast<double>(runner.rows());
    }
  } catch (const Error&) {
    for (auto& [name, sum] : state.sums) std::memset(sum.data(), 0, sum.bytes());
    state.counts.accumulated = 0;
    throw;
  }
  ++state.counts.accumulated;
  return total / static_cast<double>(samples);
}

}  // namespace

State::State(Recipe how)
    : recipe(std::move(how)), tensors(initial_state(recipe)), lr(recipe.options.lr) {}

int64_t State::training_rows(const NamedTensors& batch) const {
  const int64_t samples = io::sample_count(batch, recipe.arrays);
  const int64_t rows = rows_for(recipe, batch);
  if (rows != samples && !recipe.statistics.empty()) {
    fail(
        "the model fixes its batch at {}, and batch normalisation needs all {} samples at once: "
        "export it with a named batch size, or freeze the running statistics",
        rows, samples);
  }
  return rows;
}

Runner& State::training_step_for(const NamedTensors& batch) {
  const int64_t rows = training_rows(batch);
  const bool is_whole =
      rows == io::sample_count(batch, recipe.arrays) && recipe.options.accumulate == 1;
  return runner_for(is_whole ? StepKind::Step : StepKind::Accumulate, batch, rows);
}

Runner& State::evaluation_step_for(const NamedTensors& batch) {
  return runner_for(StepKind::Evaluate, batch, rows_for(recipe, batch));
}

Runner& State::runner_for(StepKind kind, const NamedTensors& batch, int64_t rows) {
  for (Runner& runner : runners) {
    if (runner.takes(kind, batch, rows)) return runner;
  }
  const bool uses_sums = kind == StepKind::Accumulate || kind == StepKind::Apply;
  if (uses_sums) allocate_sums();
  return runners.emplace_back(recipe, kind, uses_sums ? joined(tensors, sums) : tensors, batch,
                              rows);
}

void State::synchronize() const {
  for (const Runner& runner : runners) runner.synchronize();
}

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
  const auto completed = with_sample_axes(self.recipe, batch);
  const NamedTensors& whole = completed ? *completed : batch;
  const double rate = lr();
  Runner& runner = activate(self, self.training_step_for(whole));
  runner.check_labels(whole);
  double loss = 0;
  if (runner.kind() == StepKind::Step) {
    const Runner::Results results = runner.run(whole, 0, rate);
    record_update(self, results, whole);
    loss = results.loss;
  } else {
    loss = accumulate(self, runner, whole, io::sample_count(whole, self.recipe.arrays));
    if (self.counts.accumulated >= self.recipe.options.accumulate) flush();
  }
  ++self.counts.batches;
  if (std::isfinite(loss)) self.last_loss = loss;
  return loss;
}

void Trainer::flush() {
  State& self = state_of(*this);
  if (self.counts.accumulated == 0) return;
  const Runner::Results results = self.runner_for(StepKind::Apply, {}, 0).run({}, 0, lr());
  self.counts.accumulated = 0;
  record_update(self, results, {});
}

Metrics Trainer::evaluate(const NamedTensors& batch) {
  State& self = state_of(*this);
  const auto completed = with_sample_axes(self.recipe, batch);
  const NamedTensors& whole = completed ? *completed : batch;
  Runner& runner = activate(self, self.evaluation_step_for(whole));
  runner.check_labels(whole);
  const int64_t samples = io::sample_count(whole, self.recipe.arrays);
  const double fraction = static_cast<double>(runner.rows()) / static_cast<double>(samples);
  double loss = 0;
  double accuracy = 0;
  for (int64_t first = 0; first < samples; first += runner.rows()) {
    const Runner::Results results = runner.run(whole, first, 0);
    loss += results.loss * fraction;
    accuracy += results.accuracy * fraction;
  }
  return {loss, std::isnan(accuracy) ? std::nullopt : std::optional(accuracy)};
}

Graph Trainer::graph() const {
  const State& self = state_of(*this);
  self.synchronize();
  NamedTensors weights;
  for (const auto& [name, tensor] : part(self.tensors, 0, self.recipe.variables().size())) {
    weights[name] = tensor;
  }
  return with_weights(self.recipe.model, weights);
}

NamedTensors Trainer::weights() const {
  const State& self = state_of(*this);
  self.synchronize();
  NamedTensors copies;
  for (const auto& [name, tensor] : part(self.tensors, 0, self.recipe.variables().size())) {
    copies[name] = copy_of(tensor);
  }
  return copies;
}

const std::vector<std::string>& Trainer::notes() const { return state_of(*this).recipe.notes; }

double Trainer::lr() const {
  const State& self = state_of(*this);
  return self.lr * lr_factor(self.recipe.options, self.counts.updates);
}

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
  self.synchronize();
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
  const auto completed = with_sample_axes(self.recipe, batch);
  const NamedTensors& whole = completed ? *completed : batch;
  const int64_t samples = io::sample_count(whole, self.recipe.arrays);
  if (self.recipe.options.accumulate != 1) fail("a saved step cannot accumulate gradients");
  if (rows_for(self.recipe, whole) != samples) {
    fail("the model fixes its batch at {}, so a saved step cannot take {} samples",
         rows_for(self.recipe, whole), samples);
  }
  self.synchronize();
  Runner(self.recipe, StepKind::Step, self.tensors, whole, samples, true).executable().save(path);
}

}  // namespace minitvm
