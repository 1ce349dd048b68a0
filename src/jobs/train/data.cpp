#include "jobs/train/data.h"

#include "jobs/train/sample_axes.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/io/npz.h"

namespace minitvm::training {

io::DataSet open_data(const Data& data, const std::vector<TensorInfo>& inputs,
                      std::vector<std::string> names, SpareLabels labels, const FitOptions& options,
                      const std::vector<std::string>& classes) {
  const bool takes_labels = labels != SpareLabels::Ignored;
  const auto* path = std::get_if<std::filesystem::path>(&data);
  if (std::error_code ignored; path != nullptr && is_directory(*path, ignored)) {
    const bool needs_labels = names.size() == 2 && names[1] == io::kLabels;
    if (inputs.size() != 1 || !(needs_labels || takes_labels))
      fail("a folder gives images and labels, and this needs '{}'", join(names, "', '"));
    io::DataSet images(*path, inputs[0].name,
                       io::image_format(inputs[0], options.image_mean, options.image_std), classes);
    if (needs_labels && !images.arrays().contains(io::kLabels))
      io::cannot_read(*path, "it has no subfolder of images; each class needs one");
    return images;
  }
  if (!options.image_mean.empty() || !options.image_std.empty()) {
    fail("image_mean and image_std apply only to a folder of images");
  }
  io::LazyArrays arrays;
  if (path != nullptr) {
    arrays = io::open_npz(*path, [&](const std::string& name) {
      const auto is_part_of = [&](const std::string& whole) {
        return name == whole || name.starts_with(whole + "/");
      };
      return std::ranges::any_of(names, is_part_of) ||
             (is_part_of(io::kLabels) && labels == SpareLabels::Taken);
    });
  } else {
    for (const auto& [name, tensor] : std::get<NamedTensors>(data))
      arrays[name] = io::LazyArray::of(tensor);
  }
  return naming_file(data, [&] {
    join_samples(arrays, inputs, takes_labels ? joined(names, {io::kLabels}) : names);
    if (takes_labels && arrays.contains(io::kLabels) && !contains(names, io::kLabels))
      names.emplace_back(io::kLabels);
    expect_clear_sample_axes(inputs, arrays);
    repeat_shared_values(arrays, inputs, unbatched_inputs(inputs, arrays), names);
    return io::DataSet(arrays, names);
  });
}

io::DataSet open_data(const Data& data, const Recipe& recipe, const FitOptions& options,
                      const std::vector<std::string>& classes) {
  return open_data(data, recipe.model.inputs(), recipe.arrays, SpareLabels::Ignored, options,
                   classes);
}

int64_t batch_size_for(const Recipe& recipe, const io::DataSet& data, const FitOptions& options) {
  constexpr int64_t kUsual = 64;
  if (data.is_ragged()) {
    if (options.batch_size.value_or(1) == 1) return 1;
    fail(
        "the samples differ in shape, so a batch is one sample; `accumulate` adds up the gradients "
        "of several");
  }
  const int64_t fixed = recipe.fixed_batch.value_or(1);
  return options.batch_size.value_or(fixed > 1 ? fixed : kUsual);
}

}  // namespace minitvm::training
