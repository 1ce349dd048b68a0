#pragma once

#include "jobs/quantize/timing.h"
#include "jobs/quantize/trials.h"

namespace minitvm::quantize {

/// One model on its way to being quantized. Nothing is compiled until it is needed.
class Job {
 public:
  using Race = std::function<decltype(race)>;

  /// Calibrates. All that depends on a clock comes from `time`.
  Job(const Graph& graph, std::optional<Data> data, QuantizationConfig config, Race time = race);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Plan& plan() const { return plan_; }

  /// Chooses the layers, and writes the model.
  Job& run();
  /// Throws Error if the budget is not met.
  Graph result();
  precision::QuantizationReport report();

 private:
  /// The model with some layers in integers.
  struct Candidate {
    Chosen chosen;
    edit::Model model;
    std::optional<Executable> executable = {};
    std::optional<Score> score = {};
  };

  const Samples& samples() const { return samples_.value(); }
  Candidate& best() { return best_.value(); }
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

  precision::QuantizedLayer describe(size_t i);
  void measure(precision::QuantizationReport& report, const NamedTensors& sample);

  Graph graph_;
  std::optional<Data> data_;
  QuantizationConfig config_;
  Race time_;
  std::optional<Samples> samples_;
  Network network_;
  Plan plan_;

  std::optional<Candidate> best_;
  /// Why a layer would stay float.
  std::map<size_t, std::string> reasons_;
  bool is_within_budget_ = true;

  std::optional<Executable> original_;
  std::optional<Judge> judge_;
  std::optional<Trials> trials_;
};

}  // namespace minitvm::quantize
