#include "support/base/output_error.h"

#include <algorithm>
#include <cmath>

#include "support/base/conversion.h"
#include "support/base/scalar.h"

namespace minitvm {

void OutputError::add(const std::vector<Tensor>& actual, const std::vector<Tensor>& exact) {
  outputs_.resize(exact.size());
  for (size_t i = 0; i < exact.size(); ++i) {
    Sums& sums = outputs_[i].emplace_back();
    if (actual.at(i).shape() != exact[i].shape()) {
      sums.noise = kInfinity;
      continue;
    }
    const auto add_all = [&](const auto& rounded, const auto& right) {
      for (size_t k = 0; k < right.size(); ++k) {
        if (!std::isfinite(right[k])) continue;
        const double difference = double{rounded[k]} - right[k];
        sums.noise += difference * difference;
        sums.signal += double{right[k]} * right[k];
      }
    };
    if (exact[i].dtype() == DataType::Float32) {
      add_all(actual[i].values<float>(), exact[i].values<float>());
    } else {
      add_all(converted(actual[i], DataType::Float64).values<double>(),
              converted(exact[i], DataType::Float64).values<double>());
    }
  }
}

double OutputError::with_margin(double standard_errors) const {
  double worst = 0;
  for (const std::vector<Sums>& runs : outputs_) {
    Sums all;
    for (const auto& [noise, signal] : runs) all = {all.noise + noise, all.signal + signal};
    if (all.noise == 0) continue;
    const double ratio = all.noise / all.signal;
    // This is the usual estimate of the standard error of a ratio of two sums.
    double scatter = 0;
    for (const auto& [noise, signal] : runs) scatter += std::pow(noise - (ratio * signal), 2);
    const auto count = static_cast<double>(runs.size());
    const double deviation = std::sqrt(scatter * count / std::max(count - 1, 1.0)) / all.signal;
    const double error = std::sqrt(ratio + (standard_errors * deviation));
    worst = std::max(worst, std::isnan(error) ? kInfinity : error);
  }
  return worst;
}

}  // namespace minitvm
