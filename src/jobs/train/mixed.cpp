#include <minitvm/mixed_training.h>

#include <cmath>
#include <limits>

#include "jobs/train/options.h"
#include "jobs/train/tensors.h"
#include "jobs/train/trainer.h"
#include "support/base/error.h"
#include "support/io/data_set.h"
#include "transform/precision/config.h"

namespace minitvm::precision {
namespace {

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
  return map_each(tensors, [&](const Tensor& tensor) { return training::scaled(tensor, factor); });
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

Tensor LossScaler::scale_loss(const Tensor& loss) const { return training::scaled(loss, scale_); }

std::vector<Tensor> LossScaler::unscale_gradients(const std::vector<Tensor>& gradients) const {
  return all_scaled(gradients, 1.0 / scale_);
}

bool LossScaler::check_gradients_finite(const std::vector<Tensor>& gradients) {
  return std::ranges::none_of(gradients,
                              [](const Tensor& g) { return io::first_non_finite(g).has_value(); });
}

void LossScaler::update_scale(bool overflow) {
  if (!options_.dynamic) return;
  const bool grows = !overflow && good_steps_ + 1 >= options_.growth_interval;
  good_steps_ = overflow || grows ? 0 : good_steps_ + 1;
  if (good_steps_ > 0) return;
  const float next =
      scale_ * static_cast<float>(grows ? options_.growth_factor : options_.backoff_factor);
  // From zero or infinity the scale could never come back.
  if (std::isnormal(next)) scale_ = next;
}

AutoMixedPrecision::AutoMixedPrecision(PrecisionConfig config, const MixedTrainingOptions& options)
    : config_(std::move(config)), options_(options), scaler_(scaler_options(config_, options)) {
  training::validate(options);
  config_.master_weights = true;
  expect_valid(config_);
}

Trainer AutoMixedPrecision::wrap_model(const Graph& model, const TrainOptions& options) const {
  training::Mixed mixed{config_, scaler_options(config_, options_), options_.max_skips};
  mixed.config.target = options.compile.target;
  TrainOptions clipped = options;
  if (!clipped.clip_norm) clipped.clip_norm = options_.clip_norm;
  return handle_to<Trainer>(
      std::make_unique<TrainerState>(training::make_recipe(model, clipped, mixed)));
}

std::vector<Tensor> AutoMixedPrecision::unscale_gradients(
    const std::vector<Tensor>& gradients) const {
  std::vector<Tensor> unscaled = scaler_.unscale_gradients(gradients);
  const double norm = global_norm(unscaled) + training::kNormEpsilon;
  if (!options_.clip_norm || !std::isfinite(norm) || norm <= *options_.clip_norm) return unscaled;
  return all_scaled(unscaled, *options_.clip_norm / norm);
}

void AutoMixedPrecision::update_scale(bool overflow) {
  scaler_.update_scale(overflow);
  skips_in_a_row_ = overflow ? skips_in_a_row_ + 1 : 0;
  if (skips_in_a_row_ >= options_.max_skips) {
    fail("{} steps in a row were skipped, as the gradients were not finite", skips_in_a_row_);
  }
}

}  // namespace minitvm::precision
