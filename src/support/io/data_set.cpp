#include "support/io/data_set.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/hash.h"
#include "support/base/scalar.h"
#include "support/io/file.h"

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

/// Lists a folder in sorted order, without hidden entries or those that unpacking a macOS archive
/// leaves.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    const std::string name = next->path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(next->path());
  }
  if (error) cannot_read(folder, error.message());
  std::ranges::sort(entries);
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// Formats that cannot be read count too, so that such a picture is refused rather than left out.
bool is_image(const fs::path& path) {
  constexpr std::array kExtensions{".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg",
                                   ".pgm",  ".png", ".ppm", ".tga",  ".tif",  ".tiff", ".webp"};
  return std::ranges::any_of(kExtensions, [&](const char* e) { return has_extension(path, e); });
}

/// Finds the images at any depth. It does not follow links to folders, which may form a cycle.
std::vector<fs::path> images_below(const fs::path& folder) {
  std::vector<fs::path> images;
  for (const fs::path& entry : entries_of(folder)) {
    if (!is_folder(entry)) {
      if (is_image(entry)) images.push_back(entry);
    } else if (!fs::is_symlink(entry)) {
      append(images, images_below(entry));
    }
  }
  return images;
}

Tensor room_for(const LazyArray& array, int64_t samples) {
  return {array.dtype, joined({samples}, part(array.shape, 1))};
}

void read_into(Tensor& target, const LazyArray& array, std::span<const int64_t> samples) {
  if (!array.ragged.empty()) {
    ensure(samples.size() == 1, "samples of different shapes are read one at a time");
    target = Tensor(array.dtype, joined({1}, array.shape_of(samples[0])));
  }
  if (target.size() == 0) return;
  const int64_t bytes = target.bytes() / target.shape()[0];
  for (size_t i = 0; i < samples.size(); ++i)
    array.read(samples[i], static_cast<std::byte*>(target.data()) + (bytes * i));
}

