#pragma once

#include "jobs/quantize/timing.h"
#include "jobs/quantize/trials.h"

namespace minitvm::quantize {

/// Quantizes one model: it calibrates, rounds the weights, chooses the layers that get integers,
/// and reports on the result. Nothing is compiled until it is needed.
class Job {
 public:
  using Timer = std::function<decltype(compare_times)>;

  /// Calibrates the model. All that depends on a clock comes from `time`, so tests can replace it.
  Job(const Graph& graph, std::optional<Data> data, QuantizationConfig config,
      Timer time = compare_times);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// The plan of the model that `run` has made.
  precision::Plan plan() { return plan_for(best().chosen); }
  /// The model with every layer that can be quantized, for the caller to train.
  Graph trainable() const;

  /// Chooses the layers, and writes the model.
  Job& run();
  /// Throws Error if the budget is not met.
  Graph result();
  precision::QuantizationReport report();

 private:
  /// The model with some layers in integers.
  struct Candidate {
    Chosen chosen;
    Graph graph;
    std::optional<Executable> executable = {};
    std::optional<Score> score = {};
  };

  const Samples& samples() const { return samples_.value(); }
  Candidate& best() { return best_.value(); }
  /// The layers that can be quantized with what calibration has seen.
  Chosen eligible() const;
  /// The plan that gives integers to these layers, and says for each layer why it is as it is.
  precision::Plan plan_for(const Chosen& chosen) const;
  std::string reason_for_integers(size_t i) const;
  Candidate rounded(const Chosen& chosen) const;
  /// The candidate that `rounded` gives, after training it if the mode is quantization-aware
  /// training.
  Candidate written(const Chosen& chosen) const;
  Executable compiled(const Graph& graph, const std::string& what) const;
  const Executable& original();
  const Executable& executable(Candidate& candidate) const;
  const Trials& trials();
  const Judge& judge();
  const Score& score(Candidate& candidate);

  bool fits(const Score& score);
  std::string shortfall();
  void leave_slower_layers();
  bool leave_damaging_layers();
  void widen_sensitive_layers();

  precision::QuantizedLayer describe(const precision::Plan& plan, size_t i) const;
  void judge_answers(precision::QuantizationReport& report);
  void judge_predictions(precision::QuantizationReport& report);
  void measure(precision::QuantizationReport& report, const NamedTensors& sample);

  Graph graph_;
  std::optional<Data> data_;
  QuantizationConfig config_;
  Timer time_;
  Network network_;
  std::optional<Samples> samples_;
  Rounding rounding_;

  std::optional<Candidate> best_;
  /// Why each layer stays float, if it is not chosen in the end.
  std::map<size_t, std::string> reasons_;
  bool is_within_budget_ = true;

  std::optional<Executable> original_;
  std::optional<Judge> judge_;
  std::optional<Trials> trials_;
};

}  // namespace minitvm::quantize
