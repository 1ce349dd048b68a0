#pragma once

#include <minitvm/error.h>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "support/io/temporary_files.h"

namespace minitvm::io {

[[noreturn]] void cannot_read(const std::filesystem::path& path, std::string_view cause);
[[noreturn]] void cannot_write(const std::filesystem::path& path, std::string_view cause);

/// Compares the extension whatever its case. `extension` must be in lower case, with its dot.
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

/// A file that is open for writing and reading. Errors name it as the user knows it.
class OpenFile {
 public:
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  /// Returns a path by which this process can open the file, even if no folder lists it.
  std::filesystem::path path() const;
  int64_t size() const { return size_; }

  void append(std::string_view contents) { write(size_, contents); }
  void write(int64_t offset, std::string_view contents);
  void read(int64_t offset, std::span<char> target) const;

 protected:
  explicit OpenFile(std::filesystem::path name) : name_(std::move(name)) {}
  ~OpenFile();

  const std::filesystem::path& name() const { return name_; }
  int descriptor() const { return descriptor_; }
  /// Takes over what a call such as `open` returned, and throws Error if that call failed.
  void adopt(int descriptor);

 private:
  std::filesystem::path name_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

/// A file in memory, for passing bytes to code that takes only a path.
class MemoryFile : public OpenFile {
 public:
  explicit MemoryFile(std::string_view contents = {});
};

/// A file in the folder for temporary files. It has no name, so nothing is ever left behind.
class ScratchFile : public OpenFile {
 public:
  ScratchFile();
};

/// A file that appears whole or not at all. It has no name until it is committed, so a process that
/// is killed leaves nothing. On a file system that needs one, such as NFS, it has a hidden name,
/// which the next such file in that folder clears away if its process has died.
class PendingFile : public OpenFile {
 public:
  /// Throws Error, naming the destination and the cause, if it cannot be written.
  explicit PendingFile(std::filesystem::path destination);

  void commit();

 private:
  std::filesystem::path resolved_;  // the destination, with symbolic links followed
  std::optional<TemporaryName> temporary_;
};

void write_atomically(const std::filesystem::path& path, std::string_view contents);

/// Guards a file whose name the user did not choose, such as a library's header. Throws Error,
/// which calls the file `what`, if the path already holds something that does not pass `is_ours`.
void expect_replaceable(const std::filesystem::path& path, std::string_view what,
                        bool (*is_ours)(std::string_view contents));

}  // namespace minitvm::io
