#pragma once

#include <minitvm/tensor.h>

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/io/lazy_array.h"

namespace minitvm::io {

struct NamedArray {
  std::string name;
  Tensor tensor;

  bool operator==(const NamedArray&) const = default;
};

/// Whether a file's first bytes are those of a zip archive, which an `.npz` file is.
bool looks_like_zip(std::string_view contents);

/// Says whether an array of this name is needed. If it is not, and its elements are no numbers, it
/// is passed over, since data sets often carry the names of their classes or files.
using IsNeeded = std::function<bool(const std::string& name)>;

/// The arrays in the archive's order. They may be stored or compressed. By default all are needed.
std::vector<NamedArray> read_npz(const std::filesystem::path& path, const IsNeeded& is_needed = {});

/// The same, with the same checks, but large arrays stay on disk: where they lie if they are
/// stored, and in a temporary file if they are compressed. Only those in Fortran order are read
/// whole.
LazyArrays open_npz(const std::filesystem::path& path, const IsNeeded& is_needed);

/// The names must differ. The arrays are stored, as floats hardly compress.
void write_npz(const std::filesystem::path& path, const std::vector<NamedArray>& arrays);

}  // namespace minitvm::io
