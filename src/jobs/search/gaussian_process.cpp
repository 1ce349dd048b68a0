#include "jobs/search/gaussian_process.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>

#include "support/base/containers.h"

namespace minitvm::autoschedule {
namespace {

using Eigen::ArrayXd;
using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

/// An ordered choice with more values is coarsened, so that correlations come from a table.
constexpr int64_t kLevels = 64;

/// The learnt parameters are logarithms: of these three variances, and then of each slot's weight.
enum Parameter : Index { kProduct, kSum, kNoise, kWeights };

constexpr double kOffsetVariance = 1;
constexpr double kSlopeVariance = 0.15;
/// Keeps the covariance positive definite.
constexpr double kLeastNoise = 1e-4;

struct Axis {
  int64_t slot = 0;
  /// How many of the choice's values make one level.
  int64_t coarseness = 1;
  /// Levels that are further apart than this count as this far.
  int64_t reach = 1;
  /// Both tables are indexed by the difference in levels.
  std::array<double, kLevels> distance{};
  std::array<double, kLevels> correlation{};

  Axis(const Choice& choice, int64_t slot) : slot(slot) {
    distance[1] = 1;
    if (choice.kind != Choice::Kind::Ordered || choice.count == 2) return;
    coarseness = (choice.count - 1) / kLevels + 1;
    reach = (choice.count - 1) / coarseness;
    for (int64_t apart = 1; apart <= reach; ++apart) {
      distance[apart] = 3 * std::pow(static_cast<double>(apart) / static_cast<double>(reach), 1.5);
    }
  }

  int64_t apart(int64_t a, int64_t b) const { return std::min(std::abs(a - b), reach); }
};

}  // namespace

class GaussianProcess::Model {
 public:
  explicit Model(const Choices& choices) {
    for (const int64_t slot : free_slots(choices)) axes_.emplace_back(choices[slot], slot);
    const Index count = kWeights + std::ssize(axes_);
    prior_ = ArrayXd::Constant(count, std::log(0.4));
    prior_.head(kWeights) << std::log(0.015), std::log(0.03), std::log(0.001);
    parameters_ = prior_;
    steps_ = ArrayXd::Constant(count, 0.3);
    last_gradient_ = ArrayXd::Zero(count);
    tabulate();
  }

  void fit(const std::vector<Input>& inputs, const std::vector<double>& values) {
    samples_ = map_each(inputs, [&](const Input& input) { return in_levels(input); });
    values_ = Eigen::Map<const VectorXd>(values.data(), std::ssize(values));
    // Small fits are cheap, and have the most to learn.
    const int rounds = samples_.size() <= 32 ? 4 : samples_.size() <= 64 ? 2 : 1;
    factorize();
    for (int round = 0; round < rounds; ++round) {
      climb(gradient());
      factorize();
    }
  }

  /// The result has a row for each sample, and a column for each input.
  MatrixXd covariances(const std::vector<Input>& inputs) const {
    MatrixXd matrix(samples_.size(), inputs.size());
    for (Index column = 0; column < matrix.cols(); ++column) {
      const Input input = in_levels(inputs[column]);
      for (Index row = 0; row < matrix.rows(); ++row) {
        matrix(row, column) = covariance(samples_[row], input);
      }
    }
    return matrix;
  }

  double mean(const MatrixXd& covariances, Index column) const {
    return covariances.col(column).dot(coefficients_);
  }

  std::vector<Prediction> predict(const std::vector<Input>& inputs) const {
    const MatrixXd cross = covariances(inputs);
    const MatrixXd explained = cross.size() == 0 ? cross : cholesky_.matrixL().solve(cross);
    std::vector<Prediction> predictions;
    for (Index column = 0; column < cross.cols(); ++column) {
      const Input input = in_levels(inputs[column]);
      const double variance = covariance(input, input) - explained.col(column).squaredNorm();
      predictions.push_back({mean(cross, column), std::sqrt(std::max(variance, 1e-12))});
    }
    return predictions;
  }

 private:
  struct Correlation {
    double product = 1;
    double sum = 0;
  };

  Input in_levels(const Input& input) const {
    const auto level = [&](const Axis& axis) { return input.point[axis.slot] / axis.coarseness; };
    return {map_each(axes_, level), input.feature};
  }

  Correlation correlation(const Input& a, const Input& b) const {
    Correlation total;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const double one = axes_[i].correlation[axes_[i].apart(a.point[i], b.point[i])];
      total.product *= one;
      total.sum += one;
    }
    return total;
  }

