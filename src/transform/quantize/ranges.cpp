#include "transform/quantize/ranges.h"

#include <algorithm>
#include <cfloat>
#include <numeric>
#include "support/base/containers.h"

namespace minitvm::quantize {
namespace {

constexpr int64_t kLevels = 256;

}  // namespace

QuantizationParams Grid::fit(double low, double high, double least_scale) const {
  if (low > high) low = high = 0;
  const double below = std::max(-low, 0.0);
  const double above = std::max(high, 0.0);
  const auto steps = static_cast<double>(most() - least());
  const double exact =
      is_symmetric ? std::max(below, above) / std::floor(steps / 2) : (below + above) / steps;
  const auto rounded = static_cast<float>(std::min<double>(std::max(exact, least_scale), FLT_MAX));
  const double scale = rounded == 0 ? 1 : std::max(rounded, FLT_MIN);
  const double offset =
      is_symmetric ? std::ceil(steps / 2) : std::min(std::nearbyint(below / scale), steps);
  return {scale, least() + static_cast<int64_t>(offset), low, high, dtype};
}

int64_t Grid::round(float x, float scale, int64_t zero_point) const {
  const float steps = std::isnan(x) ? 0 : std::clamp(x / scale, -1e6F, 1e6F);
  // A float this large has no fraction, so adding it rounds to the nearest integer, with ties to
  // even.
  constexpr float kWhole = 0x1.8p23F;
  return std::clamp(static_cast<int64_t>((steps + kWhole) - kWhole) + zero_point, least(), most());
}

Histogram::Histogram(const Range& range)
    : range_(range), low_(std::min(range.low, 0.0F)), counts_(kBins) {
  const double width = std::max(range.high, 0.0F) - low_;
  density_ = width > 0 ? kBins / width : 1;
}

QuantizationParams Histogram::choose(const QuantizationConfig& config) const {
  const Grid grid = Grid::of_activations(config);
  Window window;
  if (std::ranges::any_of(counts_, [](double count) { return count > 0; })) {
    switch (config.calibration) {
      case precision::Calibration::MinMax: break;
      case precision::Calibration::Percentile:
        window =
            ignoring_spikes([&](const Histogram& h) { return h.by_percentile(config.percentile); });
        break;
      case precision::Calibration::Entropy:
        window = ignoring_spikes([&](const Histogram& h) { return h.by_entropy(grid); });
        break;
      case precision::Calibration::LeastError:
        window = cheapest([&](const Window& w) { return squared_error(w, grid); });
        break;
    }
  }
  const auto within = [&](int64_t bin) {
    return std::min<double>(std::max<double>(edge(static_cast<double>(bin)), range_.low),
                            range_.high);
  };
  if (range_.low > range_.high) return grid.fit(0, 0);
  return grid.fit(within(window.first), within(window.end));
}

/// A spike is one value that comes over and over, as a layer's bias does wherever its input is
/// silent. Spikes can outnumber the values that carry the signal, so they are not counted, but the
/// window always holds them. Data that is all spikes, such as pixels, is taken as it is.
Histogram::Window Histogram::ignoring_spikes(
    const std::function<Window(const Histogram&)>& method) const {
  constexpr double kHeight = 8;
  constexpr int64_t kAround = 8;
  Histogram smooth = *this;
  Window spikes{kBins, 0};
  double others = 0;
  for (int64_t bin = 0; bin < kBins; ++bin) {
    std::vector<double> near =
        part(counts_, std::max<int64_t>(bin - kAround, 0), bin + kAround + 1);
    const auto median = near.begin() + (std::ssize(near) / 2);
    std::ranges::nth_element(near, median);
    if (counts_[bin] > kHeight * (*median + 2)) {
      smooth.counts_[bin] = *median;
      spikes = {std::min(spikes.first, bin), bin + 1};
    } else {
      others += counts_[bin];
    }
  }
  if (others < kLevels) return method(*this);
  const Window window = method(smooth);
  return {std::min(window.first, spikes.first), std::max(window.end, spikes.end)};
}

/// Chooses the window of least divergence. The divergence counts values and ignores their sizes, so
/// it would clip a few large values to resolve many small ones. It may therefore choose only among
/// windows that at most double the squared error, or that clip only outliers.
Histogram::Window Histogram::by_entropy(const Grid& grid) const {
  const double bearable = 2 * squared_error({}, grid);
  return cheapest([&](const Window& window) {
    const bool is_safe = cuts_only_outliers(window) || squared_error(window, grid) <= bearable;
    return is_safe ? divergence(window) : INFINITY;
  });
}

/// Whether the values outside the window are rare. They are compared only with those values inside
/// that are not near zero, since a crowd of tiny values would make anything look rare.
bool Histogram::cuts_only_outliers(const Window& window) const {
  constexpr double kRare = 1e-4;
  constexpr double kQuiet = 1.0 / 16;
  const double reach =
      std::max(-edge(static_cast<double>(window.first)), edge(static_cast<double>(window.end)));
  double cut = 0;
  double loud = 0;
  for (int64_t bin = 0; bin < kBins; ++bin) {
    if (bin < window.first || bin >= window.end) {
      cut += counts_[bin];
    } else if (std::abs(edge(static_cast<double>(bin) + 0.5)) > kQuiet * reach) {
      loud += counts_[bin];
    }
  }
  return cut <= kRare * loud;
}

/// Clips the values beyond the percentile. If there are values of both signs, each tail gives up
/// half of that share.
Histogram::Window Histogram::by_percentile(double percentile) const {
  const double sides = range_.low < 0 && range_.high > 0 ? 2 : 1;
  const double tail =
      std::accumulate(counts_.begin(), counts_.end(), 0.0) * (100 - percentile) / 100 / sides;
  Window window;
  for (double cut = 0; range_.low < 0 && window.first + 1 < window.end; ++window.first) {
    cut += counts_[window.first];
    if (cut > tail) break;
  }
  for (double cut = 0; range_.high > 0 && window.first + 1 < window.end; --window.end) {
    cut += counts_[window.end - 1];
    if (cut > tail) break;
  }
  return window;
}

/// Searches for the window of least cost. It shrinks both ends together, and then each end alone.
Histogram::Window Histogram::cheapest(const std::function<double(const Window&)>& cost) const {
  constexpr int kTries = 80;
  constexpr double kShrink = 0.95;
  const double zero = -low_ * density_;
  Window best;
  double least = cost(best);
  for (const auto& [lower, upper] :
       {std::pair(true, true), std::pair(true, false), std::pair(false, true)}) {
    Window window = best;
    for (int i = 0; i < kTries; ++i) {
      const double reach = std::max(zero, kBins - zero) * std::pow(kShrink, i);
      if (lower) window.first = std::max<int64_t>(std::llround(zero - reach), 0);
      if (upper) window.end = std::min<int64_t>(std::llround(zero + reach), kBins);
      if (window.end - window.first < kLevels) break;
      if (const double now = cost(window); now < least)
        std::tie(least, best) = std::pair(now, window);
    }
  }
  return best;
}

double Histogram::squared_error(const Window& window, const Grid& grid) const {
  const QuantizationParams params =
      grid.fit(edge(static_cast<double>(window.first)), edge(static_cast<double>(window.end)));
  const double low = static_cast<double>(grid.least() - params.zero_point) * params.scale;
  const double high = static_cast<double>(grid.most() - params.zero_point) * params.scale;
  double total = 0;
  for (int64_t bin = 0; bin < kBins; ++bin) {
    const double x = edge(static_cast<double>(bin) + 0.5);
    const double clipped = x - std::clamp(x, low, high);
    total += counts_[bin] * ((clipped * clipped) + (params.scale * params.scale / 12));
  }
  return total;
}

/// The Kullback-Leibler divergence between the values clipped to the window, and the same values
/// merged into 256 levels.
double Histogram::divergence(const Window& window) const {
  constexpr double kTrace = 1e-3;  // stands in for a count of 0
  std::vector<double> clipped(counts_.begin() + window.first, counts_.begin() + window.end);
  const double inside = std::accumulate(clipped.begin(), clipped.end(), 0.0);
  if (inside == 0) return INFINITY;
  clipped.front() += std::accumulate(counts_.begin(), counts_.begin() + window.first, 0.0);
  clipped.back() += std::accumulate(counts_.begin() + window.end, counts_.end(), 0.0);
  const double all = std::accumulate(clipped.begin(), clipped.end(), 0.0);
  double total = 0;
  for (int64_t level = 0; level < kLevels; ++level) {
    const int64_t first = level * std::ssize(clipped) / kLevels;
    const int64_t end = (level + 1) * std::ssize(clipped) / kLevels;
    const auto bins = counts_.begin() + window.first;
    const auto filled = std::count_if(clipped.begin() + first, clipped.begin() + end,
                                      [](double count) { return count > 0; });
    const double mass = std::max(std::accumulate(bins + first, bins + end, 0.0), kTrace);
    for (int64_t bin = first; bin < end; ++bin) {
      const double share = clipped[bin] / all;
      if (share > 0) total += share * std::log(share * inside * static_cast<double>(filled) / mass);
    }
  }
  return total;
}

}  // namespace minitvm::quantize
