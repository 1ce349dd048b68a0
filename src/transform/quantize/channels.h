#pragma once

// These helpers go through weights and activations channel by channel.

#include <numeric>

#include "transform/quantize/network.h"
#include "transform/quantize/ranges.h"

namespace minitvm::quantize {

inline int64_t stride_along(const Shape& shape, int64_t axis) {
  return std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
}

/// Gives the coordinate along one axis of each element in turn, in row-major order, without
/// dividing.
class Cursor {
 public:
  Cursor(const Shape& shape, int64_t axis)
      : extent_(shape[axis]), stride_(stride_along(shape, axis)) {}

  int64_t next() {
    const int64_t now = coordinate_;
    if (++inside_ == stride_) {
      inside_ = 0;
      if (++coordinate_ == extent_) coordinate_ = 0;
    }
    return now;
  }

 private:
  int64_t extent_;
  int64_t stride_;
  int64_t coordinate_ = 0;
  int64_t inside_ = 0;
};

/// Calls `visit(position, weight, output channel, input channel)`.
void for_each_weight(const Layer& layer, const auto& visit) {
  const Tensor& tensor = layer.weights;
  Cursor outputs(tensor.shape(), layer.output_axis);
  Cursor inputs(tensor.shape(), layer.input_axis);
  int64_t position = 0;
  const int64_t outputs_in_group = layer.output_channels() / layer.groups;
  for (const float weight : tensor.values<float>()) {
    const int64_t output = outputs.next();
    const int64_t group = layer.groups == 1 ? 0 : output / outputs_in_group;
    visit(position++, weight, output, (group * tensor.shape()[layer.input_axis]) + inputs.next());
  }
}

/// The range, the sum and the sum of squares of each channel of an activation, over the samples.
struct Channels {
  std::vector<Range> ranges;
  std::vector<double> sums;
  std::vector<double> squares;
  int64_t count = 0;

  double variance(size_t c) const {
    const auto n = static_cast<double>(count);
    return (squares[c] / n) - (sums[c] / n * sums[c] / n);
  }

  /// Adds the rows of a matrix that has a column for each channel.
  void add(const Tensor& rows) {
    if (rows.size() == 0) return;
    ranges.resize(rows.shape()[1]);
    sums.resize(ranges.size());
    squares.resize(ranges.size());
    count += rows.shape()[0];
    Cursor channel(rows.shape(), 1);
    for (const float x : rows.values<float>()) {
      const int64_t c = channel.next();
      ranges[c].add(x);
      if (!std::isfinite(x)) continue;
      sums[c] += x;
      squares[c] += double{x} * x;
    }
  }
};

}  // namespace minitvm::quantize
