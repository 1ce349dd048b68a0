#include "jobs/train/sample_axes.h"

#include <algorithm>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::training {
namespace {

std::optional<int64_t> fixed_first_extent(const TensorInfo& input) {
  const auto* extent = input.shape.empty() ? nullptr : std::get_if<int64_t>(input.shape.data());
  return extent != nullptr ? std::optional(*extent) : std::nullopt;
}

/// Gives the input that most surely has an axis of samples: one whose first axis has a name, or
/// else the first of the highest rank.
const TensorInfo& main_input(const std::vector<TensorInfo>& inputs) {
  return *std::ranges::max_element(inputs, {}, [](const TensorInfo& input) {
    return std::pair(!input.shape.empty() && !fixed_first_extent(input), input.shape.size());
  });
}

/// Gives the length of the array's first axis, or 0 if there is no such array or axis.
int64_t length_of(const io::LazyArrays& arrays, const std::string& name) {
  return arrays.contains(name) && !arrays.at(name).shape.empty() ? arrays.at(name).shape[0] : 0;
}

bool has_shape_of_input(const io::LazyArrays& arrays, const TensorInfo& input) {
  return length_of(arrays, input.name) == fixed_first_extent(input) &&
         arrays.contains(input.name) && arrays.at(input.name).shape.size() == input.shape.size();
}

}  // namespace

InputNames unbatched_inputs(const std::vector<TensorInfo>& inputs, const io::LazyArrays& arrays) {
  InputNames names;
  for (const TensorInfo& input : inputs) {
    const Shape shape = arrays.contains(input.name) ? arrays.at(input.name).shape : Shape();
    const bool is_one_each = shape.size() == input.shape.size() + 1 && shape.size() > 1 &&
                             shape[1] == fixed_first_extent(input);
    const int64_t samples = length_of(arrays, main_input(inputs).name);
    // An axis as long as the model's fixed batch is that batch, so such an array is just too short.
    const bool is_batch = fixed_first_extent(input) > 1 &&
                          fixed_first_extent(input) == fixed_first_extent(main_input(inputs));
    const bool is_shared =
        has_shape_of_input(arrays, input) && !is_batch && samples != 0 && shape[0] != samples;
    if (input.shape.empty() || is_one_each || is_shared) names.insert(input.name);
  }
  return names;
}

std::optional<int64_t> fixed_batch_of(const std::vector<TensorInfo>& inputs,
                                      const InputNames& unbatched) {
  std::optional<int64_t> batch;
  bool takes_one = !inputs.empty() && unbatched.size() == inputs.size();
  for (const TensorInfo& input : inputs) {
    if (!unbatched.contains(input.name)) {
      if (fixed_first_extent(input)) batch = fixed_first_extent(input);
      continue;
    }
    // Such an axis may be that of the batch, as the second axis of a recurrent state is.
    takes_one |= std::ranges::any_of(input.shape, [](const Extent& extent) {
      return std::holds_alternative<std::string>(extent) || extent == Extent(1);
    });
  }
  return batch || !takes_one ? batch : 1;
}

void join_samples(io::LazyArrays& arrays, const std::vector<TensorInfo>& inputs,
                  const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    std::vector<io::LazyArray> samples;
    while (auto next = arrays.extract(fmt::format("{}/{}", name, samples.size()))) {
      samples.push_back(std::move(next.mapped()));
    }
    if (samples.empty()) continue;
    if (arrays.contains(name)) fail("the data has both '{0}' and '{0}/0'", name);
    const auto stray = arrays.upper_bound(name + "/");
    if (stray != arrays.end() && stray->first.starts_with(name + "/") &&
        !contains(names, stray->first)) {
      fail("the data has '{}', but not '{}/{}'", stray->first, name, samples.size());
    }
    const auto input = std::ranges::find(inputs, name, &TensorInfo::name);
    // A sample may come as the model takes it, in a batch of one.
    const bool is_in_batches =
        input != inputs.end() && !input->shape.empty() &&
        fixed_first_extent(*input).value_or(1) == 1 &&
        std::ranges::all_of(samples, [&](const io::LazyArray& one) {
          return one.shape.size() == input->shape.size() && one.shape[0] == 1;
        });
    arrays[name] = io::LazyArray::of_samples(name, std::move(samples), is_in_batches ? 1 : 0);
  }
}

void repeat_shared_values(io::LazyArrays& arrays, const std::vector<TensorInfo>& inputs,
                          const InputNames& unbatched, const std::vector<std::string>& names) {
  InputNames shared;
  for (const TensorInfo& input : inputs) {
    if (unbatched.contains(input.name) && arrays.contains(input.name) &&
        arrays.at(input.name).shape.size() == input.shape.size()) {
      shared.insert(input.name);
    }
  }
  int64_t samples = 1;
  for (const std::string& name : names) {
    if (!shared.contains(name)) samples = std::max(samples, length_of(arrays, name));
  }
  for (const std::string& name : shared)
    arrays[name] = io::LazyArray::repeating(arrays[name].whole(), samples);
}

void expect_clear_sample_axes(const std::vector<TensorInfo>& inputs, const io::LazyArrays& arrays) {
  for (const TensorInfo& input : inputs) {
    const TensorInfo& main = main_input(inputs);
    const int64_t samples = length_of(arrays, main.name);
    if (samples > 1 && fixed_first_extent(input) == samples && has_shape_of_input(arrays, input) &&
        fixed_first_extent(main) != samples) {
      fail(
          "the array '{}' could be one value for all {} samples, or have a part for each; give it "
          "once for each sample, in the shape {}",
          input.name, samples, to_string(joined({samples}, arrays.at(input.name).shape)));
    }
  }
}

}  // namespace minitvm::training
