#pragma once

#include <minitvm/tensor.h>

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/base/containers.h"
#include "support/io/image.h"
#include "support/io/lazy_array.h"

namespace minitvm::io {

inline constexpr const char* kLabels = "labels";

/// Arrays by name, with samples along their first axis.
using Samples = std::map<std::string, Tensor>;

/// Returns the number of samples in the named arrays. Throws Error if one is missing, if their
/// lengths differ, or if they are empty.
int64_t sample_count(const Samples& arrays, const std::vector<std::string>& names);
int64_t sample_count(const LazyArrays& arrays, const std::vector<std::string>& names);

/// Returns the position of the first element that is NaN or infinite.
std::optional<int64_t> first_non_finite(const Tensor& tensor);
/// Returns the number of the sample that holds the element at a position.
int64_t sample_at(const Tensor& array, int64_t position);

/// Samples that are read when they are needed, in any order.
class DataSet {
 public:
  /// Keeps the named arrays. Throws Error as `sample_count` does, and if one holds NaN.
  DataSet(const LazyArrays& arrays, const std::vector<std::string>& names);

  /// Reads the images in each subfolder as the array `name`. An image's label is its subfolder's
  /// position in `classes`, which by default are the subfolders' sorted names. A folder without
  /// subfolders gives its own images, with no labels. If the format has no size, that of the first
  /// image is used.
  DataSet(const std::filesystem::path& folder, const std::string& name, ImageFormat format,
          std::vector<std::string> classes = {});

  int64_t size() const { return size_; }
  const LazyArrays& arrays() const { return arrays_; }
  bool is_folder() const { return !images_.empty(); }
  /// Whether samples differ in shape, so that they must be read one at a time.
  bool is_ragged() const;
  const std::vector<std::string>& classes() const { return classes_; }
  /// Returns a hash of the contents.
  std::string digest() const;
  /// Returns a data set of only these samples, in this order.
  DataSet only(const Ints& samples) const;

  /// Returns arrays of zeros with room for this many samples.
  Samples empty_batch(int64_t samples) const;
  void read(std::span<const int64_t> samples, Samples& batch) const;
  Tensor read(const std::string& name, std::span<const int64_t> samples) const;
  /// Reads one sample, without an axis of samples.
  Tensor sample(const std::string& name, int64_t which) const;
  /// Goes through one array in pieces of a bounded size, each with the number of its first sample.
  void for_each_piece(const std::string& name,
                      const std::function<void(const Tensor&, int64_t first)>& visit) const;

 private:
  int64_t size_ = 0;
  LazyArrays arrays_;
  std::vector<std::string> classes_;
  /// The remaining members are set only for a folder of images.
  std::vector<std::filesystem::path> images_;
  std::string image_name_;
  ImageFormat format_;
};

}  // namespace minitvm::io
