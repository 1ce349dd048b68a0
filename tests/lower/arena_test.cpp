#include "backend/lower/arena.h"

#include <gtest/gtest.h>

#include <random>

#include "support/sweep.h"

namespace minitvm::lower {
namespace {

/// Runs the code that sets an arena's offsets, which adds them to `values`. Gives the total size.
int64_t place_buffers(const Arena& arena, Substitution& values) {
  host::Code code;
  const Dim total = arena.finish(code);
  for (const host::Instruction& instruction : code) {
    const auto& [to, from] = std::get<host::Assign>(instruction.kind);
    values.insert_or_assign(to.symbols.at(0), substitute(from.dims.at(0), values));
  }
  return substitute(total, values).as_constant().value();
}

/// A buffer is live from the step `first` until just before the step `end`.
struct Tenancy {
  Arena::Handle handle;
  Dim bytes;
  int first;
  int end = INT32_MAX;
};

std::vector<Tenancy> use_at_random(Arena& arena, const Dims& units, std::mt19937& random) {
  std::vector<Tenancy> all;
  std::vector<size_t> live;
  for (int step = 0; step < 40; ++step) {
    if (!live.empty() && random() % 5 < 2) {
      const auto leaving = live.begin() + static_cast<ptrdiff_t>(random() % live.size());
      arena.release(all[*leaving].handle);
      all[*leaving].end = step;
      live.erase(leaving);
    } else {
      const Dim& unit = units[random() % units.size()];
      const Dim bytes = unit * static_cast<int64_t>(random() % 100);
      live.push_back(all.size());
      all.push_back({arena.acquire(bytes), bytes, step});
    }
  }
  return all;
}

TEST(Arena, LiveBuffersAreAlignedAndNeverOverlapWhateverTheSizesTurnOutToBe) {
  const Symbol m("m");
  const Symbol n("n");
  for (const int seed : seeds(100, 5000)) {
    std::mt19937 random(seed);
    Arena arena;
    const auto all = use_at_random(arena, {1, 50, m, n, Dim(m) * n, Dim(n) + 3}, random);
    for (const auto& [rows, columns] : {std::pair{0, 1}, {1, 5000}, {5000, 1}, {130, 130}}) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", m " << rows << ", n " << columns);
      Substitution values{{m, rows}, {n, columns}};
      const int64_t total = place_buffers(arena, values);
      std::vector<std::pair<int64_t, int64_t>> spans;
      for (const Tenancy& buffer : all) {
        const int64_t start = values.at(arena.offset(buffer.handle)).as_constant().value();
        const int64_t end = start + substitute(buffer.bytes, values).as_constant().value();
        ASSERT_TRUE(start >= 0 && start % kAlignment == 0 && end <= total);
        for (size_t earlier = 0; earlier < spans.size(); ++earlier) {
          if (all[earlier].end < buffer.first) continue;
          ASSERT_LE(std::min(end, spans[earlier].second), std::max(start, spans[earlier].first));
        }
        spans.emplace_back(start, end);
      }
    }
  }
}

TEST(Arena, AChainNeedsRoomForOnlyTwoBuffersAtAnySize) {
  const Symbol n("n");
  Arena arena;
  Arena::Handle last = arena.acquire(Dim(n) * kAlignment);
  for (int i = 0; i < 20; ++i) {
    arena.release(std::exchange(last, arena.acquire(Dim(n) * kAlignment)));
  }
  for (const int64_t size : {1, 100'000}) {
    Substitution values{{n, size}};
    EXPECT_EQ(place_buffers(arena, values), 2 * size * kAlignment);
  }
}

TEST(Arena, NeighbouringGapsHoldOneLargerBuffer) {
  Arena arena;
  const Arena::Handle first = arena.acquire(1024);
  const Arena::Handle second = arena.acquire(1024);
  arena.acquire(1024);
  arena.release(first);
  arena.release(second);
  arena.acquire(2048);
  Substitution values;
  EXPECT_EQ(place_buffers(arena, values), 3072);
}

}  // namespace
}  // namespace minitvm::lower
