#include "digests.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <string_view>
#include <thread>

#include "compile/library/host.h"
#include "runtime/cores.h"
#include "support/base/hash.h"

namespace minitvm::python {

std::vector<std::string> digests(const std::vector<MemoryRange>& ranges, int threads) {
  constexpr size_t kPieceBytes = 1 << 20;
  // Starting a thread takes about as long as hashing one piece.
  constexpr size_t kBytesPerThread = 4 * kPieceBytes;
  static const int kCores = mt_available_cores("");

  struct Piece {
    size_t range = 0;
    std::string_view bytes;
    std::string hash;
  };
  std::vector<Piece> pieces;
  size_t total = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives addresses as integers.
    const std::string_view bytes(reinterpret_cast<const char*>(ranges[i].first), ranges[i].second);
    for (size_t start = 0; start < bytes.size(); start += kPieceBytes) {
      pieces.push_back({i, bytes.substr(start, kPieceBytes)});
    }
    total += bytes.size();
  }

  std::atomic<size_t> next = 0;
  std::function<void()> work = [&] {
    for (size_t i = next++; i < pieces.size(); i = next++) pieces[i].hash = digest(pieces[i].bytes);
  };
  const size_t wanted = std::min<size_t>(threads == 0 ? kCores : threads, total / kBytesPerThread);
  if (const mt_team team = lent_threads(); team != nullptr && wanted > 1) {
    team([](void* job) { (*static_cast<std::function<void()>*>(job))(); }, &work, threads, 0);
  } else {
    std::vector<std::jthread> others;
    while (others.size() + 1 < wanted) others.emplace_back(work);
    work();
  }

  std::vector<std::string> results(ranges.size());
  for (const Piece& piece : pieces) results[piece.range] += piece.hash;
  return results;
}

}  // namespace minitvm::python
