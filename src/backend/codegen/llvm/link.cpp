#include "backend/codegen/llvm/link.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <llvm/Object/ArchiveWriter.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <future>
#include <memory>
#include <mutex>

#include "backend/codegen/llvm/weights_section.h"
#include "runtime/embedded.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/io/file.h"

LLD_HAS_DRIVER(elf)

namespace minitvm::codegen {
namespace {

/// Gathers what is written to a path. lld writes only to paths, and ends the process if a write
/// fails, as it may on any disk but cannot in a pipe.
class PipeReader {
 public:
  PipeReader() {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0) fail("cannot link: {}", std::strerror(errno));
    contents_ = std::async(std::launch::async, read_to_end, ends_[0]);
  }
  PipeReader(const PipeReader&) = delete;
  PipeReader& operator=(const PipeReader&) = delete;
  ~PipeReader() {
    if (contents_.valid()) close(ends_[1]);
  }

  std::string path() const { return "/proc/self/fd/" + std::to_string(ends_[1]); }

  std::string finish() {
    close(ends_[1]);
    return contents_.get();
  }

 private:
  static std::string read_to_end(int end) {
    std::string contents;
    std::array<char, 1 << 16> chunk{};
    for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(end, &chunk, chunk.size()))) > 0;) {
      contents.append(chunk.data(), size);
    }
    close(end);
    return contents;
  }

  std::array<int, 2> ends_{};
  std::future<std::string> contents_;
};

/// Puts the objects in one archive, since a large model has more of them than a process may open
/// files.
void write_archive(io::MemoryFile& file, const std::vector<std::string>& objects) {
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string& object : objects)
    members.emplace_back(llvm::MemoryBufferRef(object, "part"));
  auto archive = llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NoSymtab,
                                            llvm::object::Archive::K_GNU, true, false);
  if (!archive) internal_error(llvm::toString(archive.takeError()));
  file.append((*archive)->getBuffer());
}

}  // namespace

std::shared_mutex& llvm_globals() {
  static std::shared_mutex mutex;
  // The child of a fork has a new thread id, so it cannot unlock what its parent locked.
  [[maybe_unused]] static const int kHandlers = pthread_atfork(
      [] { mutex.lock(); }, [] { mutex.unlock(); }, [] { std::construct_at(&mutex); });
  return mutex;
}

LibraryImage link(const std::vector<std::string>& objects, const Tensor& weights,
                  Architecture architecture) {
  // The weights go after everything else, so that no reference within the code has to reach across
  // them.
  constexpr std::string_view kLayout = "SECTIONS { .weights : { *(.weights) } } INSERT AFTER .bss;";
  std::deque<io::MemoryFile> files;
  files.emplace_back(kLayout);
  write_archive(files.emplace_back(), objects);
  files.emplace_back(weights_placeholder(weights.bytes(), architecture));
  const auto fixed = architecture == Architecture::X86_64
                         ? std::array{mt_runtime_x86_64, mt_libc_x86_64, mt_libm_x86_64}
                         : std::array{mt_runtime_aarch64, mt_libc_aarch64, mt_libm_aarch64};
  for (const mt_file& file : fixed) files.emplace_back(std::string_view(file.data, file.size));

  // The lock also holds off a fork, whose child would keep the pipe from ending.
  const std::scoped_lock lock(llvm_globals());
  PipeReader output;
  // The System V hash table is the one that renaming a library's functions rebuilds.
  const auto words =
      joined<std::string>({"ld.lld", "-shared", "-Bsymbolic", "-z", "defs", "-z", "now",
                           "--hash-style=sysv", "--gc-sections", "--threads=1",
                           "--no-mmap-output-file", "--whole-archive", "-o", output.path(), "-T"},
                          map_each(files, [](const auto& file) { return file.path().string(); }));
  const auto arguments = map_each(words, std::mem_fn(&std::string::c_str));

  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    fail("cannot link: {}", messages);
  }
  return with_weights(output.finish(), weights);
}

}  // namespace minitvm::codegen
