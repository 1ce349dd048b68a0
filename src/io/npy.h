#pragma once

#include <minitvm/tensor.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace minitvm::io {

// NumPy has no bfloat16. With ml_dtypes it saves one as two raw bytes, "<V2", and so do we.

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The array in the contents of a `.npy` file: any header version, byte order or axis order.
Tensor parse_npy(std::string_view contents);
std::string format_npy(const Tensor& tensor);

Tensor read_npy(const std::filesystem::path& path);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace minitvm::io
