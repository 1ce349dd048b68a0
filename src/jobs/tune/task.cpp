#include "jobs/tune/task.h"

#include <cmath>

#include "backend/schedule/apply.h"
#include "backend/schedule/defaults.h"
#include "compile/pipeline/compilation.h"
#include "support/base/error.h"
#include "support/base/machine.h"
#include "support/base/suggestion.h"

namespace minitvm::tuning {
namespace {

constexpr int64_t kUsualSize = 64;
constexpr size_t kGeneratedSets = 2;

/// Adds the sizes that are not known yet.
Substitution completed(Substitution sizes, const kernel::Kernel& kernel,
                       const std::map<std::string, int64_t>& dims) {
  for (const Symbol& size : all_sizes(kernel)) {
    const auto [low, high] = size.range();
    const auto given = dims.find(size.name());
    sizes.emplace(size, given != dims.end() ? given->second : std::clamp(kUsualSize, low, high));
    const int64_t value = sizes.at(size).constant_term();
    if (value < low || value > high) fail("the size '{}' cannot be {}", size.name(), value);
  }
  return sizes;
}

Substitution sizes_for(const NamedTensors& inputs, const kernel::Kernel& kernel,
                       const std::map<std::string, int64_t>& dims) {
  kernel::Buffers passed = kernel.params;
  std::erase_if(passed, std::not_fn(is_passed));
  const auto names = map_each(passed, [](const kernel::Buffer& param) { return param->name; });
  for (const auto& [name, tensor] : inputs) {
    if (!contains(names, name))
      fail("the kernel has no input '{}'; it has {}{}", name, join(names), suggestion(name, names));
  }
  Substitution sizes;
  for (const kernel::Buffer& param : passed) {
    if (!inputs.contains(param->name)) fail("input '{}' is missing", param->name);
    const Shape& shape = inputs.at(param->name).shape();
    for (size_t i = 0; i < std::min(shape.size(), param->shape.size()); ++i) {
      if (const auto size = param->shape[i].as_symbol()) sizes.emplace(*size, shape[i]);
    }
  }
  sizes = completed(sizes, kernel, dims);
  for (const kernel::Buffer& param : passed) {
    const Tensor& given = inputs.at(param->name);
    if (given.dtype() != param->dtype || given.shape() != shape_at(param->shape, sizes)) {
      fail("input '{}' is {}{}, and the kernel takes {}{}", param->name, name_of(given.dtype()),
           minitvm::to_string(given.shape()), name_of(param->dtype), to_string(param->shape));
    }
  }
  return sizes;
}

}  // namespace

Task::Task(Kernel kernel, MeasureOptions options)
    : kernel_(std::move(kernel)), options_(std::move(options)) {
  options_.threads = threads_used(options_.threads);
  if (options_.repeats < 1) fail("repeats must be 1 or more, not {}", options_.repeats);
  if (!(options_.patience >= 1)) fail("patience must be 1 or more, not {}", options_.patience);
  for (const NamedTensors& inputs : options_.inputs) {
    sizes_.push_back(sizes_for(inputs, stages(), options_.dims));
  }
  if (sizes_.empty()) sizes_.assign(kGeneratedSets, completed({}, stages(), options_.dims));
}

ScheduleConfig Task::default_schedule() const {
  return schedule::default_schedule(stages(), machine_of(options_.target), options_.winograd);
}

SearchSpace Task::derive_space() const {
  return schedule::derive_space(stages(), machine_of(options_.target), options_.winograd);
}

schedule::CostContext Task::cost_context() const {
  return {machine_of(options_.target), options_.threads, sizes_.front(), options_.cold_constants};
}

double Task::estimate(const ScheduleConfig& config) const {
  const auto applied = schedule::apply(stages(), config, machine_of(options_.target));
  const auto* nests = std::get_if<std::vector<kernel::Nest>>(&applied);
  return nests != nullptr ? schedule::estimate_cost(*nests, cost_context()).seconds : INFINITY;
}

Symbols all_sizes(const kernel::Kernel& kernel) {
  Symbols sizes = kernel.sizes;
  for (const kernel::Buffer& param : kernel.params) {
    for (const Dim& extent : param->shape) {
      for (const Symbol& size : symbols_of(extent)) {
        if (!contains(sizes, size)) sizes.push_back(size);
      }
    }
  }
  return sizes;
}

Shape shape_at(const Dims& shape, const Substitution& sizes) {
  return map_each(substitute(shape, sizes),
                  [](const Dim& extent) { return std::max<int64_t>(extent.constant_term(), 0); });
}

}  // namespace minitvm::tuning
