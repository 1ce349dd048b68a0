#pragma once

#include <minitvm/tensor.h>

#include <cstring>
#include <functional>
#include <map>
#include <string>

namespace minitvm::io {

/// An array that need not be in memory, and is read a sample at a time. One thread may use it.
struct LazyArray {
  DataType dtype = DataType::Float32;
  /// Samples lie along the first axis.
  Shape shape;
  std::function<void(int64_t sample, std::byte* target)> read;

  static LazyArray of(const Tensor& tensor) {
    return {tensor.dtype(), tensor.shape(), [tensor](int64_t sample, std::byte* target) {
              const int64_t bytes = tensor.bytes() / tensor.shape()[0];
              std::memcpy(target, static_cast<const std::byte*>(tensor.data()) + (sample * bytes),
                          bytes);
            }};
  }
};

using LazyArrays = std::map<std::string, LazyArray>;

}  // namespace minitvm::io
