// The search has four stages.
//
// 1. The model is compiled once in each arithmetic, and profiled, which gives each layer's times.
// 2. Half of the samples calibrate int8, and give each layer's damage to the outputs.
// 3. Times and damage give a ladder of models. Those are only estimates, so a bisection compiles
//    some of them, and finds the highest whose real error is within the tolerance. It must be so on
//    the samples that were held out too, with a margin.
// 4. All the models that were compiled are timed in turns, and the fastest that is within the
//    tolerance wins.

#include "jobs/measured/search.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "compile/library/sample_inputs.h"
#include "graph/model/open_model.h"
#include "jobs/measured/damage.h"
#include "jobs/measured/layer_times.h"
#include "jobs/tune/interleaved_timing.h"
#include "support/base/error.h"
#include "support/base/machine.h"
#include "support/base/output_error.h"
#include "support/base/progress.h"
#include "transform/precision/config.h"

namespace minitvm::precision {
namespace {

using Choices = std::vector<Arithmetic>;

bool runs_here(const Target& target) {
  const Machine& wanted = machine_of(target);
  const Machine& here = machine_of(Target());
  return wanted.system == here.system &&
         std::ranges::all_of(wanted.features,
                             [&](const auto& feature) { return contains(here.features, feature); });
}

CompileOptions runnable(CompileOptions options) {
  if (!runs_here(options.target)) options.target = Target();
  options.schedules.clear();  // which are for the kernels of one arithmetic
  return options;
}

/// The samples, and what the model gives for them in float32.
struct Samples {
  Samples(const Graph& model, const PrecisionConfig& config, const CompileOptions& options) {
    const Executable executable = compile(model, options);
    for (const NamedTensors& given : config.samples.empty() ? Runs(1) : config.samples) {
      for (const NamedTensors& run : runs_in(given, model.inputs(), options)) {
        runs.push_back(with_sample_inputs(run, model.inputs(), options.shapes, options.dims));
        are_real = are_real && runs.back().size() == run.size();
        exact.push_back(executable.run(runs.back()));
      }
    }
  }

  /// Every second sample is held out, so that both halves are alike even if the samples are sorted.
  static bool is_held_out(size_t i) { return i % 2 == 1; }
  Runs fitted() const {
    Runs some;
    for (size_t i = 0; i < runs.size(); ++i) {
      if (!is_held_out(i)) some.push_back(runs[i]);
    }
    return some;
  }
  /// Models are timed on the sample of median size.
  NamedTensors typical() const {
    Runs by_size = runs;
    std::ranges::sort(by_size, {}, [](const NamedTensors& run) {
      int64_t elements = 0;
      for (const auto& [name, tensor] : run) elements += tensor.size();
      return elements;
    });
    return by_size[by_size.size() / 2];
  }
  /// Int8 clips what calibration has not seen, so it must be tried on real samples that are new.
  bool can_judge_int8() const { return are_real && runs.size() > 1; }

  double error_of(const Executable& executable) const {
    OutputError seen;
    OutputError held_out;
    for (size_t i = 0; i < runs.size(); ++i) {
      try {
        (is_held_out(i) ? held_out : seen).add(executable.run(runs[i]), exact[i]);
      } catch (const Error&) {
        return kInfinity;  // Float32 ran this sample, so a rounded value has gone out of range.
      }
    }
    return std::max(seen.error(), held_out.bound());
  }

  Runs runs;
  std::vector<std::vector<Tensor>> exact;
  bool are_real = true;
};

class Search {
 public:
  Search(const Graph& model, const PrecisionConfig& config, const CompileOptions& options)
      : config_(config),
        options_(runnable(options)),
        samples_(model, config, options_),
        layers_(model, config, options_, samples_.can_judge_int8() ? samples_.fitted() : Runs()) {}

  MeasuredReport run(bool for_plot) {
    weigh_options();
    const std::vector<Rung> rungs = ladder(options_by_layer_);
    bisect(rungs);
    if (for_plot) try_other_tolerances(rungs);
    time_candidates();
    return report();
  }

 private:
  struct Candidate {
    Choices choice;
    Executable executable;
    double error = 0;
    double seconds = 0;
  };

