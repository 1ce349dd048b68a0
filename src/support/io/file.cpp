#include "support/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "support/base/error.h"

namespace minitvm::io {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

std::string last_system_error() { return std::generic_category().message(errno); }

fs::path temporary_folder() {
  std::error_code error;
  fs::path folder = fs::temp_directory_path(error);
  if (error) fail("there is no folder for temporary files: {}; set TMPDIR", error.message());
  return folder;
}

/// Renaming onto a link or a device would replace it, where the user meant to write through it.
fs::path resolve_destination(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) cannot_write(path, "it is a folder");
  if (!path.has_filename()) cannot_write(path, "it does not name a file");
  if (!fs::exists(status)) return "." / path;
  if (!fs::is_regular_file(status)) cannot_write(path, "it is not a regular file");
  fs::path resolved = fs::canonical(path, error);
  if (error) cannot_write(path, error.message());
  return resolved;
}

}  // namespace

void cannot_read(const fs::path& path, std::string_view cause) {
  fail("cannot read '{}': {}", path.string(), cause);
}

void cannot_write(const fs::path& path, std::string_view cause) {
  fail("cannot write '{}': {}", path.string(), cause);
}

bool has_extension(const fs::path& path, std::string_view extension) {
  return std::ranges::equal(path.extension().native(), extension,
                            [](unsigned char a, char b) { return std::tolower(a) == b; });
}

MappedFile::MappedFile(const fs::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // opening a pipe would wait for a writer
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) cannot_read(path, last_system_error());
  if (S_ISDIR(status.st_mode)) cannot_read(path, "it is a folder");
  if (!S_ISREG(status.st_mode)) cannot_read(path, "it is not a regular file");

  size_ = status.st_size;
  if (size_ == 0) return;  // mmap refuses an empty range
  void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) cannot_read(path, last_system_error());
  data_.reset(static_cast<const std::byte*>(start),
              [start, size = size_](const std::byte*) { munmap(start, size); });
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void OpenFile::adopt(int descriptor) {
  if (descriptor < 0) cannot_write(name_, last_system_error());
  if (descriptor_ >= 0) ::close(descriptor_);
  descriptor_ = descriptor;
}

fs::path OpenFile::path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

void OpenFile::write(int64_t offset, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = pwrite(descriptor_, contents.data(), contents.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) cannot_write(name_, last_system_error());
    contents.remove_prefix(written);
    offset += written;
    size_ = std::max(size_, offset);
  }
}

void OpenFile::read(int64_t offset, std::span<char> target) const {
  while (!target.empty()) {
    const ssize_t size = pread(descriptor_, target.data(), target.size(), offset);
    if (size <= 0) cannot_read(name_, size < 0 ? last_system_error() : "the file is cut off");
    target = target.subspan(size);
    offset += size;
  }
}

MemoryFile::MemoryFile(std::string_view contents) : OpenFile("a file in memory") {
  adopt(memfd_create("minitvm", MFD_CLOEXEC));
  append(contents);
}

ScratchFile::ScratchFile() : OpenFile(temporary_folder()) {
  std::string pattern = name() / "minitvm-XXXXXX";
  adopt(mkostemp(pattern.data(), O_CLOEXEC));
  unlink(pattern.c_str());
}

PendingFile::PendingFile(fs::path destination)
    : OpenFile(std::move(destination)), resolved_(resolve_destination(name())) {
  constexpr mode_t kNewFileMode = 0666;
  const fs::path folder = resolved_.parent_path();
  remove_abandoned_files(folder);
  const int unnamed = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, kNewFileMode);
  if (unnamed >= 0) {
    adopt(unnamed);
    mark_in_use(descriptor());
    return;
  }
  // Another process may remove the file as abandoned in the moment before it is marked, in which
  // case this tries a new name.
  do {
    adopt(open(temporary_.emplace(folder).path().c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC,
               kNewFileMode));
    mark_in_use(descriptor());
  } while (access(temporary_->path().c_str(), F_OK) != 0 && errno == ENOENT);
}

void PendingFile::commit() {
  const auto link_as = [&](const fs::path& link) {
    return linkat(AT_FDCWD, path().c_str(), AT_FDCWD, link.c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  // Network file systems report a failed write only when a descriptor is closed.
  if (::close(dup(descriptor())) != 0) cannot_write(name(), last_system_error());
  if (!temporary_) {
    if (link_as(resolved_)) return;
    // The destination exists. Only a rename can replace it, and that needs a name to start from.
    if (!link_as(temporary_.emplace(resolved_.parent_path()).path())) {
      cannot_write(name(), last_system_error());
    }
  }
  std::error_code error;
  fs::rename(temporary_->path(), resolved_, error);
  if (error) cannot_write(name(), error.message());
}

void write_atomically(const fs::path& path, std::string_view contents) {
  PendingFile file(path);
  file.append(contents);
  file.commit();
}

void expect_replaceable(const fs::path& path, std::string_view what,
                        bool (*is_ours)(std::string_view contents)) {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(path, ignored)) || is_ours(MappedFile(path).text())) return;
  cannot_write(path, fmt::format("{} would replace a file that MiniTVM did not write; move that "
                                 "file, or choose another name for the output",
                                 what));
}

}  // namespace minitvm::io
