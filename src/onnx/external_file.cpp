#include "onnx/external_file.h"

#include <algorithm>
#include <vector>

#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_below(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Gives the model's real folder, and if the model is a link, that of each file on the way to its
/// bytes.
std::vector<fs::path> folders_of(fs::path model) {
  constexpr size_t kMostLinks = 40;  // as many as Linux follows
  std::vector<fs::path> folders{fs::canonical(model.parent_path())};
  while (fs::is_symlink(model) && folders.size() <= kMostLinks) {
    model = folders.back() / fs::read_symlink(model);
    folders.push_back(fs::canonical(model.parent_path()));
  }
  return folders;
}

/// Hugging Face keeps files that its repositories may share as CACHE/blobs/PREFIX/HASH.
bool is_shared_blob(const fs::path& file, const fs::path& model_folder) {
  const fs::path blobs = file.parent_path().parent_path();
  return lies_below(model_folder, blobs.parent_path()) &&
         fs::exists(blobs / ".huggingface-shared-blobs");
}

bool is_stored_with(const fs::path& model, const fs::path& location, const fs::path& file) {
  const std::vector<fs::path> folders = folders_of(model);
  // A cache links the model and its weights to files in one folder, under names of its own.
  return lies_below(file, folders.front()) ||
         std::ranges::any_of(folders, [&](const fs::path& folder) {
           return file.parent_path() == folder || file == (folder / location).lexically_normal() ||
                  is_shared_blob(file, folder);
         });
}

}  // namespace

fs::path external_file(const fs::path& model, const fs::path& location) {
  const fs::path named = model.parent_path() / location;
  try {
    fs::path file = fs::canonical(named);
    if (is_stored_with(model, location, file)) return file;
    fail("its external data, '{}', is outside the model's folder: a symbolic link leads to '{}'",
         location.string(), file.string());
  } catch (const fs::filesystem_error& error) {
    fail("cannot read its data from '{}': {}", named.string(), error.code().message());
  }
}

}  // namespace minitvm::onnx
