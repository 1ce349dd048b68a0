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

/// Says whether an array of this name is needed. One that is not needed and does not hold numbers
/// is skipped, since data sets often carry the names of their classes or files.
using IsNeeded = std::function<bool(const std::string& name)>;

/// Reads the arrays in the archive's order, whether or not they are compressed. By default all are
/// needed.
std::vector<NamedArray> read_npz(const std::filesystem::path& path, const IsNeeded& is_needed = {});

/// Opens the arrays with the checks of `read_npz`, but leaves large ones on disk: in the archive if
/// they are not compressed, and in a temporary file if they are. Only arrays in Fortran order are
/// read whole.
LazyArrays open_npz(const std::filesystem::path& path, const IsNeeded& is_needed);

/// Writes arrays, whose names must differ. It does not compress them, since floats hardly shrink.
void write_npz(const std::filesystem::path& path, const std::vector<NamedArray>& arrays);

}  // namespace minitvm::io
