#pragma once

// The default schedule on a GPU. Like that of a CPU, it also defines the space that is searched.

#include "backend/schedule/default_rules.h"

namespace minitvm::schedule {

inline constexpr int64_t kWarp = 32;
inline constexpr int64_t kBlockThreads = 256;
/// Enough for each multiprocessor of a large GPU to have one.
inline constexpr int64_t kEnoughBlocks = 128;

/// A GPU has arithmetic to spare, so elementwise stages are redone wherever they are read.
void inline_elementwise(Draft& draft);

/// A root stage, with the reductions that can share its blocks.
void schedule_grid(Draft& draft, const Name& root);

/// Whether it is a sum of products in which each factor is shared by many points.
bool is_tiled_product(const kernel::Stage& stage);
/// `root` reads such a `sum` point for point. Says false if it has left both to be scheduled.
bool try_schedule_block_product(Draft& draft, const Name& root, const Name& sum);

/// Fuses neighbouring loops, and gives the name of the result.
Name fuse_all(Draft& draft, const Name& stage, const Names& loops);

/// All of a block's threads fill a tile in shared memory, with neighbours along `fast`.
struct Fetch {
  ComputeAt place;
  Name slow;
  Name fast;
  int64_t elements;
  int64_t threads;
};
void fetch_together(Draft& draft, const Fetch& fetch);

}  // namespace minitvm::schedule
