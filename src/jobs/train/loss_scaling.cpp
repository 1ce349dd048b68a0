#include "jobs/train/loss_scaling.h"

#include <limits>

namespace minitvm::training {

using nn::Array;

Array is_finite(const Array& x) { return less(abs(x), std::numeric_limits<double>::infinity()); }

void update_loss_scale(const precision::LossScalerOptions& options, const Array& is_good,
                       Array& scale, Array& good_steps) {
  if (!options.dynamic) return;
  const Array grows = is_good & greater_equal(good_steps + 1, options.growth_interval);
  const Array next = where(grows, scale * options.growth_factor,
                           where(is_good, scale, scale * options.backoff_factor));
  // The scale stays a normal number, since it could never come back from zero or infinity.
  constexpr double kLeast = std::numeric_limits<float>::min();
  scale = where(is_finite(next) & greater_equal(next, kLeast), next, scale);
  good_steps = where(is_good & ~grows, good_steps + 1, 0);
}

Array clip_factor(const Array& norm, double limit) {
  constexpr double kEpsilon = 1e-6;  // keeps a norm of 0 from dividing by zero, as in PyTorch
  return minimum(limit / (norm + kEpsilon), 1);
}

}  // namespace minitvm::training