  double covariance(const Input& a, const Input& b) const {
    const auto [product, sum] = correlation(a, b);
    return kOffsetVariance + kSlopeVariance * a.feature * b.feature + scales_[kProduct] * product +
           scales_[kSum] * sum;
  }

  void tabulate() {
    scales_ = parameters_.exp();
    for (Index i = 0; i < std::ssize(axes_); ++i) {
      for (int64_t apart = 0; apart <= axes_[i].reach; ++apart) {
        axes_[i].correlation[apart] = std::exp(-scales_[kWeights + i] * axes_[i].distance[apart]);
      }
    }
  }

  void factorize() {
    MatrixXd lower = MatrixXd::Zero(values_.size(), values_.size());
    for (Index column = 0; column < lower.cols(); ++column) {
      for (Index row = column; row < lower.rows(); ++row) {
        lower(row, column) = covariance(samples_[row], samples_[column]);
      }
      lower(column, column) += scales_[kNoise] + kLeastNoise;
    }
    cholesky_.compute(lower);
    coefficients_ = cholesky_.solve(values_);
  }

  /// The gradient of the log posterior. With K the covariance and c the coefficients, the
  /// likelihood's part is half the sum of the elements of (c c' - inverse(K)) * dK.
  ArrayXd gradient() const {
    const Index size = values_.size();
    const MatrixXd inverse = cholesky_.solve(MatrixXd::Identity(size, size));
    ArrayXd slopes = ArrayXd::Zero(parameters_.size());
    for (Index column = 0; column < size; ++column) {
      for (Index row = column; row < size; ++row) {
        const Input& a = samples_[row];
        const Input& b = samples_[column];
        const double excess = coefficients_[row] * coefficients_[column] - inverse(row, column);
        const double share = row == column ? excess / 2 : excess;
        const auto [product, sum] = correlation(a, b);
        slopes[kProduct] += share * product;
        slopes[kSum] += share * sum;
        if (row == column) slopes[kNoise] += share;
        for (Index i = 0; i < std::ssize(axes_); ++i) {
          const Axis& axis = axes_[i];
          const int64_t apart = axis.apart(a.point[i], b.point[i]);
          slopes[kWeights + i] -=
              share * axis.distance[apart] *
              (scales_[kProduct] * product + scales_[kSum] * axis.correlation[apart]);
        }
      }
    }
    // Each parameter's prior is normal, with variance 1.
    return slopes * scales_ - (parameters_ - prior_);
  }

  /// Resilient propagation: a parameter's step grows while its slope keeps its sign.
  void climb(const ArrayXd& gradient) {
    for (Index i = 0; i < gradient.size(); ++i) {
      const double change = gradient[i] * last_gradient_[i] < 0 ? 0.5 : 1.2;
      steps_[i] = std::clamp(steps_[i] * change, 0.02, 0.4);
      parameters_[i] += std::copysign(steps_[i], gradient[i]);
    }
    last_gradient_ = gradient;
    tabulate();
  }

  std::vector<Axis> axes_;
  ArrayXd prior_;
  ArrayXd parameters_;
  /// The parameters' exponentials.
  ArrayXd scales_;
  ArrayXd steps_;
  ArrayXd last_gradient_;

  std::vector<Input> samples_;
  VectorXd values_;
  Eigen::LLT<MatrixXd> cholesky_;
  VectorXd coefficients_;
};

GaussianProcess::GaussianProcess(const Choices& choices)
    : model_(std::make_unique<Model>(choices)) {}

GaussianProcess::~GaussianProcess() = default;

void GaussianProcess::fit(const std::vector<Input>& inputs, const std::vector<double>& values) {
  if (!inputs.empty()) model_->fit(inputs, values);
}

std::vector<GaussianProcess::Prediction> GaussianProcess::predict(
    const std::vector<Input>& inputs) const {
  return model_->predict(inputs);
}

std::vector<double> GaussianProcess::predict_means(const std::vector<Input>& inputs) const {
  const MatrixXd cross = model_->covariances(inputs);
  return map_each(sequence(0, inputs.size()), [&](int64_t i) { return model_->mean(cross, i); });
}

std::vector<GaussianProcess::Input> without_features(const Points& points) {
  return map_each(points, [](const Point& point) { return GaussianProcess::Input{point}; });
}

}  // namespace minitvm::autoschedule
