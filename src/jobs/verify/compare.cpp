#include "jobs/verify/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/base/containers.h"
#include "support/base/scalar.h"
#include "support/base/tensor.h"

namespace minitvm::jobs {
namespace {

/// Returns the median magnitude of the elements that are finite and not zero. The largest would not
/// do, since it may be an attention mask's -1e9.
double typical_magnitude(const Tensor& tensor) {
  std::vector<double> magnitudes;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double magnitude = std::abs(element(tensor, i).to_double());
    if (std::isnormal(magnitude)) magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return 0;
  const auto middle = magnitudes.begin() + ((std::ssize(magnitudes) - 1) / 2);
  std::ranges::nth_element(magnitudes, middle);
  return *middle;
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  if (!std::isfinite(a) || !std::isfinite(b)) return std::numeric_limits<double>::infinity();
  return std::abs(a - b);
}

bool agree(Scalar actual, Scalar expected, Tolerance tolerance) {
  if (!is_float(expected.dtype())) return actual == expected;
  const double value = expected.to_double();
  const double error = distance(actual.to_double(), value);
  if (error == 0 || std::isinf(error)) return error == 0;
  return error <= tolerance.absolute + (tolerance.relative * std::abs(value));
}

Ints coordinates_of(int64_t position, const Shape& shape) {
  Ints coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    coordinates[axis] = position % shape[axis];
  }
  return coordinates;
}

}  // namespace

Tolerance test_data_tolerance(DataType dtype) {
  // Neighbouring bfloat16 values are further apart than 1e-3, so it is allowed two steps.
  return {.relative = dtype == DataType::BFloat16 ? 0x1p-6 : 1e-3, .absolute = 1e-5};
}

Tolerance reference_tolerance(const Tensor& expected) {
  Tolerance tolerance = test_data_tolerance(expected.dtype());
  const double fraction = is_narrow_float(expected.dtype()) ? 2 * tolerance.relative : 1e-4;
  tolerance.absolute = std::max(tolerance.absolute, fraction * typical_magnitude(expected));
  return tolerance;
}

Tolerance mixed_tolerance(const Tensor& expected, DataType narrow) {
  // This allows for 32 roundings, since those of a deep model add up, and a softmax magnifies them
  // by the size of its logits.
  const double fraction = narrow == DataType::BFloat16 ? 0x1p-3 : 0x1p-6;
  return {.relative = fraction, .absolute = std::max(1e-5, fraction * typical_magnitude(expected))};
}

Comparison compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return {std::numeric_limits<double>::infinity(),
            fmt::format("it is {}, expected {}", type_text(actual), type_text(expected))};
  }
  Comparison result;
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const Scalar a = element(actual, i);
    const Scalar e = element(expected, i);
    result.largest_error = std::max(result.largest_error, distance(a.to_double(), e.to_double()));
    if (!agree(a, e, tolerance) && wrong++ == 0) first = i;
  }
  if (wrong > 0) {
    result.mismatch =
        fmt::format("{} of {} elements differ; the first, at {}, is {}, expected {}", wrong,
                    expected.size(), to_string(coordinates_of(first, expected.shape())),
                    to_string(element(actual, first)), to_string(element(expected, first)));
  }
  return result;
}

}  // namespace minitvm::jobs
