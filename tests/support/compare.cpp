#include "support/compare.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "support/base/containers.h"
#include "support/base/scalar.h"

namespace minitvm {
namespace {

/// For narrow floats four units in the last place; wide ones leave room for long sums.
double tolerance(DataType dtype) {
  switch (dtype) {
    case DataType::Float16: return 4.0 / 1024;
    case DataType::BFloat16: return 4.0 / 128;
    case DataType::Float32: return 2e-5;
    default: return 1e-12;
  }
}

/// An element that is not finite counts as zero.
std::vector<double> magnitudes_of(const Tensor& tensor) {
  return map_each(sequence(0, tensor.size()), [&](int64_t i) {
    const double value = element(tensor, i).to_double();
    return std::isfinite(value) ? std::fabs(value) : 0.0;
  });
}

/// The lower median of the magnitudes that are not zero, if there are `least` of them.
std::optional<double> median(std::span<const double> all, size_t least) {
  std::vector<double> magnitudes(all.begin(), all.end());
  std::erase(magnitudes, 0.0);
  if (magnitudes.size() < least) return std::nullopt;
  const auto middle = magnitudes.begin() + ((std::ssize(magnitudes) - 1) / 2);
  std::ranges::nth_element(magnitudes, middle);
  return *middle;
}

std::vector<double> allowed_errors(const Tensor& expected) {
  constexpr size_t kShortestRow = 16;
  const std::vector<double> magnitudes = magnitudes_of(expected);
  if (magnitudes.empty()) return {};
  const double largest = std::ranges::max(magnitudes);
  const double overall = median(magnitudes, 1).value_or(0);
  const size_t length = expected.shape().empty() ? 1 : expected.shape().back();
  std::vector<double> allowed;
  for (size_t start = 0; start < magnitudes.size(); start += length) {
    const auto row = std::span(magnitudes).subspan(start, length);
    const double typical = median(row, kShortestRow).value_or(overall);
    for (const double own : row) {
      allowed.push_back(tolerance(expected.dtype()) * std::min(own + (2 * typical), largest));
    }
  }
  return allowed;
}

bool agree(Scalar expected, Scalar actual, double allowed) {
  if (!is_float(expected.dtype())) return expected == actual;
  const double a = expected.to_double();
  const double b = actual.to_double();
  return a == b || (std::isnan(a) && std::isnan(b)) || std::fabs(a - b) <= allowed;
}

}  // namespace

testing::AssertionResult close(const Tensor& expected, const Tensor& actual) {
  if (expected.dtype() != actual.dtype() || expected.shape() != actual.shape()) {
    return testing::AssertionFailure() << "expected " << expected << ", got " << actual;
  }
  if (expected == actual) return testing::AssertionSuccess();
  const std::vector<double> allowed = allowed_errors(expected);
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (agree(element(expected, i), element(actual, i), allowed[i])) continue;
    return testing::AssertionFailure() << "element " << i << " is " << to_string(element(actual, i))
                                       << ", not " << to_string(element(expected, i))
                                       << "\nexpected " << expected << "\n     got " << actual;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult close(const std::vector<Tensor>& expected,
                               const std::vector<Tensor>& actual) {
  if (expected.size() != actual.size()) {
    return testing::AssertionFailure()
           << "expected " << expected.size() << " tensors, got " << actual.size();
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    const testing::AssertionResult result = close(expected[i], actual[i]);
    if (!result) return testing::AssertionFailure() << "tensor " << i << ": " << result.message();
  }
  return testing::AssertionSuccess();
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  constexpr int64_t kShown = 24;
  out << name_of(tensor.dtype()) << to_string(tensor.shape()) << " [";
  for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) {
    out << (i == 0 ? "" : ", ") << to_string(element(tensor, i));
  }
  return out << (tensor.size() > kShown ? ", ...]" : "]");
}

}  // namespace minitvm
