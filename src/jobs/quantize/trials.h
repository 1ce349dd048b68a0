#pragma once

// Choosing layers takes many trials, and compiling a model for each would be slow. One compiled
// model therefore holds every layer in both floats and integers, and extra inputs switch between
// them.

#include "jobs/quantize/judge.h"
#include "transform/quantize/qdq.h"

namespace minitvm::quantize {

class Trials {
 public:
  /// With `is_dynamic`, scales are found at run time even if the rounding has calibrated ones.
  explicit Trials(const Rounding& rounding, bool is_dynamic = false);

  /// Runs the model with these layers in integers. Unlike the real model, it rounds nothing between
  /// layers.
  Run with(const Chosen& chosen) const;
  /// Gives all of the model's own outputs for such a run.
  std::vector<Tensor> outputs(const NamedTensors& inputs, const Chosen& chosen) const;
  /// Sorts layers by the error that each alone causes in the first output, the worst first.
  std::vector<size_t> by_damage(const Chosen& layers, const Samples& samples) const;

  /// The sums of the squares of a layer's float result, and of the error that integers add to it.
  struct Power {
    double signal = 0;
    double noise = 0;
  };
  /// Runs the model once, and adds to each layer's power.
  void add_powers(const NamedTensors& inputs, std::vector<Power>& powers) const;

 private:
  Trials(const SwitchedModel& model, const QuantizationConfig& config);
  std::vector<Tensor> run(NamedTensors inputs, const Chosen& chosen) const;

  std::vector<std::string> switches_;
  Executable executable_;
};

/// Takes layers from the start of `order` out of the choice until the rest fit, and then puts back
/// each of those that still fits. The caller knows that all the layers together do not fit. The
/// result is empty if nothing does.
Chosen most_that_fit(const std::vector<size_t>& order,
                     const std::function<bool(const Chosen&)>& fits);

}  // namespace minitvm::quantize
