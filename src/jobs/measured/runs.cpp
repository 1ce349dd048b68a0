#include "jobs/measured/runs.h"

#include <algorithm>
#include <cstring>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::precision {
namespace {

/// The length of the input's first axis, if the model or the options fix it.
std::optional<int64_t> fixed_length(const TensorInfo& input, const CompileOptions& options) {
  if (const auto given = options.shapes.find(input.name);
      given != options.shapes.end() && !given->second.empty()) {
    return given->second[0];
  }
  const auto* name = std::get_if<std::string>(input.shape.data());
  if (name == nullptr) return std::get<int64_t>(input.shape[0]);
  return options.dims.contains(*name) ? std::optional(options.dims.at(*name)) : std::nullopt;
}

/// The shape of one sample, if the array holds several.
std::optional<Shape> sample_shape(const Tensor& array, const TensorInfo& input,
                                  const CompileOptions& options) {
  Shape shape = array.shape();
  if (array.size() == 0) return std::nullopt;
  if (shape.size() == input.shape.size() + 1) return part(shape, 1);
  if (shape.empty() || shape.size() != input.shape.size()) return std::nullopt;
  const int64_t length = fixed_length(input, options).value_or(1);
  if (length == 0 || shape[0] == length || shape[0] % length != 0) return std::nullopt;
  shape[0] = length;
  return shape;
}

}  // namespace

Runs runs_in(const NamedTensors& arrays, const std::vector<TensorInfo>& inputs,
             const CompileOptions& options) {
  Runs runs;
  std::string counted;
  for (const TensorInfo& input : inputs) {
    const auto given = arrays.find(input.name);
    const auto shape =
        given != arrays.end() ? sample_shape(given->second, input, options) : std::nullopt;
    if (!shape) continue;
    const Tensor& array = given->second;
    const int64_t count = array.size() / Tensor(array.dtype(), *shape).size();
    if (runs.empty()) {
      runs.assign(count, arrays);
      counted = input.name;
    }
    if (count != std::ssize(runs)) {
      // First axes that are open and differ are no batch, so the arrays are one run.
      if (array.shape().size() == input.shape.size() && !fixed_length(input, options))
        return {arrays};
      fail("'{}' holds {} samples, but '{}' holds {}", counted, runs.size(), input.name, count);
    }
    const auto* next = static_cast<const std::byte*>(array.data());
    for (NamedTensors& run : runs) {
      Tensor& sample = run[input.name] = Tensor(array.dtype(), *shape);
      std::memcpy(sample.data(), next, sample.bytes());
      next += sample.bytes();
    }
  }
  return runs.empty() ? Runs{arrays} : runs;
}

}  // namespace minitvm::precision
