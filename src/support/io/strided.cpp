#include "support/io/strided.h"

#include <algorithm>
#include <cstring>

namespace minitvm::io {
namespace {

bool is_row_major(const StridedArray& array) {
  int64_t expected = size_of(array.dtype);
  for (size_t axis = array.shape.size(); axis-- > 0;) {
    if (array.shape[axis] != 1 && array.strides[axis] != expected) return false;
    expected *= array.shape[axis];
  }
  return true;
}

/// The width is a constant so that copying an element is one move and not a call.
template <size_t kWidth>
void gather(const StridedArray& array, int64_t count, std::byte* target) {
  const auto* source = static_cast<const std::byte*>(array.data);
  const size_t last = array.shape.size() - 1;
  const int64_t row_length = array.shape[last];
  const int64_t step = array.strides[last];
  Ints position(last, 0);
  int64_t row = 0;
  for (int64_t done = 0; done < count; done += row_length) {
    for (int64_t i = 0; i < row_length; ++i, target += kWidth) {
      std::memcpy(target, source + row + (i * step), kWidth);
    }
    for (size_t axis = last; axis-- > 0;) {
      row += array.strides[axis];
      if (++position[axis] < array.shape[axis]) break;
      row -= position[axis] * array.strides[axis];
      position[axis] = 0;
    }
  }
}

}  // namespace

Ints column_major_strides(DataType dtype, const Shape& shape) {
  // An empty array gets strides of 0, since the product of its other extents may overflow.
  int64_t stride = contains(shape, 0) ? 0 : size_of(dtype);
  return map_each(shape, [&](int64_t extent) { return std::exchange(stride, stride * extent); });
}

Ints row_major_strides(DataType dtype, const Shape& shape) {
  const Ints reversed = column_major_strides(dtype, {shape.rbegin(), shape.rend()});
  return {reversed.rbegin(), reversed.rend()};
}

bool is_viewable(const StridedArray& array) {
  return !array.big_endian && !contains(array.shape, 0) && is_row_major(array) &&
         reinterpret_cast<uintptr_t>(array.data) % size_of(array.dtype) == 0;
}

Tensor dense_copy(const StridedArray& array) {
  Tensor tensor(array.dtype, array.shape);
  if (tensor.size() == 0) return tensor;
  auto* target = static_cast<std::byte*>(tensor.data());
  const int64_t width = size_of(array.dtype);
  if (is_row_major(array)) {
    std::memcpy(target, array.data, tensor.bytes());
  } else {
    switch (width) {
      case 1: gather<1>(array, tensor.size(), target); break;
      case 2: gather<2>(array, tensor.size(), target); break;
      case 4: gather<4>(array, tensor.size(), target); break;
      default: gather<8>(array, tensor.size(), target); break;
    }
  }
  if (array.big_endian) {
    for (int64_t at = 0; at < tensor.bytes(); at += width) {
      std::reverse(target + at, target + at + width);
    }
  }
  return tensor;
}

}  // namespace minitvm::io
