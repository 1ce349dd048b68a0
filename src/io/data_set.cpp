#include "io/data_set.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/containers.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/scalar.h"
#include "io/file.h"

namespace minitvm::io {
namespace {

namespace fs = std::filesystem;

template <class Test>
std::optional<int64_t> first_float(const Tensor& tensor, const Test& test) {
  if (tensor.dtype() == DataType::Float32) {
    const std::span values = tensor.values<float>();
    const auto found = std::ranges::find_if(values, test);
    return found == values.end() ? std::nullopt : std::optional(found - values.begin());
  }
  for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i) {
    if (test(element(tensor, i).to_double())) return i;
  }
  return std::nullopt;
}

/// In order, and without those that are hidden.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    if (!next->path().filename().string().starts_with('.')) entries.push_back(next->path());
  }
  if (error) cannot_read(folder, error.message());
  std::ranges::sort(entries);
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_image(const fs::path& path) {
  constexpr std::array kExtensions{".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tga"};
  return std::ranges::any_of(kExtensions, [&](const char* e) { return has_extension(path, e); });
}

std::byte* sample_of(Tensor& array, size_t sample) {
  return static_cast<std::byte*>(array.data()) + (array.bytes() / array.shape()[0] * sample);
}

}  // namespace

int64_t sample_count(const Samples& arrays, const std::vector<std::string>& names) {
  int64_t count = 0;
  for (const std::string& name : names) {
    const auto found = arrays.find(name);
    if (found == arrays.end()) {
      const auto given = map_each(arrays, [](const auto& entry) { return entry.first; });
      fail("the data has no array '{}'; it has {}, and needs '{}'", name,
           given.empty() ? "none" : "'" + join(given, "', '") + "'", join(names, "', '"));
    }
    const Shape& shape = found->second.shape();
    if (shape.empty()) fail("the array '{}' is a scalar, with no axis of samples", name);
    if (shape[0] == 0) fail("the array '{}' has no samples", name);
    if (count != 0 && shape[0] != count) {
      fail("the arrays disagree in length: '{}' has {} samples, and '{}' has {}", names[0], count,
           name, shape[0]);
    }
    count = shape[0];
  }
  return count;
}

std::optional<int64_t> first_non_finite(const Tensor& tensor) {
  return first_float(tensor, [](double value) { return !std::isfinite(value); });
}

int64_t sample_at(const Tensor& array, int64_t position) {
  return position / (array.size() / array.shape()[0]);
}

DataSet::DataSet(const Samples& arrays, const std::vector<std::string>& names)
    : size_(sample_count(arrays, names)) {
  for (const std::string& name : names) {
    const Tensor& array = arrays_[name] = arrays.at(name);
    if (const auto position = first_float(array, [](double value) { return std::isnan(value); })) {
      fail("the array '{}' holds NaN, in sample {}", name, sample_at(array, *position));
    }
  }
}

DataSet::DataSet(const fs::path& folder, const std::string& name, ImageFormat format,
                 std::vector<std::string> classes)
    : classes_(std::move(classes)), image_name_(name), format_(std::move(format)) {
  const bool finds_classes = classes_.empty();
  Ints labels;
  for (const fs::path& subfolder : entries_of(folder)) {
    if (!is_folder(subfolder)) continue;
    const std::string label = subfolder.filename();
    if (finds_classes) classes_.push_back(label);
    if (!contains(classes_, label)) cannot_read(subfolder, "it is none of the known classes");
    for (const fs::path& file : entries_of(subfolder)) {
      if (!is_image(file)) continue;
      const ImageSize size = image_size(file);
      if (!format_.size) format_.size = size;
      images_.push_back(file);
      labels.push_back(static_cast<int64_t>(index_of(classes_, label)));
    }
  }
  if (images_.empty()) cannot_read(folder, "it has no subfolder of images; each class needs one");
  size_ = std::ssize(images_);
  arrays_[kLabels] = Tensor::of({size_}, labels);
}

std::string DataSet::digest() const {
  std::string parts;
  for (const auto& [name, array] : arrays_) {
    parts += fmt::format("{} {} {} {}\n", name, name_of(array.dtype()), to_string(array.shape()),
                         minitvm::digest(array.data(), array.bytes()));
  }
  for (const fs::path& image : images_) parts += minitvm::digest(MappedFile(image).text());
  for (const double number : joined(format_.mean, format_.std)) parts += fmt::format(" {}", number);
  return minitvm::digest(parts);
}

Samples DataSet::empty_batch(int64_t samples) const {
  Samples batch;
  for (const auto& [name, array] : arrays_) {
    batch[name] = Tensor(array.dtype(), joined({samples}, part(array.shape(), 1)));
  }
  if (!images_.empty()) {
    batch[image_name_] = Tensor(format_.dtype(), joined({samples}, format_.shape()));
  }
  return batch;
}

void DataSet::read(std::span<const int64_t> samples, Samples& batch) const {
  for (const auto& [name, array] : arrays_) {
    Tensor& target = batch.at(name);
    const int64_t bytes = array.bytes() / size_;
    const auto* first = static_cast<const std::byte*>(array.data());
    for (size_t i = 0; bytes > 0 && i < samples.size(); ++i) {
      std::memcpy(sample_of(target, i), first + (samples[i] * bytes), bytes);
    }
  }
  for (size_t i = 0; !images_.empty() && i < samples.size(); ++i) {
    const Tensor image = read_image(images_[samples[i]], format_);
    std::memcpy(sample_of(batch.at(image_name_), i), image.data(), image.bytes());
  }
}

}  // namespace minitvm::io
