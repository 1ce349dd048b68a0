#include "backend/codegen/llvm/lld.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <future>
#include <mutex>

#include "backend/codegen/llvm/generate.h"
#include "support/base/containers.h"
#include "support/base/error.h"

LLD_HAS_DRIVER(coff)
LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(wasm)

namespace minitvm::codegen {
namespace {

/// Passes on what is written to a path. lld writes only to paths, and ends the process if a write
/// fails, as it may on any disk but cannot in a pipe.
class PipeReader {
 public:
  explicit PipeReader(const Sink& sink) {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0) fail("cannot link: {}", std::strerror(errno));
    reading_ = std::async(std::launch::async, read_to_end, ends_[0], sink);
  }
  PipeReader(const PipeReader&) = delete;
  PipeReader& operator=(const PipeReader&) = delete;
  ~PipeReader() {
    if (reading_.valid()) close(ends_[1]);
  }

  std::string path() const { return "/proc/self/fd/" + std::to_string(ends_[1]); }

  /// Throws what the sink threw.
  void finish() {
    close(ends_[1]);
    reading_.get();
  }

 private:
  static void read_to_end(int end, const Sink& sink) {
    std::exception_ptr failure;
    std::array<char, 1 << 16> chunk{};
    for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(end, &chunk, chunk.size()))) > 0;) {
      try {
        if (!failure) sink({chunk.data(), static_cast<size_t>(size)});
      } catch (...) {
        failure = std::current_exception();
      }
    }
    close(end);
    if (failure) std::rethrow_exception(failure);
  }

  std::array<int, 2> ends_{};
  std::future<void> reading_;
};

}  // namespace

void run_lld(const std::function<std::vector<std::string>(const std::string& output)>& command,
             const Sink& sink) {
  // The lock also holds off a fork, whose child would keep the pipe from ending.
  const std::scoped_lock lock(llvm_globals());
  PipeReader output(sink);
  const std::vector<std::string> words = command(output.path());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result =
      lld::lldMain(map_each(words, std::mem_fn(&std::string::c_str)), stream, stream,
                   {{lld::Gnu, &lld::elf::link},
                    {lld::WinLink, &lld::coff::link},
                    {lld::Wasm, &lld::wasm::link}});
  if (result.retCode != 0) fail("cannot link: {}", messages);
  output.finish();
}

}  // namespace minitvm::codegen
