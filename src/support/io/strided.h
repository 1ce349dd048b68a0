#pragma once

#include <minitvm/tensor.h>

#include "support/base/containers.h"

namespace minitvm::io {

/// An array as another program laid it out.
struct StridedArray {
  DataType dtype = DataType::Float32;
  Shape shape;
  /// The strides are in bytes, and may be zero or negative.
  Ints strides;
  const void* data = nullptr;
  bool big_endian = false;
};

/// These return the strides of a dense array, whose size must be known to fit in memory.
Ints row_major_strides(DataType dtype, const Shape& shape);
Ints column_major_strides(DataType dtype, const Shape& shape);

/// Whether a Tensor can view the array where it lies.
bool is_viewable(const StridedArray& array);

Tensor dense_copy(const StridedArray& array);

}  // namespace minitvm::io