  const Candidate& tried(const Choices& choice) {
    const auto known = std::ranges::find(candidates_, choice, &Candidate::choice);
    if (known != candidates_.end()) return *known;
    const Executable executable = compile_for_timing(layers_.model_with(choice), options_);
    return candidates_.emplace_back(choice, executable, samples_.error_of(executable));
  }

  void weigh_options() {
    // Each of these samples costs a run for every layer.
    constexpr size_t kMostRanked = 4;
    const auto damage = damage_of(layers_, part(samples_.fitted(), 0, kMostRanked));
    const std::vector<Arithmetic> all(kArithmetics.begin(), kArithmetics.end());
    const auto builds =
        map_each(all, [&](Arithmetic each) { return tried(layers_.everywhere(each)).executable; });
    report_progress("timing layers", 0);
    std::vector<LayerTimes> times = layer_times(builds, samples_.typical());

    options_by_layer_.resize(damage.size());
    for (size_t k = 0; k < all.size(); ++k) {
      // The kernels that only round or scale belong to no layer, so all the layers share their
      // cost.
      double own = 0;
      for (size_t i = 0; i < damage.size(); ++i) {
        if (damage[i].contains(all[k])) own += times[k][name(i)];
      }
      const double overhead = own > 0 ? std::max(times[k][""] - times[0][""], 0.0) / own : 0;
      for (size_t i = 0; i < damage.size(); ++i) {
        if (!damage[i].contains(all[k])) continue;
        options_by_layer_[i].push_back(
            {all[k], times[k][name(i)] * (1 + overhead), damage[i].at(all[k])});
      }
    }
  }

  /// The first rung after `low` that saves at least this share of what lies between it and `high`.
  static size_t rung_between(const std::vector<Rung>& rungs, size_t low, size_t high,
                             double share) {
    const double wanted = std::lerp(rungs[low].seconds, rungs[high].seconds, share);
    size_t found = low + 1;
    while (found + 1 < high && rungs[found].seconds > wanted) ++found;
    return found;
  }

  void bisect(const std::vector<Rung>& rungs) {
    constexpr double kCloseEnough = 0.02;
    size_t fits = 0;
    size_t fails = rungs.size() - 1;
    if (tried(rungs[fails].choice).error <= config_.tolerance) return;
    while (fits + 1 < fails && rungs[fits].seconds > rungs[fails].seconds * (1 + kCloseEnough)) {
      const size_t middle = rung_between(rungs, fits, fails, 0.5);
      (tried(rungs[middle].choice).error <= config_.tolerance ? fits : fails) = middle;
    }
  }

  /// Tries rungs whose estimated errors are about three times as large as each other.
  void try_other_tolerances(const std::vector<Rung>& rungs) {
    constexpr double kLeastError = 1e-4;
    double last = kInfinity;
    for (const Rung& rung : std::views::reverse(rungs)) {
      if (rung.noise > last / 9 || rung.noise < kLeastError * kLeastError) continue;
      tried(rung.choice);
      last = rung.noise;
    }
  }

  void time_candidates() {
    constexpr double kSecondsEach = 0.15;
    report_progress("timing models", 0);
    const auto timings = tuning::time_interleaved(
        map_each(candidates_, std::mem_fn(&Candidate::executable)), samples_.typical(),
        kSecondsEach * static_cast<double>(candidates_.size()));
    for (size_t i = 0; i < timings.size(); ++i) {
      candidates_[i].seconds = tuning::median(timings[0]) * tuning::ratio(timings[i], timings[0]);
    }
    std::ranges::sort(candidates_, {},
                      [](const Candidate& each) { return std::pair(each.error, each.seconds); });
  }

  const Candidate& winner() const {
    // A model that is less exact must be faster by more than timing can tell.
    constexpr double kLeastGain = 0.02;
    const Candidate* best = &candidates_.front();
    for (const Candidate& each : candidates_) {
      if (each.error <= config_.tolerance && each.seconds < best->seconds * (1 - kLeastGain))
        best = &each;
    }
    return *best;
  }

  // ---- The report

  const std::string& name(size_t layer) const { return layers_.all()[layer].node.node; }

  std::string name_of(Arithmetic arithmetic) const {
    constexpr std::array kNames{"float32",  " weights",     "int16",
                                "bfloat16", "dynamic int8", "static int8"};
    const std::string_view type =
        arithmetic == Arithmetic::NarrowWeights ? minitvm::name_of(config_.narrow_type) : "";
    return fmt::format("{}{}", type, kNames.at(static_cast<size_t>(arithmetic)));
  }

