#pragma once

#include <minitvm/error.h>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace minitvm::io {

[[noreturn]] void cannot_read(const std::filesystem::path& path, std::string_view cause);
[[noreturn]] void cannot_write(const std::filesystem::path& path, std::string_view cause);

/// Whatever its case. `extension` is in lower case, with its dot.
bool has_extension(const std::filesystem::path& path, std::string_view extension);

/// Returns `parse()`, and names the file in any Error that it throws.
template <class Parse>
auto reading(const std::filesystem::path& path, const Parse& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    cannot_read(path, error.what());
  }
}

/// A file's contents, mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  /// Throws Error, naming the path and the cause, unless it is a readable file.
  explicit MappedFile(const std::filesystem::path& path);

  std::span<const std::byte> bytes() const { return {data_.get(), size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_.get()), size_}; }

 private:
  std::shared_ptr<const std::byte> data_;
  size_t size_ = 0;
};

/// A file that appears whole or not at all: it is written under a temporary name in the
/// destination's folder, and removed again unless it is committed.
class PendingFile {
 public:
  /// Throws Error, naming the destination and the cause, if it cannot be written.
  explicit PendingFile(std::filesystem::path destination);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  /// The temporary file, which starts empty.
  const std::filesystem::path& path() const { return temporary_; }

  void append(std::string_view contents);
  void commit();

 private:
  std::filesystem::path destination_;
  std::filesystem::path resolved_;  // the destination, with symbolic links followed
  std::filesystem::path temporary_;
  bool committed_ = false;
};

/// Room on disk, in the folder for temporary files. It has no name, so nothing is ever left behind.
class ScratchFile {
 public:
  ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  void append(std::string_view contents);
  void read(int64_t offset, std::span<char> target) const;

 private:
  std::filesystem::path folder_;
  int descriptor_ = -1;
};

void write_atomically(const std::filesystem::path& path, std::string_view contents);

}  // namespace minitvm::io
