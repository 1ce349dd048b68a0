#pragma once

#include <minitvm/tensor.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace minitvm::io {

/// An array that need not be in memory, and is read a sample at a time. One thread may use it.
struct LazyArray {
  DataType dtype = DataType::Float32;
  /// Samples lie along the first axis. If they differ in shape, the rest is that of the first.
  Shape shape;
  std::function<void(int64_t sample, std::byte* target)> read;
  /// This has each sample's shape if they differ, and is otherwise empty.
  std::vector<Shape> ragged = {};

  static LazyArray of(const Tensor& tensor);
  /// Makes an array in which every sample is the same.
  static LazyArray repeating(const Tensor& sample, int64_t count);
  /// Makes one array of whole samples, without their first `dropped` axes, which have one element.
  /// Throws Error, with the name, if they differ in type or rank.
  static LazyArray of_samples(const std::string& name, std::vector<LazyArray> samples,
                              size_t dropped);

  Shape shape_of(int64_t sample) const;
  /// Reads one sample, without an axis of samples.
  Tensor sample(int64_t which) const;
  /// Reads all the elements, of an array that is not ragged.
  Tensor whole() const;
};

using LazyArrays = std::map<std::string, LazyArray>;

}  // namespace minitvm::io
