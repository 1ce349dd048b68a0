// This file chooses the layers to quantize. The report is made in report.cpp.

#include "jobs/quantize/job.h"

#include "graph/model/open_model.h"
#include "jobs/quantize/calibration.h"
#include "jobs/quantize/settings.h"
#include "jobs/quantize/training.h"
#include "support/base/error.h"

namespace minitvm::quantize {
namespace {

using enum precision::QuantizationMode;

Run first_output(const Executable& executable) {
  return [executable](const NamedTensors& inputs) { return executable.run(inputs).at(0); };
}

std::optional<Samples> open(const Graph& graph, const Network& network,
                            const std::optional<Data>& data, const QuantizationConfig& config) {
  if (data) return Samples(*data, graph, config, network.decoder);
  if (is_static(config))
    fail("this mode needs data to calibrate on; dynamic and weight-only need none");
  if (config.max_drop) fail("a budget needs data to be judged on");
  return std::nullopt;
}

Activations activations_of(const Network& network, const std::optional<Samples>& samples,
                           const QuantizationConfig& config) {
  if (network.layers.empty()) {
    const precision::Plan& others = network.float_plan;
    fail("there is nothing to quantize: {}",
         others.empty() ? "the model has no product, convolution or table"
                        : fmt::format("in '{}', {}", others[0].node, others[0].reason));
  }
  const auto needs_gram = [&](const Layer& layer) { return compensates(layer, config); };
  if (!samples || (config.mode == WeightOnly && !config.bias_correction &&
                   std::ranges::none_of(network.layers, needs_gram))) {
    return {};
  }
  const auto batches = [&](const std::string& activity, const auto& visit) {
    samples->for_each_batch(samples->calibration, activity,
                            [&](const NamedTensors& inputs, auto /*indices*/) { visit(inputs); });
  };
  return calibrate(network, batches, config);
}

}  // namespace

Job::Job(const Graph& graph, std::optional<Data> data, QuantizationConfig config, Timer time)
    : graph_(specialized_for_sizes(graph, config.compile.shapes, config.compile.dims)),
      data_(std::move(data)),
      config_(std::move(config)),
      time_(std::move(time)),
      network_(graph_, config_),
      samples_(open(graph_, network_, data_, config_)),
      rounding_(network_, activations_of(network_, samples_, config_), config_) {
  for (const size_t i : rounding_.activations.unreached) {
    reasons_[i] = "no calibration sample reached it";
  }
}

Chosen Job::eligible() const {
  Chosen chosen = network_.all_layers();
  const Chosen& unreached = rounding_.activations.unreached;
  if (is_static(config_)) std::erase_if(chosen, [&](size_t i) { return unreached.contains(i); });
  if (chosen.empty()) fail("there is nothing to quantize: no calibration sample reaches any layer");
  return chosen;
}

precision::Plan Job::plan_for(const Chosen& chosen) const {
  precision::Plan plan = network_.float_plan;
  for (const auto& [i, reason] : reasons_) plan[i].reason = reason;
  for (const size_t i : chosen) {
    const bool reads_floats = network_.layers[i].is_table() || config_.mode == WeightOnly;
    plan[i].set(rounding_.weights[i].grid.dtype,
                reads_floats ? DataType::Float32 : Grid::of_activations(config_).dtype,
                reason_for_integers(i));
  }
  return plan;
}

Graph Job::trainable() const {
  return network_.graph_of(trainable_model(rounding_, plan_for(eligible())));
}

Job& Job::run() {
  if (samples_) widen_sensitive_layers();
  best_ = rounded(eligible());
  if (config_.max_drop) judge();  // which refuses bad labels before any time is spent
  if (config_.max_drop && !config_.prefer_size) leave_slower_layers();
  if (config_.mode == Qat) best_ = written(best().chosen);
  is_within_budget_ = !config_.max_drop || fits(score(best())) || leave_damaging_layers();
  return *this;
}

Graph Job::result() {
  if (!is_within_budget_) fail("{}", shortfall());
  return best().graph;
}

Job::Candidate Job::rounded(const Chosen& chosen) const {
  return {chosen, network_.graph_of(quantized_model(rounding_, plan_for(chosen)))};
}

Job::Candidate Job::written(const Chosen& chosen) const {
  if (config_.mode != Qat || chosen.empty()) return rounded(chosen);
  return {chosen, trained_model(rounding_, plan_for(chosen), data_.value(), samples().trained)};
}

Executable Job::compiled(const Graph& graph, const std::string& what) const {
  report_progress(config_, "compiling " + what);
  return compile(graph, config_.compile);
}

const Executable& Job::original() {
  if (!original_) original_ = compiled(graph_, "the float model");
  return *original_;
}

const Executable& Job::executable(Candidate& candidate) const {
  if (!candidate.executable)
    candidate.executable = compiled(candidate.graph, "the quantized model");
  return *candidate.executable;
}

const Trials& Job::trials() {
  if (trials_) return *trials_;
  report_progress(config_, "compiling each layer both ways");
  return trials_.emplace(rounding_);
}

const Judge& Job::judge() {
  if (!judge_) judge_.emplace(samples(), first_output(original()), config_.embeddings);
  return *judge_;
}

const Score& Job::score(Candidate& candidate) {
  if (!candidate.score) candidate.score = judge().score(first_output(executable(candidate)));
  return *candidate.score;
}

bool Job::fits(const Score& score) {
  return judge().drop(score) <= config_.max_drop.value() + 1e-9;
}

std::string Job::shortfall() {
  return fmt::format(
      "the budget of {} points cannot be met: the closest quantized model loses {:.2f} points of "
      "{}",
      config_.max_drop.value(), judge().drop(score(best())),
      score(best()).accuracy ? "accuracy" : "agreement");
}

void Job::leave_slower_layers() {
  const Timing timing = time_(network_, original(), executable(best()), samples().one());
  Chosen faster = best().chosen;
  for (const size_t i : best().chosen) {
    const auto slowdown = timing.slowdown(network_.name(i));
    // A table is quantized for its size alone.
    if (!slowdown || network_.layers[i].is_table()) continue;
    faster.erase(i);
    reasons_[i] = fmt::format("it takes {:.1f} times as long in integers", *slowdown);
  }
  if (faster != best().chosen) best_ = rounded(faster);
}

/// Leaves in floats the layers that cost the most accuracy, and returns whether the model then
/// meets its budget.
bool Job::leave_damaging_layers() {
  if (best().chosen.empty()) return false;
  const std::vector<size_t> order = trials().by_damage(best().chosen, samples());
  for (size_t rank = 0; rank < order.size(); ++rank) {
    reasons_[order[rank]] =
        fmt::format("the budget: number {} of {} by damage", rank + 1, order.size());
  }
  const auto really_fits = [&](const Chosen& chosen) {
    if (chosen == best().chosen) return fits(score(best()));
    Candidate tried = written(chosen);
    const bool does_fit = fits(score(tried));
    const bool is_better = does_fit || judge().drop(score(tried)) < judge().drop(score(best()));
    if (is_better) best_ = std::move(tried);
    return does_fit;
  };
  // What training recovers shows only once it is done.
  Chosen chosen = most_that_fit(order, [&](const Chosen& some) {
    return config_.mode == Qat ? really_fits(some) : fits(judge().score(trials().with(some)));
  });
  if (chosen.empty() && config_.mode != Qat) chosen = {order.back()};
  for (auto next = order.begin(); !chosen.empty(); chosen.erase(*next++)) {
    if (chosen.contains(*next) && really_fits(chosen)) return true;
  }
  return false;
}

}  // namespace minitvm::quantize
