#include "jobs/train/data.h"

#include "jobs/train/sample_axes.h"
#include "jobs/train/sequences.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/io/npz.h"

namespace minitvm::training {
namespace {

bool is_folder(const Data& data) {
  const auto* path = std::get_if<std::filesystem::path>(&data);
  std::error_code ignored;
  return path != nullptr && is_directory(*path, ignored);
}

/// Opens at least the named arrays of data that is no folder.
io::LazyArrays open_arrays(const Data& data, const std::vector<std::string>& names,
                           const FitOptions& options) {
  if (!options.image_mean.empty() || !options.image_std.empty()) {
    fail("image_mean and image_std apply only to a folder of images");
  }
  if (const auto* path = std::get_if<std::filesystem::path>(&data)) {
    return io::open_npz(*path, [&](const std::string& name) {
      return std::ranges::any_of(names, [&](const std::string& whole) {
        return name == whole || name.starts_with(whole + "/");
      });
    });
  }
  io::LazyArrays arrays;
  for (const auto& [name, tensor] : std::get<NamedTensors>(data))
    arrays[name] = io::LazyArray::of(tensor);
  return arrays;
}

io::DataSet with_sample_axes(io::LazyArrays arrays, const std::vector<TensorInfo>& inputs,
                             const std::vector<std::string>& names) {
  expect_clear_sample_axes(inputs, arrays);
  repeat_shared_values(arrays, inputs, unbatched_inputs(inputs, arrays), names);
  return {arrays, names};
}

}  // namespace

io::DataSet open_data(const Data& data, const std::vector<TensorInfo>& inputs,
                      std::vector<std::string> names, SpareLabels labels, const FitOptions& options,
                      const std::vector<std::string>& classes) {
  const bool takes_labels = labels != SpareLabels::Ignored;
  if (is_folder(data)) {
    const auto& path = std::get<std::filesystem::path>(data);
    const bool needs_labels = names.size() == 2 && names[1] == io::kLabels;
    if (inputs.size() != 1 || !(needs_labels || takes_labels))
      fail("a folder gives images and labels, and this needs '{}'", join(names, "', '"));
    io::DataSet images(path, inputs[0].name,
                       io::image_format(inputs[0], options.image_mean, options.image_std), classes);
    if (needs_labels && !images.arrays().contains(io::kLabels))
      io::cannot_read(path, "it has no subfolder of images; each class needs one");
    return images;
  }
  io::LazyArrays arrays = open_arrays(
      data, labels == SpareLabels::Taken ? joined(names, {io::kLabels}) : names, options);
  return naming_file(data, [&] {
    join_samples(arrays, inputs, takes_labels ? joined(names, {io::kLabels}) : names);
    if (takes_labels && arrays.contains(io::kLabels) && !contains(names, io::kLabels))
      names.emplace_back(io::kLabels);
    return with_sample_axes(std::move(arrays), inputs, names);
  });
}

io::DataSet open_data(const Data& data, Recipe& recipe, const FitOptions& options,
                      const std::vector<std::string>& classes) {
  if (is_folder(data))
    return open_data(data, recipe.inputs, recipe.arrays, SpareLabels::Ignored, options, classes);
  io::LazyArrays arrays = open_arrays(data, recipe.readable_arrays(), options);
  return naming_file(data, [&] {
    join_samples(arrays, recipe.inputs, recipe.readable_arrays());
    complete_data(arrays, recipe);
    return with_sample_axes(std::move(arrays), recipe.inputs, recipe.arrays);
  });
}

int64_t batch_size_for(const Recipe& recipe, const io::DataSet& data, const FitOptions& options) {
  constexpr int64_t kUsual = 64;
  const int64_t fixed = recipe.fixed_batch.value_or(1);
  // Samples that are run one at a time are no faster in a larger batch.
  const bool is_one_by_one = data.is_ragged() && !may_pad(recipe, data.arrays());
  return options.batch_size.value_or(fixed > 1 || is_one_by_one ? fixed : kUsual);
}

}  // namespace minitvm::training
