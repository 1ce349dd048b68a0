#include "cli/inputs.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "jobs/files/tensor_file.h"
#include "support/base/containers.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "support/base/suggestion.h"
#include "support/io/file.h"
#include "support/io/image.h"

namespace minitvm::cli {
namespace {

using Names = std::vector<std::string>;

struct Source {
  std::optional<std::string> name;
  std::string path;
};

/// Splits NAME=FILE. Both parts may hold an equals sign, so the model's input names decide where.
Source split_argument(const std::string& argument, const Names& names) {
  const auto split_at = [&](size_t at) {
    return Source{argument.substr(0, at), argument.substr(at + 1)};
  };
  const size_t first = argument.find('=');
  for (size_t at = first; at != std::string::npos; at = argument.find('=', at + 1)) {
    if (contains(names, argument.substr(0, at))) return split_at(at);
  }
  std::error_code ignored;
  const bool is_path = first == std::string::npos || std::filesystem::exists(argument, ignored);
  return is_path ? Source{std::nullopt, argument} : split_at(first);
}

Tensor pick_array(const jobs::TensorFile& file, const std::string& name) {
  if (file.arrays.size() == 1) return file.arrays.front().tensor;
  const Names held = map_each(file.arrays, [](const io::NamedArray& array) { return array.name; });
  if (!contains(held, name))
    fail("it has no array '{}', only: {}{}", name, join(held), suggestion(name, held));
  return file.arrays[index_of(held, name)].tensor;
}

/// Converts float64 and int32, which NumPy users often save without meaning to, to the input's
/// type.
Tensor converted(const Tensor& tensor, const TensorInfo& input) {
  using enum DataType;
  const bool is_default = tensor.dtype() == Float64 || tensor.dtype() == Int32;
  if (!is_default || (input.dtype != Float32 && input.dtype != Int64)) return tensor;
  const bool may_round = is_float(tensor.dtype()) && is_float(input.dtype);
  Tensor result(input.dtype, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Scalar from = element(tensor, i);
    const Scalar to = from.cast(input.dtype);
    const double value = from.to_double();
    // 2^63 saturates to an integer that rounds back to it.
    const bool fits = may_round ? std::isinf(value) == std::isinf(to.to_double())
                                : value == to.to_double() && value < 0x1p63;
    if (!fits) {
      fail("input '{}' is {}, which cannot hold the {} value {}", input.name, name_of(input.dtype),
           name_of(tensor.dtype()), to_string(from));
    }
    set_element(result, i, to);
  }
  return result;
}

/// Adds a batch axis to a tensor that lacks only that.
Tensor batched(const Tensor& tensor, const TensorInfo& input) {
  const Shape shape = joined({1}, tensor.shape());
  const auto fits = [](int64_t extent, const Extent& declared) {
    return std::holds_alternative<std::string>(declared) || declared == Extent(extent);
  };
  return std::ranges::equal(shape, input.shape, fits) ? tensor.reshaped(shape) : tensor;
}

bool is_image(const std::string& path) {
  const io::MappedFile file(path);
  return file.text().starts_with("\x89PNG") || file.text().starts_with("\xff\xd8\xff");
}

Tensor image_for(const TensorInfo& input, const std::string& path, const Arguments& arguments) {
  io::ImageFormat format =
      io::image_format(input, arguments.fit.image_mean, arguments.fit.image_std);
  if (!format.size) format.size = io::image_size(path);
  return minitvm::converted(io::read_image(path, format), input.dtype);
}

}  // namespace

bool has_pictures(const Arguments& arguments, const std::vector<TensorInfo>& inputs) {
  const Names names = map_each(inputs, std::mem_fn(&TensorInfo::name));
  return std::ranges::any_of(arguments.inputs, [&](const std::string& argument) {
    return is_image(split_argument(argument, names).path);
  });
}

NamedTensors read_inputs(const Arguments& arguments, const std::vector<TensorInfo>& inputs) {
  const Names names = map_each(inputs, [](const TensorInfo& input) { return input.name; });
  NamedTensors tensors;
  // An image is read only once its input is known.
  using Given = std::variant<Tensor, std::string>;
  const auto assign = [&](const std::string& name, const Given& given) {
    const size_t position = index_of(names, name);
    const auto* image = std::get_if<std::string>(&given);
    if (image != nullptr && position == names.size()) {
      fail("the model has no input named '{}'; it has: {}{}", name, join(names),
           suggestion(name, names));
    }
    Tensor value =
        image != nullptr ? image_for(inputs[position], *image, arguments) : std::get<Tensor>(given);
    if (position < names.size())
      value = batched(converted(value, inputs[position]), inputs[position]);
    if (!tensors.emplace(name, value).second) fail("input '{}' is given twice", name);
  };

  std::vector<Given> positional;
  for (const std::string& argument : arguments.inputs) {
    const Source source = split_argument(argument, names);
    if (is_image(source.path)) {
      if (source.name) {
        assign(*source.name, source.path);
      } else {
        positional.emplace_back(source.path);
      }
      continue;
    }
    const jobs::TensorFile file = jobs::read_tensor_file(source.path, [&](const std::string& name) {
      return source.name ? name == *source.name : contains(names, name) || name.starts_with("arr_");
    });
    if (source.name) {
      assign(*source.name,
             io::reading(source.path, [&] { return pick_array(file, *source.name); }));
      continue;
    }
    for (const io::NamedArray& array : file.arrays) {
      const bool is_input = contains(names, array.name);
      if (!is_input && (!file.is_archive || array.name.starts_with("arr_"))) {
        positional.emplace_back(array.tensor);  // np.savez calls unnamed arrays arr_0, arr_1, ...
      } else if (is_input || array.name != "labels") {  // A data set holds labels too.
        assign(array.name, array.tensor);
      }
    }
  }

  for (const Given& given : positional) {
    const auto next = std::ranges::find_if(
        names, [&](const std::string& name) { return !tensors.contains(name); });
    if (next == names.end()) {
      fail("more tensors are given than the model has inputs; they are: {}", join(names));
    }
    assign(*next, given);
  }
  return tensors;
}

}  // namespace minitvm::cli
