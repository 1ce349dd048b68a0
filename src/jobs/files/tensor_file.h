#pragma once

#include <filesystem>
#include <vector>

#include "support/io/npz.h"

namespace minitvm::jobs {

struct TensorFile {
  /// An archive holds any number of arrays, each with a name. Any other file holds one, whose
  /// name, if it has one, is only a hint.
  bool is_archive = false;
  std::vector<io::NamedArray> arrays;
};

/// Reads `.npy`, `.npz` or ONNX's `.pb`.
TensorFile read_tensor_file(const std::filesystem::path& path, const io::IsNeeded& is_needed = {});

/// Writes `.npy` or `.npz`, by the file's name.
void write_tensor_file(const std::filesystem::path& path,
                       const std::vector<io::NamedArray>& arrays);

}  // namespace minitvm::jobs
