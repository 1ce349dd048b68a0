#pragma once

#include <string_view>

namespace minitvm::io {

/// How to find a pixel of the upright picture among the stored ones: swap its row and column if
/// `is_transposed`, and then count the stored rows or columns from the end.
struct Orientation {
  bool is_transposed = false;
  bool flips_rows = false;
  bool flips_columns = false;
};

/// Reads the orientation from the EXIF data of a JPEG or PNG file. As in any viewer, a picture
/// whose EXIF data is missing or damaged is taken to be upright.
Orientation orientation_of(std::string_view image_file);

}  // namespace minitvm::io
