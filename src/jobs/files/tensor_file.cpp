#include "jobs/files/tensor_file.h"

#include "onnx/import.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"
#include "support/io/npy.h"

namespace minitvm::jobs {

TensorFile read_tensor_file(const std::filesystem::path& path, const io::IsNeeded& is_needed) {
  const io::MappedFile file(path);
  if (io::looks_like_zip(file.text()))
    return {.is_archive = true, .arrays = io::read_npz(path, is_needed)};
  const io::NamedArray array = io::reading(path, [&]() -> io::NamedArray {
    if (file.text().starts_with(io::kNpyMagic)) return {"", io::parse_npy(file.text())};
    // A TensorProto has no magic number, and may begin like safetensors.
    const bool is_proto = io::has_extension(path, ".pb");
    if (const auto reason = (is_proto ? io::why_unusable : io::why_not_arrays)(file.text())) {
      fail("{}", *reason);
    }
    if (!is_proto) fail("it is not a .npy, .npz or ONNX .pb file");
    return {onnx::read_tensor_name(file.bytes()), onnx::read_tensor(file.bytes())};
  });
  return {.arrays = {array}};
}

void write_tensor_file(const std::filesystem::path& path,
                       const std::vector<io::NamedArray>& arrays) {
  if (io::has_extension(path, ".npz")) {
    io::write_npz(path, arrays);
  } else if (!io::has_extension(path, ".npy")) {
    io::cannot_write(path, "the name must end in .npz or .npy");
  } else if (arrays.size() == 1) {
    io::write_npy(path, arrays.front().tensor);
  } else {
    io::cannot_write(path, fmt::format("{} arrays need an .npz file", arrays.size()));
  }
}

}  // namespace minitvm::jobs
