#pragma once

#include <utility>
#include <vector>

#include "backend/lower/arena.h"

namespace minitvm::lower {

/// Plans the buffers of one region whose sizes are found only while it runs, as the length of
/// synthesized speech is. The first buffer that needs some such sizes opens an arena, and all later
/// ones that need no others join it. The arena is one reference-counted block, which lasts until
/// its last buffer is released.
class LateArenas {
 public:
  struct Handle {
    size_t arena;
    Arena::Handle buffer;
  };

  /// `code` is that of the region, to which the caller is appending.
  explicit LateArenas(host::Code& code) : code_(code) {}

  /// `sizes` are the symbols of `bytes` that were unknown when the function started. A new arena
  /// takes the `spare` slot.
  std::pair<host::Address, Handle> acquire(const Dim& bytes, const SymbolSet& sizes,
                                           host::Slot spare);
  void release(const Handle& handle);
  /// Call this after emitting a branch whose bodies have released buffers.
  void keep_through_last_instruction();

  /// Makes a check on these sizes before an arena that depends on them is allocated, since it may
  /// be what rules out an enormous size. Says whether there is such an arena.
  bool try_check_early(const host::Check& check, const SymbolSet& sizes);

  /// Inserts the allocations and releases into the code, once that is complete.
  void finish();

 private:
  struct Late {
    SymbolSet sizes;
    host::Slot slot;
    /// The positions in the code at which its first buffer starts, and its last ends.
    size_t first;
    size_t last = first;
    Arena arena = {};
    host::Code checks = {};
  };

  Late* find(const SymbolSet& sizes);

  host::Code& code_;
  std::vector<Late> arenas_;
};

}  // namespace minitvm::lower
