#pragma once

#include <minitvm/data_type.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace minitvm {

using Shape = std::vector<int64_t>;

/// A dense, row-major array. Copies share their elements.
class Tensor {
 public:
  /// Makes an empty float32 vector.
  Tensor();

  /// Makes a tensor of zeros.
  Tensor(DataType dtype, Shape shape);

  /// Makes a view of `data`, which must be aligned to the element size.
  Tensor(DataType dtype, Shape shape, std::shared_ptr<void> data);

  /// Makes a tensor that holds a copy of `values`.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(data_type_of<T>(), std::move(shape));
    tensor.expect_size(values.size());
    std::copy(values.begin(), values.end(), tensor.values<T>().begin());
    return tensor;
  }

  DataType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * size_of(dtype_); }
  void* data() { return data_.get(); }
  const void* data() const { return data_.get(); }

  /// Returns the elements. Throws Error unless T is their type.
  template <class T>
  std::span<T> values() {
    expect_type(data_type_of<T>());
    return {static_cast<T*>(data()), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<const T> values() const {
    expect_type(data_type_of<T>());
    return {static_cast<const T*>(data()), static_cast<size_t>(size_)};
  }

  /// Returns a tensor of another shape that shares these elements.
  Tensor reshaped(Shape shape) const;

  /// Tensors are equal if they have the same type, shape and bits.
  bool operator==(const Tensor& other) const;

 private:
  void expect_type(DataType dtype) const;
  void expect_size(size_t size) const;

  DataType dtype_;
  Shape shape_;
  int64_t size_;
  std::shared_ptr<void> data_;
};

}  // namespace minitvm
