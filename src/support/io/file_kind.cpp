#include "support/io/file_kind.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "support/io/npy.h"
#include "support/io/npz.h"

namespace minitvm::io {
namespace {

constexpr size_t kHead = 256;

/// Returns the first character that is neither white space nor part of a byte-order mark.
char first_printed(std::string_view contents) {
  const auto is_binary = [](unsigned char c) { return c < '\t'; };
  if (std::ranges::any_of(contents.substr(0, kHead), is_binary)) return '\0';
  const size_t start = contents.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return start == std::string_view::npos ? '\0' : contents[start];
}

bool looks_like_pickle(std::string_view contents) {
  return contents.size() > 1 && contents[0] == '\x80' && contents[1] >= 2 && contents[1] <= 5;
}

/// A PyTorch checkpoint is a zip archive, and the name of its first entry is near the start of the
/// file.
bool looks_like_torch_archive(std::string_view contents) {
  return looks_like_zip(contents) &&
         contents.substr(0, kHead).find("/data.pkl") != std::string_view::npos;
}

/// A safetensors file begins with the length of a JSON header, and then the header.
bool looks_like_safetensors(std::string_view contents) {
  uint64_t length = 0;
  if (contents.size() <= sizeof length) return false;
  std::memcpy(&length, contents.data(), sizeof length);
  return length < contents.size() && contents[sizeof length] == '{';
}

}  // namespace

bool looks_like_library(std::string_view contents) { return contents.starts_with("\177ELF"); }

std::optional<std::string_view> why_unusable(std::string_view contents) {
  if (contents.empty()) return "it is empty";
  if (contents.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer; fetch the file itself with 'git lfs pull'";
  }
  if (contents.starts_with("\x1f\x8b\x08")) return "it is compressed with gzip; unpack it first";
  if (first_printed(contents) == '<') {
    return "it is an HTML or XML page; download the file itself, not the page that shows it";
  }
  return std::nullopt;
}

std::optional<std::string_view> why_not_a_model(std::string_view contents) {
  if (looks_like_library(contents)) {
    return "it is a compiled library, which only 'minitvm run', 'minitvm bench' and load_library "
           "take";
  }
  if (contents.starts_with("!<arch>\n") || contents.starts_with({"\0asm", 4}) ||
      (contents.starts_with("MZ") &&
       contents.substr(0, kHead).find({"PE\0\0", 4}) != contents.npos)) {
    return "it is a static library, a DLL or a WebAssembly module, which MiniTVM does not load";
  }
  if (looks_like_zip(contents)) {
    return "it is a zip archive, such as a PyTorch checkpoint or an .npz file, and not a model; "
           "a PyTorch model is exported with torch.onnx.export";
  }
  if (looks_like_safetensors(contents)) {
    return "it is a safetensors file, which holds weights but no graph; export the model to ONNX";
  }
  if (looks_like_pickle(contents)) {
    return "it is a Python pickle, such as a PyTorch checkpoint; export the model to ONNX";
  }
  if (contents.starts_with(kNpyMagic)) return "it is a NumPy array, not a model";
  if (contents.starts_with("\xff\xfe")) return "it is text in UTF-16; save it as UTF-8";
  if (first_printed(contents) == '{') return "it is JSON, not an ONNX model";
  return why_unusable(contents);
}

std::optional<std::string_view> why_not_arrays(std::string_view contents) {
  if (looks_like_pickle(contents) || looks_like_torch_archive(contents)) {
    return "it was written by torch.save or pickle; save the arrays with numpy.savez";
  }
  if (looks_like_safetensors(contents)) {
    return "it is a safetensors file; save the arrays with numpy.savez";
  }
  return why_unusable(contents);
}

}  // namespace minitvm::io
