#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "backend/ir/program.h"

namespace minitvm::lower {

inline constexpr int64_t kAlignment = 64;

/// Plans one stretch of memory for buffers that come and go in a known order. Typical sizes decide
/// which buffer lies above which; the offsets then follow from the true sizes, so that the plan
/// holds for every shape.
class Arena {
 public:
  using Handle = size_t;

  Handle acquire(const Dim& bytes);
  void release(Handle buffer);
  /// The buffer's offset is a symbol, to which `finish` gives its value.
  const Symbol& offset(Handle buffer) const { return buffers_[buffer].offset; }

  /// Appends the code that sets the offsets, and gives the total size.
  Dim finish(host::Code& code) const;
  /// The instruction that gets this arena, of the total size, from the context.
  host::Workspace as_workspace(host::Slot slot, const Dim& bytes) const;

 private:
  struct Buffer {
    Symbol offset;
    Dim bytes;
    int64_t typical_offset = 0;
    int64_t typical_bytes = 0;
    /// The buffers that were directly below this one while both were live.
    std::vector<Handle> below;
  };

  using Live = std::map<int64_t, Handle>;
  /// A gap is a size and an offset.
  using Gap = std::pair<int64_t, int64_t>;

  /// The room that is free just below a live buffer, or above them all.
  Gap gap_below(Live::const_iterator above) const;

  std::vector<Buffer> buffers_;
  /// The live buffers, by their typical offsets.
  Live live_;
  std::set<Gap> gaps_{gap_below(live_.end())};
};

}  // namespace minitvm::lower
