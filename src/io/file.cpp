#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <random>
#include <string>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "io/leftovers.h"

namespace minitvm::io {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  /// A new file gets the permissions that the umask leaves.
  Descriptor(const fs::path& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  /// Some file systems report a failed write only here.
  bool close() { return ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

std::string last_system_error() { return std::generic_category().message(errno); }

void write_all(int descriptor, std::string_view contents, const fs::path& path) {
  while (!contents.empty()) {
    const ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) cannot_write(path, last_system_error());
    if (written > 0) contents.remove_prefix(written);
  }
}

/// Renaming onto a link or a device would replace it, where the user meant to write through it.
fs::path resolve_destination(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) cannot_write(path, "it is a folder");
  if (!path.has_filename()) cannot_write(path, "it does not name a file");
  if (!fs::exists(status)) return path;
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

PendingFile::PendingFile(fs::path destination)
    : destination_(std::move(destination)), resolved_(resolve_destination(destination_)) {
  // mkstemp would leave the file private to its owner, whatever the umask.
  std::random_device random;
  temporary_ = resolved_.parent_path() / fmt::format(".minitvm-{:08x}{:08x}", random(), random());
  note_leftover(temporary_.c_str());
  const Descriptor file(temporary_, O_WRONLY | O_CREAT | O_EXCL);
  if (file.is_open()) return;
  drop_leftover(temporary_.c_str());
  cannot_write(destination_, last_system_error());
}

PendingFile::~PendingFile() {
  if (!committed_) unlink(temporary_.c_str());
  drop_leftover(temporary_.c_str());
}

void PendingFile::append(std::string_view contents) {
  Descriptor file(temporary_, O_WRONLY | O_APPEND);
  if (!file.is_open()) cannot_write(destination_, last_system_error());
  write_all(file.number(), contents, destination_);
  if (!file.close()) cannot_write(destination_, last_system_error());
}

void PendingFile::commit() {
  std::error_code error;
  fs::rename(temporary_, resolved_, error);
  if (error) cannot_write(destination_, error.message());
  committed_ = true;
}

ScratchFile::ScratchFile() {
  std::error_code error;
  folder_ = fs::temp_directory_path(error);
  if (error) fail("there is no folder for temporary files: {}; set TMPDIR", error.message());
  std::string name = folder_ / "minitvm-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) cannot_write(folder_, last_system_error());
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { ::close(descriptor_); }

void ScratchFile::append(std::string_view contents) { write_all(descriptor_, contents, folder_); }

void ScratchFile::read(int64_t offset, std::span<char> target) const {
  while (!target.empty()) {
    const ssize_t size = pread(descriptor_, target.data(), target.size(), offset);
    if (size <= 0) cannot_read(folder_, size < 0 ? last_system_error() : "a file there is cut off");
    target = target.subspan(size);
    offset += size;
  }
}

void write_atomically(const fs::path& path, std::string_view contents) {
  PendingFile file(path);
  file.append(contents);
  file.commit();
}

}  // namespace minitvm::io
