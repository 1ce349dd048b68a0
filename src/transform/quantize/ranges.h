#pragma once

// Calibration turns the values that a tensor takes into a scale and a zero point. A `Range` finds
// their extremes, a `Histogram` chooses how much of that range to keep, and a `Grid` spreads its
// integers over what is kept. Keeping less gives finer steps, but clips more values.

#include <minitvm/quantization.h>

#include <cmath>
#include <vector>

namespace minitvm::quantize {

using precision::QuantizationConfig;
using precision::QuantizationParams;

/// The integers that a tensor is rounded to.
struct Grid {
  DataType dtype = DataType::Int8;
  int64_t bits = 8;
  bool is_symmetric = false;

  static Grid of_activations(const QuantizationConfig& config) {
    return {config.unsigned_activations == true ? DataType::UInt8 : config.dtype, 8,
            config.symmetric_activations};
  }
  static Grid of_weights(const QuantizationConfig& config) {
    return {config.dtype, config.weight_bits, config.symmetric_weights};
  }
  int64_t least() const { return dtype == DataType::Int8 ? -(int64_t{1} << (bits - 1)) : 0; }
  int64_t most() const { return least() + (int64_t{1} << bits) - 1; }

  /// Chooses parameters that cover `low` to `high`. The scale is finite and at least `least_scale`,
  /// and 0 is represented exactly.
  QuantizationParams fit(double low, double high, double least_scale = 0) const;
  /// Rounds as ONNX's QuantizeLinear does. NaN gives the zero point.
  int64_t round(float x, float scale, int64_t zero_point) const;
};

/// The least and the greatest of the finite values that were added. At first it is empty.
struct Range {
  float low = INFINITY;
  float high = -INFINITY;

  void add(float x) {
    if (!std::isfinite(x)) return;
    low = std::min(low, x);
    high = std::max(high, x);
  }
  bool is_empty() const { return low > high; }
  float magnitude() const { return std::max({0.0F, -low, high}); }
};

/// Counts values in equal bins over a range that is already known. Zeros are left out, since they
/// are always represented exactly.
class Histogram {
 public:
  explicit Histogram(const Range& range);

  void add(float x) {
    const double position = (x - low_) * density_;
    if (x != 0 && position >= -1 && position <= kBins + 1)
      ++counts_[std::clamp<int64_t>(static_cast<int64_t>(position), 0, kBins - 1)];
  }
  /// Chooses a scale and a zero point by the config's method of calibration.
  QuantizationParams choose(const QuantizationConfig& config) const;

 private:
  static constexpr int64_t kBins = 8192;

  /// The bins from `first` up to `end`.
  struct Window {
    int64_t first = 0;
    int64_t end = kBins;
  };

  double edge(double bin) const { return low_ + (bin / density_); }
  Window cheapest(const std::function<double(const Window&)>& cost) const;
  double squared_error(const Window& window, const Grid& grid) const;
  /// Lets a method that goes by the shape of the distribution choose, without being misled by
  /// spikes.
  Window ignoring_spikes(const std::function<Window(const Histogram&)>& method) const;
  Window by_percentile(double percentile) const;
  Window by_entropy(const Grid& grid) const;
  bool cuts_only_outliers(const Window& window) const;
  double divergence(const Window& window) const;

  Range range_;
  double low_;
  /// How many bins there are to each unit of value.
  double density_;
  std::vector<double> counts_;
};

}  // namespace minitvm::quantize
