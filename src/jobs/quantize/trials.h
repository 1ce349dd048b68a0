#pragma once

// Trying choices of layers with their real kernels, all in one compiled model.

#include "jobs/quantize/judge.h"
#include "jobs/quantize/qdq.h"

namespace minitvm::quantize {

class Trials {
 public:
  explicit Trials(const Plan& plan);

  /// With these layers in integers. Unlike the real model, it rounds nothing between layers.
  Run with(const Chosen& chosen) const;
  /// By what each alone does to the first output, the worst first.
  std::vector<size_t> by_damage(const Chosen& layers, const Samples& samples) const;

  /// Sums of squares: of a layer's float result, and of what integers change in it.
  struct Power {
    double signal = 0;
    double noise = 0;
  };
  /// Adds to each layer's.
  void add_powers(const NamedTensors& inputs, std::vector<Power>& powers) const;

 private:
  Trials(const SwitchedModel& model, const QuantizationConfig& config);
  std::vector<Tensor> run(NamedTensors inputs, const Chosen& chosen) const;

  edit::Names switches_;
  Executable executable_;
};

/// All but the shortest run from the start of `order` that makes the rest fit, and of that run
/// those that then fit too. It is known that all of them together do not. Empty if nothing fits.
Chosen most_that_fit(const std::vector<size_t>& order,
                     const std::function<bool(const Chosen&)>& fits);

}  // namespace minitvm::quantize
