// Threads here are put in order by events. A cache that waits where it must not makes a test hang.

#include "support/base/lru_cache.h"

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <future>
#include <latch>
#include <utility>
#include <vector>

namespace minitvm {
namespace {

/// A key that reports being compared. The cache compares keys under its lock, so after that event
/// the asking thread is sure to get the outcome of the entry that it has found.
struct WatchedKey {
  int number = 0;
  std::shared_ptr<std::function<void()>> on_compare;

  bool operator==(const WatchedKey& other) const {
    for (const WatchedKey* key : {this, &other}) {
      if (key->on_compare && *key->on_compare) std::exchange(*key->on_compare, nullptr)();
    }
    return number == other.number;
  }
};

using NumberCache = LruCache<WatchedKey, int>;

class LruCacheTest : public testing::Test {
 protected:
  static constexpr int kWaiters = 4;

  NumberCache::Pointer get(const WatchedKey& key) {
    return cache.find_or_make(key, [&] {
      ++values_made;
      return std::make_shared<int>(10 * key.number);
    });
  }

  bool has(int number) {
    return cache.find_if([&](const WatchedKey& key) { return key.number == number; }) != nullptr;
  }

  /// Returns once another thread is making the value. That thread calls `then` after `may_finish`.
  std::future<NumberCache::Pointer> start_making(int number, std::function<int()> then) {
    auto maker = std::async(std::launch::async, [this, number, then] {
      return cache.find_or_make({number}, [&] {
        has_started.count_down();
        may_finish.wait();
        return std::make_shared<int>(then());
      });
    });
    has_started.wait();
    return maker;
  }

  /// Returns once several threads have found the only entry, which is still being made.
  std::vector<std::future<NumberCache::Pointer>> start_waiting(int number) {
    std::vector<std::future<NumberCache::Pointer>> waiters;
    for (int i = 0; i < kWaiters; ++i) {
      const WatchedKey key{
          number, std::make_shared<std::function<void()>>([this] { are_waiting.count_down(); })};
      waiters.push_back(std::async(std::launch::async, [this, key] { return get(key); }));
    }
    are_waiting.wait();
    return waiters;
  }

  NumberCache cache{2};
  std::atomic<int> values_made = 0;
  std::latch has_started{1};
  std::latch are_waiting{kWaiters};
  std::latch may_finish{1};
};

TEST_F(LruCacheTest, EvictsTheLeastRecentlyUsed) {
  for (const int number : {1, 2, 1, 3}) EXPECT_EQ(*get({number}), 10 * number);
  EXPECT_EQ(values_made, 3);
  EXPECT_FALSE(has(2));
  EXPECT_TRUE(has(3));
  EXPECT_TRUE(has(1));  // Finding it counts as a use too.
  get({4});
  EXPECT_FALSE(has(3));
  EXPECT_TRUE(has(1));
}

TEST_F(LruCacheTest, AnEvictedValueLivesUntilItsLastUserIsDone) {
  NumberCache::Pointer held = get({1});
  const std::weak_ptr watched = held;
  get({2});
  get({3});
  EXPECT_FALSE(has(1));
  EXPECT_EQ(*held, 10);
  held.reset();
  EXPECT_TRUE(watched.expired());
}

TEST_F(LruCacheTest, DestroysAnEvictedValueWithoutTheLock) {
  bool found_another = false;
  cache.find_or_make({1}, [&] {
    return NumberCache::Pointer(new int(), [&](const int* value) {
      found_another = has(2);
      delete value;
    });
  });
  get({2});
  get({3});
  EXPECT_TRUE(found_another);
}

TEST_F(LruCacheTest, ThreadsThatNeedOneValueMakeItOnce) {
  auto maker = start_making(1, [] { return 7; });
  auto waiters = start_waiting(1);
  may_finish.count_down();
  const NumberCache::Pointer value = maker.get();
  for (auto& waiter : waiters) EXPECT_EQ(waiter.get(), value);
  EXPECT_EQ(values_made, 0);
}

TEST_F(LruCacheTest, OtherValuesComeAndGoWhileOneIsBeingMade) {
  get({2});
  auto maker = start_making(1, [] { return 7; });
  EXPECT_FALSE(has(1));
  for (const int number : {2, 3, 4, 5}) EXPECT_EQ(*get({number}), 10 * number);
  may_finish.count_down();
  EXPECT_EQ(*maker.get(), 7);
  EXPECT_EQ(*get({1}), 7);
}

TEST_F(LruCacheTest, AnErrorReachesEveryWaiterAndIsNotKept) {
  auto maker = start_making(1, []() -> int { fail("no luck"); });
  auto waiters = start_waiting(1);
  may_finish.count_down();
  waiters.push_back(std::move(maker));
  for (auto& waiter : waiters) {
    try {
      waiter.get();
      ADD_FAILURE() << "a thread got a value";
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "no luck");
    }
  }
  EXPECT_EQ(values_made, 0);
  EXPECT_EQ(*get({1}), 10);
}

TEST_F(LruCacheTest, AWaiterTakesOverFromAThreadThatIsInterrupted) {
  struct Interrupt {};
  auto maker = start_making(1, []() -> int { throw Interrupt(); });
  auto waiters = start_waiting(1);
  may_finish.count_down();
  EXPECT_THROW(maker.get(), Interrupt);
  for (auto& waiter : waiters) EXPECT_EQ(*waiter.get(), 10);
  EXPECT_EQ(values_made, 1);
}

}  // namespace
}  // namespace minitvm
