#include "support/compare.h"

#include <cmath>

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

double largest_finite_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = element(tensor, i).to_double();
    if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
  }
  return largest;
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
  const double allowed = tolerance(expected.dtype()) * largest_finite_magnitude(expected);
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (agree(element(expected, i), element(actual, i), allowed)) continue;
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
