#include "jobs/tune/samples.h"

#include <fmt/core.h>

#include <cmath>

#include "support/base/scalar.h"

namespace minitvm::tuning {
namespace {

/// Generates random data. Floats of both signs reveal an element that a sum leaves out, while
/// positive ones survive roots and logarithms. Integers wider than a byte are mostly indices, so
/// they stay small.
Tensor generated(DataType dtype, const Shape& shape, uint64_t seed, bool is_positive) {
  SearchRandom random(seed);
  const auto real = [&] {
    return is_positive ? random.uniform() + 0.25 : 2 * random.uniform() - 1;
  };
  Tensor tensor(dtype, shape);
  if (dtype == DataType::Float32) {
    for (float& value : tensor.values<float>()) value = static_cast<float>(real());
    return tensor;
  }
  const int64_t small = is_positive ? 4 : 64;
  const int64_t count = dtype == DataType::Bool ? 2 : size_of(dtype) == 1 ? 256 : small;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    set_element(tensor, i,
                is_float(dtype) ? Scalar::from_double(dtype, real())
                                : Scalar::from_int(dtype, random.below(count)));
  }
  return tensor;
}

double tolerance_of(DataType dtype) {
  if (dtype == DataType::BFloat16) return 2e-2;
  if (dtype == DataType::Float16) return 3e-3;
  return dtype == DataType::Float32 ? 1e-4 : 1e-11;
}

/// The position of the first element that is out of tolerance, or `size`. The tolerance is also
/// relative to the typical element, since a sum whose terms cancel keeps their rounding errors.
template <class Actual, class Expected>
int64_t first_error(int64_t size, const Actual& actual, const Expected& expected,
                    double tolerance) {
  double squares = 0;
  for (int64_t i = 0; i < size; ++i) {
    const double value = expected(i);
    constexpr double kMask = 1e30;  // larger values are masks, and are not typical
    if (std::abs(value) < kMask) squares += value * value;
  }
  const double typical = std::sqrt(squares / static_cast<double>(size));
  for (int64_t i = 0; i < size; ++i) {
    const double got = actual(i);
    const double wanted = expected(i);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    const double allowed = tolerance * (std::abs(wanted) + typical);
    if (!std::isfinite(got - wanted) || std::abs(got - wanted) > allowed) return i;
  }
  return size;
}

int64_t first_error(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (expected.dtype() == DataType::Float32) {
    const auto reader = [](const Tensor& tensor) {
      return [values = tensor.values<float>()](int64_t i) { return values[i]; };
    };
    return first_error(expected.size(), reader(actual), reader(expected), tolerance);
  }
  if (is_float(expected.dtype())) {
    const auto reader = [](const Tensor& tensor) {
      return [&](int64_t i) { return element(tensor, i).to_double(); };
    };
    return first_error(expected.size(), reader(actual), reader(expected), tolerance);
  }
  int64_t i = 0;
  while (i < expected.size() && element(actual, i) == element(expected, i)) ++i;
  return i;
}

}  // namespace

std::vector<Sample> make_samples(const Task& task) {
  const std::vector<NamedTensors>& given = task.options().inputs;
  std::vector<Sample> samples;
  uint64_t seed = 0;
  for (const Substitution& sizes : task.sizes()) {
    const size_t set = samples.size();
    const auto tensor_for = [&](const kernel::Buffer& param) {
      if (param->role == kernel::Role::Constant)
        return state_of(task.kernel()).constants.at(param->name);
      const Shape shape = shape_at(param->shape, sizes);
      if (!is_passed(param)) return Tensor(param->dtype, shape);
      return given.empty() ? generated(param->dtype, shape, ++seed, set % 2 == 1)
                           : given[set].at(param->name);
    };
    samples.push_back({*as_constants(substitute(to_dims(all_sizes(task.stages())), sizes)),
                       map_each(task.stages().params, tensor_for)});
  }
  return samples;
}

DataType coarser(DataType a, DataType b) { return tolerance_of(a) < tolerance_of(b) ? b : a; }

DataType coarsest_float(const kernel::Kernel& kernel) {
  DataType coarsest = DataType::Float64;
  for (const kernel::Stage& stage : kernel.stages) {
    const DataType dtype = stage.target.buffer->dtype;
    if (is_float(dtype)) coarsest = coarser(coarsest, dtype);
    // A narrow value that is only loaded is exact.
    for_each_node(stage.value, [&](const kernel::ExprNode& node) {
      if (!is_float(node.dtype) || node.as<kernel::Convert>() == nullptr) return;
      coarsest = coarser(coarsest, node.dtype);
    });
  }
  return coarsest;
}

std::string mismatch(const Tensor& actual, const Tensor& expected, DataType coarsest) {
  if (actual == expected) return "";
  if (actual.shape() != expected.shape()) {
    return fmt::format("its shape is {}, not {}", minitvm::to_string(actual.shape()),
                       minitvm::to_string(expected.shape()));
  }
  const double tolerance = std::max(tolerance_of(coarsest), tolerance_of(expected.dtype()));
  const int64_t i = first_error(actual, expected, tolerance);
  if (i == expected.size()) return "";
  return fmt::format("element {} is {}, not {}", i, to_string(element(actual, i)),
                     to_string(element(expected, i)));
}

}  // namespace minitvm::tuning
