#pragma once

#include <algorithm>
#include <cstddef>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "support/base/error.h"
#include "support/base/fork_safe_mutex.h"

namespace minitvm {

/// Keeps the most recently used few of some values that are slow to make. Any number of threads may
/// use it. No lock is held while a value is made or destroyed, so a thread waits only for the value
/// that it asked for. A value that is evicted lives on for as long as a caller holds it.
template <class Key, class Value>
class LruCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  /// Returns a finished value whose key the predicate accepts, or null. It never waits for one.
  template <class Predicate>
  Pointer find_if(const Predicate& accepts) {
    const std::scoped_lock lock(fork_safe_mutex());
    return use_finished(accepts);
  }

  /// Returns the key's value, and calls `make` for it unless it is here or another thread is making
  /// it. A failure is never kept. An Error from `make` is thrown in every thread that was waiting.
  /// Any other exception, such as an interrupt, may concern the making thread alone, so after one
  /// the waiting threads try for themselves.
  template <class Make>
  Pointer find_or_make(const Key& key, const Make& make) {
    while (true) {
      std::unique_lock lock(fork_safe_mutex());
      if (Pointer value = use_finished([&](const Key& other) { return other == key; }))
        return value;
      const auto pending = std::ranges::find(pending_, key, &Entry::key);
      if (pending == pending_.end()) return make_and_keep(key, make, lock);
      const std::shared_future<Outcome> future = pending->outcome;
      lock.unlock();
      const Outcome& outcome = future.get();
      if (outcome.value) return outcome.value;
      if (outcome.error) throw Error(*outcome.error);
    }
  }

 private:
  struct Outcome {
    Pointer value;
    std::optional<std::string> error;
  };
  struct Entry {
    Key key;
    std::shared_future<Outcome> outcome;
    Pointer value;
  };
  using Entries = std::list<Entry>;

  template <class Predicate>
  Pointer use_finished(const Predicate& accepts) {
    const auto found = std::ranges::find_if(finished_, accepts, &Entry::key);
    if (found == finished_.end()) return nullptr;
    finished_.splice(finished_.begin(), finished_, found);
    return found->value;
  }

  template <class Make>
  Pointer make_and_keep(const Key& key, const Make& make, std::unique_lock<std::mutex>& lock) {
    std::promise<Outcome> promise;
    const auto entry = pending_.insert(pending_.end(), {key, promise.get_future().share()});
    lock.unlock();
    try {
      Pointer value = make();
      finish(entry, promise, {.value = value});
      return value;
    } catch (const Error& error) {
      finish(entry, promise, {.error = error.what()});
      throw;
    } catch (...) {
      finish(entry, promise, {});
      throw;
    }
  }

  void finish(Entries::iterator entry, std::promise<Outcome>& promise, Outcome outcome) {
    Entries dropped;  // It is declared before the lock, so that it is destroyed after the unlock.
    const std::scoped_lock lock(fork_safe_mutex());
    entry->value = outcome.value;
    Entries& destination = entry->value ? finished_ : dropped;
    destination.splice(destination.begin(), pending_, entry);
    if (finished_.size() > capacity_) dropped.splice(dropped.end(), finished_, --finished_.end());
    promise.set_value(std::move(outcome));
  }

  size_t capacity_;
  /// The most recently used entry is first.
  Entries finished_;
  /// An entry that is still being made cannot be evicted, and does not count towards the capacity.
  Entries pending_;
};

}  // namespace minitvm
