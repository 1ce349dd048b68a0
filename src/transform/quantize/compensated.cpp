#include "transform/quantize/compensated.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cfloat>

#include "support/base/checked.h"
#include "transform/quantize/channels.h"

namespace minitvm::quantize {
namespace {

using Eigen::ArrayXf;
using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::MatrixXf;

/// The Gram matrix is only a sample, so its diagonal is raised by these shares of the diagonal
/// itself and of its median. A mean would follow a few enormous inputs, and drown all the others.
constexpr double kOwnDamping = 0.02;
constexpr double kMedianDamping = 0.05;
/// This many outputs are rounded together, so that their weights stay in the cache.
constexpr Index kOutputsAtOnce = 256;

/// The order in which the inputs are rounded, and how each one's error is passed on.
struct Feedback {
  /// The inputs of a block are neighbours in this order. Strong ones come first, while there are
  /// many others to make up for them.
  Ints order;
  /// Where each block starts in that order, and where the last one ends.
  Ints starts;
  /// Element (i, j) is how much of the error of the i-th input goes to the j-th. It may be empty.
  MatrixXf shares;
  /// What the square of each input's remaining error costs.
  ArrayXf costs;
};

Feedback feedback_for(int64_t inputs, int64_t block, const std::optional<Tensor>& gram) {
  Eigen::VectorXd strength = Eigen::VectorXd::Ones(inputs);
  MatrixXd moments;
  if (gram)
    moments =
        Eigen::Map<const MatrixXf>(gram->values<float>().data(), inputs, inputs).cast<double>();
  const bool is_usable = gram && moments.allFinite() && moments.trace() > 0;
  if (is_usable) strength = moments.diagonal();

  std::vector<Ints> blocks;
  const auto weakness = [&](int64_t input) { return std::pair(-strength[input], input); };
  for (int64_t first = 0; first < inputs; first += block) {
    std::ranges::sort(blocks.emplace_back(sequence(first, std::min(first + block, inputs))), {},
                      weakness);
  }
  std::ranges::sort(blocks, {}, [&](const Ints& each) { return weakness(each[0]); });
  Feedback made{.starts = {0}, .costs = ArrayXf::Ones(inputs)};
  for (const Ints& each : blocks) {
    append(made.order, each);
    made.starts.push_back(std::ssize(made.order));
  }
  if (!is_usable) return made;

  std::ranges::nth_element(strength, strength.begin() + (inputs / 2));
  const double typical = std::max(strength[inputs / 2], 1e-6 * strength.mean());
  MatrixXd damped = moments(made.order, made.order) / typical;
  damped.diagonal() = (damped.diagonal() * (1 + kOwnDamping)).array() + kMedianDamping;
  // With damped = R * transpose(R) and R upper triangular, the loss is the sum of the squares of
  // errors * R. Each column of that involves only the inputs up to its own.
  const MatrixXd upper = MatrixXd(damped.reverse().llt().matrixL()).reverse();
  made.shares = (upper * upper.diagonal().cwiseInverse().asDiagonal()).cast<float>();
  made.costs = upper.diagonal().array().square().cast<float>();
  return made;
}

/// A scale and a zero point for each output.
struct Steps {
  ArrayXf scale;
  ArrayXf zero;
};

/// Adding this to a float rounds it to the nearest integer.
constexpr float kWhole = 0x1.8p23F;

auto integers_for(const auto& weights, const ArrayXf& inverse, const Steps& steps,
                  const Grid& grid) {
  const auto unrounded = (weights * inverse + steps.zero)
                             .max(static_cast<float>(grid.least()))
                             .min(static_cast<float>(grid.most()));
  return (unrounded + kWhole) - kWhole;
}

float storable(float scale) {
  const auto half = static_cast<float>(Eigen::half(scale));
  if (std::abs(half - scale) <= std::abs(scale) / 64 && half != 0) return half;
  constexpr float kLeastHalf = 0x1p-24F;
  return scale == 0 ? kLeastHalf : std::copysign(std::max(std::abs(scale), FLT_MIN), scale);
}

/// Gives the steps whose range is `share` of the block's. A symmetric grid has one more integer
/// below its zero than above, so the scale takes the sign that puts the largest weight there.
Steps steps_covering(const ArrayXf& low, const ArrayXf& high, float share, const Grid& grid) {
  const auto least = static_cast<float>(grid.least());
  const auto count = static_cast<float>(grid.most() - grid.least());
  if (grid.is_symmetric) {
    const float half = (count + 1) / 2;
    return {((high > -low).select(high, low) * (-share / half)).unaryExpr(&storable),
            ArrayXf::Constant(low.size(), least + half)};
  }
  const ArrayXf scale = (high * (share / count) - low * (share / count)).unaryExpr(&storable);
  return {scale, least + (-low * share / scale).round().min(count)};
}

Steps best_steps(const MatrixXf& block, const Eigen::Ref<const ArrayXf>& costs, const Grid& grid) {
  const ArrayXf low = block.rowwise().minCoeff().array().min(0);
  const ArrayXf high = block.rowwise().maxCoeff().array().max(0);
  Steps best = steps_covering(low, high, 1, grid);
  ArrayXf least_loss = ArrayXf::Constant(block.rows(), INFINITY);
  // The range is varied by about one step at either end.
  constexpr int kTries = 8;
  const float reach = 2.5F / static_cast<float>(grid.most() - grid.least() + 1);
  for (int attempt = -kTries; attempt <= kTries; ++attempt) {
    const Steps tried =
        steps_covering(low, high, 1 + (reach * static_cast<float>(attempt) / kTries), grid);
    const ArrayXf inverse = tried.scale.inverse();
    ArrayXf loss = ArrayXf::Zero(block.rows());
    for (Index j = 0; j < block.cols(); ++j) {
      const auto weights = block.col(j).array();
      loss += ((integers_for(weights, inverse, tried, grid) - tried.zero) * tried.scale - weights)
                  .square() *
              costs[j];
    }
    best = {(loss < least_loss).select(tried.scale, best.scale),
            (loss < least_loss).select(tried.zero, best.zero)};
    least_loss = least_loss.min(loss);
  }
  return best;
}

/// Reads a matrix of the layer's as [outputs, inputs], however it is stored.
template <class T>
auto by_output(T* data, const Shape& shape, const Layer& layer) {
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  using Matrix = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic>;
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>, 0, Strides>(
      data, shape[layer.output_axis], shape[layer.input_axis],
      {stride_along(shape, layer.input_axis), stride_along(shape, layer.output_axis)});
}

}  // namespace

RoundedWeights round_with_compensation(const Layer& layer, const Grid& grid, int64_t block,
                                       const std::optional<Tensor>& gram) {
  const Shape& shape = layer.weights.shape();
  Shape groups = shape;
  groups[layer.input_axis] = ceil_div(shape[layer.input_axis], block);
  RoundedWeights made{grid,
                      Tensor(grid.dtype, shape),
                      Tensor(DataType::Float32, groups),
                      Tensor(grid.dtype, groups),
                      layer.input_axis,
                      block};
  const auto weights = by_output(layer.weights.values<float>().data(), shape, layer);
  auto integers = by_output(static_cast<uint8_t*>(made.integers.data()), shape, layer);
  auto scales = by_output(made.scales.values<float>().data(), groups, layer);
  auto zero_points = by_output(static_cast<uint8_t*>(made.zero_points.data()), groups, layer);

  const auto [order, starts, shares, costs] = feedback_for(weights.cols(), block, gram);
  const bool feeds_back = shares.size() != 0;
  for (Index top = 0; top < weights.rows(); top += kOutputsAtOnce) {
    const Index rows = std::min(kOutputsAtOnce, weights.rows() - top);
    // A column holds its weights until it is rounded, and their errors afterwards.
    MatrixXf errors = weights.middleRows(top, rows)(Eigen::all, order);
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      const Index first = starts[i];
      const Index count = starts[i + 1] - first;
      MatrixXf wanted = errors.middleCols(first, count);
      if (feeds_back)
        wanted.noalias() += errors.leftCols(first) * shares.block(0, first, first, count);
      const Steps steps = best_steps(wanted, costs.segment(first, count), grid);
      const ArrayXf inverse = steps.scale.inverse();
      scales.col(order[first] / block).segment(top, rows) = steps.scale;
      zero_points.col(order[first] / block).segment(top, rows) =
          steps.zero.cast<int>().cast<uint8_t>();
      for (Index j = 0; j < count; ++j) {
        if (feeds_back)
          wanted.col(j).noalias() +=
              errors.middleCols(first, j) * shares.col(first + j).segment(first, j);
        const ArrayXf whole = integers_for(wanted.col(j).array(), inverse, steps, grid);
        integers.col(order[first + j]).segment(top, rows) = whole.cast<int>().cast<uint8_t>();
        errors.col(first + j).array() -= (whole - steps.zero) * steps.scale;
      }
    }
  }
  made.bias.resize(weights.rows());
  if (layer.bias) std::ranges::copy(layer.bias->values<float>(), made.bias.begin());
  return made;
}

}  // namespace minitvm::quantize
