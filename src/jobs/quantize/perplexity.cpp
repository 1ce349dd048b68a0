#include "jobs/quantize/perplexity.h"

#include <Eigen/Core>
#include <cmath>

#include "support/base/conversion.h"

namespace minitvm::quantize {
namespace {

struct Distribution {
  Eigen::ArrayXf logs;
  Eigen::Index likeliest = 0;

  Distribution(const Tensor& logits, int64_t row) {
    const int64_t width = logits.shape().back();
    logs = Eigen::Map<const Eigen::ArrayXf>(&logits.values<float>()[row * width], width);
    logs -= logs.maxCoeff(&likeliest);
    // A token that is ruled out must not bring infinities into the sums.
    constexpr float kLeastLog = -1e4;
    logs = (logs - static_cast<float>(std::log(logs.exp().cast<double>().sum()))).max(kLeastLog);
  }
};

}  // namespace

void Predictions::add(const Tensor& exact, const Tensor& rounded, std::span<const int64_t> tokens) {
  const Tensor first = converted(exact, DataType::Float32);
  const Tensor second = converted(rounded, DataType::Float32);
  const int64_t rows = exact.size() / exact.shape().back();
  for (int64_t row = 0; row < rows; ++row) {
    const Distribution p(first, row);
    const Distribution q(second, row);
    ++positions_;
    divergence_ += (p.logs.exp() * (p.logs - q.logs)).cast<double>().sum();
    agreed_ += p.likeliest == q.likeliest ? 1 : 0;
    if (row + 1 == rows || rows != std::ssize(tokens)) continue;
    ++predicted_;
    exact_surprise_ -= p.logs[tokens[row + 1]];
    rounded_surprise_ -= q.logs[tokens[row + 1]];
  }
}

std::optional<double> Predictions::perplexity(double surprise) const {
  return predicted_ > 0 ? std::optional(std::exp(surprise / predicted_)) : std::nullopt;
}

}  // namespace minitvm::quantize
