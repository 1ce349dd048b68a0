#include "train/data.h"

#include "base/error.h"
#include "io/file.h"
#include "io/npz.h"

namespace minitvm::training {

io::DataSet open_data(const Data& data, const Recipe& recipe, const FitOptions& options,
                      const std::vector<std::string>& classes) {
  const auto* path = std::get_if<std::filesystem::path>(&data);
  if (std::error_code ignored; path != nullptr && is_directory(*path, ignored)) {
    const std::vector<TensorInfo> inputs = recipe.model.inputs();
    if (recipe.arrays.size() != 2 || recipe.arrays[1] != io::kLabels) {
      fail("a folder gives images and labels, and this training needs '{}'",
           join(recipe.arrays, "', '"));
    }
    return {*path, inputs.at(0).name,
            io::image_format(inputs[0], options.image_mean, options.image_std), classes};
  }
  if (!options.image_mean.empty() || !options.image_std.empty()) {
    fail("image_mean and image_std apply only to a folder of images");
  }
  if (path == nullptr) return {std::get<NamedTensors>(data), recipe.arrays};
  NamedTensors arrays;
  for (const auto& [name, tensor] : io::read_npz(*path)) arrays[name] = tensor;
  try {
    return {arrays, recipe.arrays};
  } catch (const Error& error) {
    fail("'{}': {}", path->string(), error.what());
  }
}

int64_t batch_size_for(const Recipe& recipe, const FitOptions& options) {
  constexpr int64_t kUsual = 64;
  const int64_t fixed = recipe.fixed_batch.value_or(1);
  return options.batch_size.value_or(fixed > 1 ? fixed : kUsual);
}

}  // namespace minitvm::training
