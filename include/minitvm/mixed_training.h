#pragma once

// Training in float16 and bfloat16.

#include <minitvm/precision.h>
#include <minitvm/train.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace minitvm::precision {

struct LossScalerOptions {
  double initial_scale = 65536;
  /// If false, the scale never changes.
  bool dynamic = true;
  /// The scale grows after this many steps in a row without overflow.
  int64_t growth_interval = 2000;
  double growth_factor = 2;
  double backoff_factor = 0.5;
};

/// Keeps small gradients within a narrow type's range, in a loop of the user's own. Tensors may
/// have any float type, and results are float32, or float64 for float64.
class LossScaler {
 public:
  explicit LossScaler(const LossScalerOptions& options = {});

  Tensor scale_loss(const Tensor& loss) const;
  std::vector<Tensor> unscale_gradients(const std::vector<Tensor>& gradients) const;
  static bool check_gradients_finite(const std::vector<Tensor>& gradients);
  /// Adapts the scale. Call it once in each step.
  void update_scale(bool overflow);
  double get_current_scale() const { return scale_; }

 private:
  LossScalerOptions options_;
  float scale_;
  int64_t good_steps_ = 0;
};

struct MixedTrainingOptions {
  /// These three mean the same as in LossScalerOptions. The PrecisionConfig has the scale itself,
  /// and says whether it is dynamic.
  int64_t growth_interval = LossScalerOptions().growth_interval;
  double growth_factor = LossScalerOptions().growth_factor;
  double backoff_factor = LossScalerOptions().backoff_factor;
  /// The greatest norm of the gradients, unless the TrainOptions have their own.
  std::optional<double> clip_norm = 1.0;
  /// This many skipped steps in a row are an Error.
  int64_t max_skips = 1000;
};

class AutoMixedPrecision {
 public:
  explicit AutoMixedPrecision(PrecisionConfig config = PrecisionConfig::named("fp16"),
                              const MixedTrainingOptions& options = {});

  /// Returns a trainer that computes in the narrow type from float32 master weights. It scales the
  /// loss, unscales and clips the gradients, and skips a step whose loss or gradients are not
  /// finite, all in its compiled step and with a scale of its own.
  Trainer wrap_model(const Graph& model, const TrainOptions& options = {}) const;

  // ---- The methods of LossScaler, for a hand-written training loop

  Tensor scale_loss(const Tensor& loss) const { return scaler_.scale_loss(loss); }
  /// Unscales the gradients, and clips them if they are finite.
  std::vector<Tensor> unscale_gradients(const std::vector<Tensor>& gradients) const;
  static bool check_gradients_finite(const std::vector<Tensor>& gradients) {
    return LossScaler::check_gradients_finite(gradients);
  }
  /// Throws Error after `max_skips` overflows in a row.
  void update_scale(bool overflow);
  double get_current_scale() const { return scaler_.get_current_scale(); }

 private:
  PrecisionConfig config_;
  MixedTrainingOptions options_;
  LossScaler scaler_;
  int64_t skips_in_a_row_ = 0;
};

}  // namespace minitvm::precision
