#pragma once

// Transforms refer to stages and loops by name. A stage starts with one loop for each axis, named
// like it, and these functions give the names of what transforms add. Stored schedules hold such
// names, so they must not change.

#include <cstdint>
#include <string>
#include <vector>

namespace minitvm::schedule {

using Name = std::string;
using Names = std::vector<Name>;

/// One loop of one stage.
struct LoopRef {
  Name stage;
  Name loop;

  /// The spelling that schedules use, such as "C:i".
  Name path() const { return stage + ":" + loop; }
  bool operator==(const LoopRef&) const = default;
};

/// Splitting a loop gives outer(loop) around inner(loop).
inline Name outer(const Name& loop) { return loop + "o"; }
inline Name inner(const Name& loop) { return loop + "i"; }

/// These name the stages that cache_read, cache_write, rfactor and pack add.
inline Name copied(const Name& stage, const Name& buffer) { return stage + "." + buffer; }
inline Name cached(const Name& stage) { return stage + ".cache"; }
inline Name partial(const Name& stage) { return stage + ".partial"; }
inline Name packed(const Name& stage, int64_t load) {
  return stage + ".pack" + std::to_string(load);
}

}  // namespace minitvm::schedule
