#pragma once

#include <minitvm/error.h>
#include <minitvm/tensor.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace minitvm::io {

// NumPy has no bfloat16. With ml_dtypes it saves one as two raw bytes, "<V2", and so do we.

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The file is sound, but holds strings, objects, dates or anything else that no tensor can.
class UnsupportedElements : public Error {
 public:
  using Error::Error;
};

/// Describes how the elements of a `.npy` file are stored.
struct NpyLayout {
  DataType dtype = DataType::Float32;
  Shape shape;
  bool is_column_major = false;
  bool is_big_endian = false;
  /// The offset in the file of the first element.
  int64_t offset = 0;

  /// Returns the size of the elements. Throws Error if that overflows, so that a damaged shape
  /// cannot ask for all memory.
  int64_t bytes() const;
  /// Throws Error unless a file of this size holds all the elements.
  void expect_within(int64_t file_size) const;
  Tensor decode(const void* elements) const;
};

/// `start` is enough of the file to hold its header.
NpyLayout parse_npy_header(std::string_view start);

/// Parses the contents of a `.npy` file, in any header version, byte order or axis order.
Tensor parse_npy(std::string_view contents);
std::string format_npy(const Tensor& tensor);

void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace minitvm::io