template <class Array, class ShapeOf>
int64_t common_length(const std::map<std::string, Array>& arrays,
                      const std::vector<std::string>& names, const ShapeOf& shape_of) {
  int64_t count = 0;
  for (const std::string& name : names) {
    const auto found = arrays.find(name);
    if (found == arrays.end()) {
      const auto given = map_each(arrays, [](const auto& entry) { return entry.first; });
      fail("the data has no array '{}'; it has {}, and needs '{}'", name,
           given.empty() ? "none" : "'" + join(given, "', '") + "'", join(names, "', '"));
    }
    const Shape& shape = std::invoke(shape_of, found->second);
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

}  // namespace

int64_t sample_count(const Samples& arrays, const std::vector<std::string>& names) {
  return common_length(arrays, names, &Tensor::shape);
}

int64_t sample_count(const LazyArrays& arrays, const std::vector<std::string>& names) {
  return common_length(arrays, names, &LazyArray::shape);
}

std::optional<int64_t> first_non_finite(const Tensor& tensor) {
  return first_float(tensor, [](double value) { return !std::isfinite(value); });
}

int64_t sample_at(const Tensor& array, int64_t position) {
  return position / (array.size() / array.shape()[0]);
}

DataSet::DataSet(const LazyArrays& arrays, const std::vector<std::string>& names)
    : size_(sample_count(arrays, names)) {
  for (const std::string& name : names) {
    if (!is_float((arrays_[name] = arrays.at(name)).dtype)) continue;
    for_each_piece(name, [&](const Tensor& piece, int64_t first) {
      if (const auto position = first_float(piece, [](double x) { return std::isnan(x); }))
        fail("the array '{}' holds NaN, in sample {}", name, first + sample_at(piece, *position));
    });
  }
}

DataSet::DataSet(const fs::path& folder, const std::string& name, ImageFormat format,
                 std::vector<std::string> classes)
    : classes_(std::move(classes)), image_name_(name), format_(std::move(format)) {
  const bool finds_classes = classes_.empty();
  Ints labels;
  for (const fs::path& subfolder : entries_of(folder)) {
    if (!io::is_folder(subfolder)) continue;
    const std::string label = subfolder.filename();
    const std::vector<fs::path> files = images_below(subfolder);
    // An empty folder is refused, since counting it as a class or not would change the labels of
    // all the classes after it.
    if (finds_classes && files.empty()) {
      cannot_read(subfolder, "it holds no images; remove it, or give that class some");
    }
    if (files.empty()) continue;
    if (finds_classes) classes_.push_back(label);
    if (!contains(classes_, label)) cannot_read(subfolder, "it is none of the known classes");
    append(images_, files);
    labels.resize(images_.size(), static_cast<int64_t>(index_of(classes_, label)));
  }
  if (labels.empty()) {
    images_ = images_below(folder);
  } else {
    arrays_[kLabels] = LazyArray::of(Tensor::of({std::ssize(labels)}, labels));
  }
  if (images_.empty()) cannot_read(folder, "it has no images, and no subfolder of images");
  for (const fs::path& file : images_) format_.size = format_.size.value_or(image_size(file));
  size_ = std::ssize(images_);
  arrays_[name] = {format_.dtype(), joined({size_}, format_.shape()),
                   [files = images_, format = format_](int64_t sample, std::byte* target) {
                     const Tensor image = read_image(files[sample], format);
                     std::memcpy(target, image.data(), image.bytes());
                   }};
}

bool DataSet::is_ragged() const {
  return std::ranges::any_of(arrays_, [](const auto& each) { return !each.second.ragged.empty(); });
}

std::string DataSet::digest() const {
  std::string parts;
  for (const auto& [name, array] : arrays_) {
    parts += fmt::format("{} {} {}\n", name, name_of(array.dtype), to_string(array.shape));
    for (const Shape& shape : array.ragged) parts += to_string(shape);
    // Images are hashed below as files, which is quicker than decoding them.
    if (name == image_name_) continue;
    for_each_piece(name, [&](const Tensor& piece, int64_t /*first*/) {
      parts += minitvm::digest(piece.data(), piece.bytes());
    });
  }
  for (const fs::path& image : images_) parts += minitvm::digest(MappedFile(image).text());
  for (const double number : joined(format_.mean, format_.std)) parts += fmt::format(" {}", number);
  return minitvm::digest(parts);
}

DataSet DataSet::only(const Ints& samples) const {
  DataSet some = *this;
  some.size_ = std::ssize(samples);
  if (is_folder()) some.images_ = pick(images_, samples);
  for (auto& [name, array] : some.arrays_) {
    array.shape[0] = some.size_;
    if (!array.ragged.empty()) array.ragged = pick(array.ragged, samples);
    array.read = [samples, read = array.read](int64_t sample, std::byte* target) {
      read(samples[sample], target);
    };
  }
  return some;
}

Samples DataSet::empty_batch(int64_t samples) const {
  Samples batch;
  for (const auto& [name, array] : arrays_) batch[name] = room_for(array, samples);
  return batch;
}

void DataSet::read(std::span<const int64_t> samples, Samples& batch) const {
  for (const auto& [name, array] : arrays_) read_into(batch.at(name), array, samples);
}

Tensor DataSet::read(const std::string& name, std::span<const int64_t> samples) const {
  Tensor batch = room_for(arrays_.at(name), std::ssize(samples));
  read_into(batch, arrays_.at(name), samples);
  return batch;
}

Tensor DataSet::sample(const std::string& name, int64_t which) const {
  return arrays_.at(name).sample(which);
}

void DataSet::for_each_piece(const std::string& name,
                             const std::function<void(const Tensor&, int64_t)>& visit) const {
  constexpr int64_t kBytes = 1 << 20;
  const int64_t each = room_for(arrays_.at(name), 1).bytes();
  const bool is_whole = arrays_.at(name).ragged.empty();
  if (each == 0 && is_whole) return;
  const int64_t step = is_whole ? std::max<int64_t>(kBytes / each, 1) : 1;
  for (int64_t first = 0; first < size_; first += step)
    visit(read(name, sequence(first, std::min(first + step, size_))), first);
}

}  // namespace minitvm::io
