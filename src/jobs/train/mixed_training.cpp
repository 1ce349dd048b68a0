#include <minitvm/mixed_training.h>

#include <cmath>

#include "graph/reference/evaluate.h"
#include "jobs/train/loss_scaling.h"
#include "jobs/train/options.h"
#include "jobs/train/trainer.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "support/io/data_set.h"
#include "transform/precision/config.h"

namespace minitvm::precision {
namespace {

/// Finishes the builder of the arrays, which has no parameters, and computes them without
/// compiling.
std::vector<Tensor> evaluated(const nn::Arrays& arrays) {
  return ir::evaluate({moved(arrays[0].builder().finish("main", values_of(arrays)))}, {});
}

/// A copy of a float tensor times a number, in float32 unless it is float64.
Tensor scaled(const Tensor& tensor, double factor) {
  if (!is_float(tensor.dtype())) fail("cannot scale {}, only floats", name_of(tensor.dtype()));
  Tensor copy = converted(tensor, widened(tensor.dtype()));
  if (copy.dtype() == DataType::Float64) {
    for (double& value : copy.values<double>()) value *= factor;
  } else {
    for (float& value : copy.values<float>()) value = static_cast<float>(value * factor);
  }
  return copy;
}

double global_norm(const std::vector<Tensor>& gradients) {
  double total = 0;
  for (const Tensor& gradient : gradients) {
    if (gradient.dtype() == DataType::Float64) {
      for (const double value : gradient.values<double>()) total += value * value;
    } else {
      for (const double value : gradient.values<float>()) total += value * value;
    }
  }
  return std::sqrt(total);
}

std::vector<Tensor> all_scaled(const std::vector<Tensor>& tensors, double factor) {
  return map_each(tensors, [&](const Tensor& tensor) { return scaled(tensor, factor); });
}

LossScalerOptions scaler_options(const PrecisionConfig& config,
                                 const MixedTrainingOptions& options) {
  return {config.loss_scale, config.dynamic_loss_scale, options.growth_interval,
          options.growth_factor, options.backoff_factor};
}

float initial_scale(const LossScalerOptions& options) {
  training::validate(options);
  return static_cast<float>(options.initial_scale);
}

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options)
    : options_(options), scale_(initial_scale(options)) {}

Tensor LossScaler::scale_loss(const Tensor& loss) const { return scaled(loss, scale_); }

std::vector<Tensor> LossScaler::unscale_gradients(const std::vector<Tensor>& gradients) const {
  return all_scaled(gradients, 1.0 / scale_);
}

bool LossScaler::check_gradients_finite(const std::vector<Tensor>& gradients) {
  return std::ranges::none_of(gradients,
                              [](const Tensor& g) { return io::first_non_finite(g).has_value(); });
}

void LossScaler::update_scale(bool overflow) {
  ir::Builder b;
  nn::Array scale = nn::scalar(b, Scalar::from_double(DataType::Float32, scale_));
  nn::Array good_steps = nn::scalar(b, good_steps_);
  const nn::Array is_good = nn::scalar(b, Scalar::from_int(DataType::Bool, overflow ? 0 : 1));
  training::update_loss_scale(options_, is_good, scale, good_steps);
  const std::vector<Tensor> next = evaluated({scale, good_steps});
  scale_ = next[0].values<float>()[0];
  good_steps_ = next[1].values<int64_t>()[0];
}

AutoMixedPrecision::AutoMixedPrecision(PrecisionConfig config, const MixedTrainingOptions& options)
    : config_(std::move(config)), options_(options), scaler_(scaler_options(config_, options)) {
  checked(options);
  config_.master_weights = true;
  expect_valid(config_);
}

Trainer AutoMixedPrecision::wrap_model(const Graph& model, const TrainOptions& options) const {
  training::Mixed mixed{config_, scaler_options(config_, options_), options_.max_skips};
  mixed.config.target = options.compile.target;
  mixed.config.excess_precision = config_.excess_precision.value_or(true);
  TrainOptions clipped = options;
  if (!clipped.clip_norm) clipped.clip_norm = options_.clip_norm;
  return handle_to<Trainer>(
      std::make_unique<TrainerState>(training::make_recipe(model, clipped, mixed)));
}

std::vector<Tensor> AutoMixedPrecision::unscale_gradients(
    const std::vector<Tensor>& gradients) const {
  std::vector<Tensor> unscaled = scaler_.unscale_gradients(gradients);
  if (!options_.clip_norm) return unscaled;
  const double norm = global_norm(unscaled);
  if (!std::isfinite(norm)) return unscaled;
  ir::Builder b;
  const nn::Array given = nn::scalar(b, Scalar::from_double(DataType::Float64, norm));
  const double factor =
      evaluated({training::clip_factor(given, *options_.clip_norm)})[0].values<double>()[0];
  return factor < 1 ? all_scaled(unscaled, factor) : unscaled;
}

void AutoMixedPrecision::update_scale(bool overflow) {
  scaler_.update_scale(overflow);
  skips_in_a_row_ = overflow ? skips_in_a_row_ + 1 : 0;
  if (skips_in_a_row_ >= options_.max_skips) {
    fail("{} steps in a row were skipped, as the gradients were not finite", skips_in_a_row_);
  }
}

}  // namespace minitvm::precision
