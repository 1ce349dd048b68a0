#pragma once

#include <minitvm/tensor.h>

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/image.h"

namespace minitvm::io {

inline constexpr const char* kLabels = "labels";

/// Arrays by name, with samples along their first axis.
using Samples = std::map<std::string, Tensor>;

/// The length of the named arrays. Throws Error unless all are there, agree in it and have any.
int64_t sample_count(const Samples& arrays, const std::vector<std::string>& names);

/// The position of the first element that is NaN or infinite.
std::optional<int64_t> first_non_finite(const Tensor& tensor);
/// The sample that holds the element at a position.
int64_t sample_at(const Tensor& array, int64_t position);

/// Samples that can be read in any order.
class DataSet {
 public:
  /// Keeps the named arrays. Throws Error as `sample_count` does, and if one holds NaN.
  DataSet(const Samples& arrays, const std::vector<std::string>& names);

  /// The images in each subfolder, which are read when they are needed, as the array `name`. A
  /// label is a subfolder's position in `classes`, which by default are their sorted names. Where
  /// the format leaves the size open, it is that of the first image.
  DataSet(const std::filesystem::path& folder, const std::string& name, ImageFormat format,
          std::vector<std::string> classes = {});

  int64_t size() const { return size_; }
  /// Those that are in memory, which labels always are.
  const Samples& arrays() const { return arrays_; }
  const std::vector<std::string>& classes() const { return classes_; }
  /// Of the contents.
  std::string digest() const;

  /// Zeros, with room for this many samples.
  Samples empty_batch(int64_t samples) const;
  void read(std::span<const int64_t> samples, Samples& batch) const;

 private:
  int64_t size_ = 0;
  Samples arrays_;
  std::vector<std::string> classes_;
  std::vector<std::filesystem::path> images_;
  std::string image_name_;
  ImageFormat format_;
};

}  // namespace minitvm::io
