#include "codegen/llvm/link.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <llvm/Object/ArchiveWriter.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>

#include "base/containers.h"
#include "base/error.h"
#include "codegen/llvm/weights_section.h"
#include "runtime/embedded.h"

LLD_HAS_DRIVER(elf)

namespace minitvm::codegen {
namespace {

/// A file with a path but no place on disk, so that nothing is left behind by a crash.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("minitvm", MFD_CLOEXEC)) {
    if (descriptor_ < 0) fail("cannot make a temporary file: {}", std::strerror(errno));
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  void append(const void* data, size_t size) const {
    for (size_t done = 0; done < size;) {
      const ssize_t written =
          write(descriptor_, static_cast<const char*>(data) + done, size - done);
      if (written < 0) fail("cannot write a temporary file: {}", std::strerror(errno));
      done += written;
    }
  }
  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

/// Another name for a file's place. lld would put random digits for each '%' in its folder's.
class PlainPath {
 public:
  explicit PlainPath(const std::filesystem::path& path)
      : folder_(open(absolute(path).parent_path().c_str(), O_PATH | O_CLOEXEC)),
        name_(path.filename()) {
    if (folder_ < 0) fail("cannot link {}: {}", path.string(), std::strerror(errno));
  }
  PlainPath(const PlainPath&) = delete;
  PlainPath& operator=(const PlainPath&) = delete;
  ~PlainPath() { close(folder_); }

  std::string path() const { return fmt::format("/proc/self/fd/{}/{}", folder_, name_); }

 private:
  int folder_;
  std::string name_;
};

/// The objects in one archive, since a large model has more parts than a process may open files.
void write_archive(const MemoryFile& file, const std::vector<std::string>& objects) {
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string& object : objects)
    members.emplace_back(llvm::MemoryBufferRef(object, "part"));
  auto archive = llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NoSymtab,
                                            llvm::object::Archive::K_GNU, true, false);
  if (!archive) internal_error(llvm::toString(archive.takeError()));
  file.append((*archive)->getBufferStart(), (*archive)->getBufferSize());
}

}  // namespace

std::shared_mutex& llvm_globals() {
  static std::shared_mutex mutex;
  // The child of a fork has a new thread id, so it cannot unlock what its parent locked.
  [[maybe_unused]] static const int kHandlers = pthread_atfork(
      [] { mutex.lock(); }, [] { mutex.unlock(); }, [] { std::construct_at(&mutex); });
  return mutex;
}

void link(const std::vector<std::string>& objects, std::span<const std::byte> weights,
          Architecture architecture, const std::filesystem::path& path) {
  // After everything else, so that no reference within the code has to reach across the weights.
  constexpr std::string_view kLayout = "SECTIONS { .weights : { *(.weights) } } INSERT AFTER .bss;";
  std::deque<MemoryFile> files;
  files.emplace_back().append(kLayout.data(), kLayout.size());
  write_archive(files.emplace_back(), objects);
  const std::string placeholder = weights_placeholder(weights.size(), architecture);
  files.emplace_back().append(placeholder.data(), placeholder.size());
  const auto fixed = architecture == Architecture::X86_64
                         ? std::array{mt_runtime_x86_64, mt_libc_x86_64, mt_libm_x86_64}
                         : std::array{mt_runtime_aarch64, mt_libc_aarch64, mt_libm_aarch64};
  for (const mt_file& file : fixed) files.emplace_back().append(file.data, file.size);

  const PlainPath output(path);
  // The System V hash table is the one that renaming a library's functions rebuilds.
  const auto words =
      joined<std::string>({"ld.lld", "-shared", "-Bsymbolic", "-z", "defs", "-z", "now",
                           "--hash-style=sysv", "--gc-sections", "--threads=1",
                           "--no-mmap-output-file", "--whole-archive", "-o", output.path(), "-T"},
                          map_each(files, std::mem_fn(&MemoryFile::path)));
  const auto arguments = map_each(words, std::mem_fn(&std::string::c_str));

  const std::scoped_lock lock(llvm_globals());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    fail("cannot link {}: {}", path.string(), messages);
  }
  fill_weights(path, weights);
}

}  // namespace minitvm::codegen