  MeasuredPoint point_of(const Candidate& candidate) const {
    std::vector<std::string> counts;
    for (const Arithmetic each : kArithmetics) {
      const auto count = std::ranges::count(candidate.choice, each);
      if (count > 0) counts.push_back(fmt::format("{} in {}", count, name_of(each)));
    }
    return {join(counts), candidate.error, candidate.seconds};
  }

  MeasuredLayer describe(size_t i, Arithmetic arithmetic) const {
    const LayerOptions& options = options_by_layer_[i];
    const LayerOption& own = *std::ranges::find(options, arithmetic, &LayerOption::arithmetic);
    const LayerOption& fastest = *std::ranges::min_element(options, {}, &LayerOption::seconds);
    MeasuredLayer layer{layers_.all()[i].node, name_of(arithmetic), options[0].seconds, own.seconds,
                        std::sqrt(own.noise)};
    std::tie(layer.weights, layer.activations) = layers_.all()[i].types.at(arithmetic);
    if (options.size() == 1) return layer;
    const double saving = own.seconds > 0 ? 1 - (fastest.seconds / own.seconds) : 0;
    layer.reason =
        saving < 0.05
            ? "nothing else is faster"
            : fmt::format("{} would save {:.0f}% of its time, for an error of {:.1e}",
                          name_of(fastest.arithmetic), 100 * saving, std::sqrt(fastest.noise));
    return layer;
  }

  MeasuredReport report() const {
    const Candidate& best = winner();
    MeasuredReport made{layers_.model_with(best.choice), config_.tolerance};
    for (size_t i = 0; i < best.choice.size(); ++i)
      made.layers.push_back(describe(i, best.choice[i]));
    for (const Candidate& each : candidates_) made.points.push_back(point_of(each));
    made.chosen = point_of(best);
    made.fitted_samples = std::ssize(samples_.fitted());
    made.held_out_samples = std::ssize(samples_.runs) - made.fitted_samples;
    if (!samples_.can_judge_int8()) {
      made.notes.emplace_back(samples_.are_real
                                  ? "int8 is not tried, since that needs two samples or more"
                                  : "int8 is not tried, since inputs were generated");
    }
    if (best.error > config_.tolerance)
      made.notes.emplace_back("the hints alone exceed the tolerance");
    if (!runs_here(config_.target)) {
      made.notes.emplace_back("the target's code cannot run here, so the times are this machine's");
    }
    return made;
  }

  const PrecisionConfig& config_;
  CompileOptions options_;
  Samples samples_;
  Layers layers_;
  std::vector<LayerOptions> options_by_layer_;
  std::vector<Candidate> candidates_;
};

}  // namespace

bool searches_for_speed(const PrecisionConfig& config) {
  return config.policy == PrecisionPolicy::DYNAMIC_MIXED && !config.master_weights &&
         config.excess_precision != false && !machine_of(config.target).device;
}

MeasuredReport search_arithmetic(const Graph& model, const PrecisionConfig& config,
                                 const CompileOptions& options, bool for_plot) {
  return Search(model, config, options).run(for_plot);
}

Graph fastest_model(const Graph& model, const PrecisionConfig& config,
                    const CompileOptions& options) {
  CompileOptions rest = options;
  if (is_open(model)) {  // Specializing it will fix these sizes.
    rest.shapes.clear();
    rest.dims.clear();
  }
  return when_specialized(model, [config, rest](const Graph& specialized) {
    return search_arithmetic(specialized, config, rest).graph;
  });
}

MeasuredReport measure(const Graph& model, PrecisionConfig config, const CompileOptions& options) {
  config.policy = PrecisionPolicy::DYNAMIC_MIXED;
  config.target = options.target;
  expect_valid(config);
  if (!searches_for_speed(config)) fail("layers are timed only for inference on a CPU");
  CompileOptions rest = options;
  const Graph specialized = specialized_for_sizes(model, rest.shapes, rest.dims);
  expect_not_open(specialized);
  return search_arithmetic(specialized, config, rest, true);
}

}  // namespace minitvm::precision
