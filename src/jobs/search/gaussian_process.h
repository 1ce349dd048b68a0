#pragma once

#include <memory>
#include <vector>

#include "jobs/search/points.h"

namespace minitvm::autoschedule {

/// Regression over points, for values of order 1. The covariance is a sum over the slots, which
/// carries what is learnt of one choice to every point, plus a product, which lets choices
/// interact. How much each slot matters, and the noise, are learnt from the marginal likelihood.
class GaussianProcess {
 public:
  struct Input {
    Point point;
    /// A number on which the value may depend linearly.
    double feature = 0;
  };
  struct Prediction {
    double mean = 0;
    double deviation = 0;
  };

  /// A fit takes cubic time, so callers keep to this many samples.
  static constexpr size_t kMostSamples = 128;

  explicit GaussianProcess(const Choices& choices);
  ~GaussianProcess();

  /// Fits the samples. The hyperparameters start from those of the last fit, and improve a little
  /// each time.
  void fit(const std::vector<Input>& inputs, const std::vector<double>& values);
  std::vector<Prediction> predict(const std::vector<Input>& inputs) const;
  /// This is cheaper than `predict`, as it leaves out the deviations.
  std::vector<double> predict_means(const std::vector<Input>& inputs) const;

 private:
  class Model;
  std::unique_ptr<Model> model_;
};

std::vector<GaussianProcess::Input> without_features(const Points& points);

}  // namespace minitvm::autoschedule
