#pragma once

// The default schedule on a GPU. gpu_product.cpp has the rule for matrix products and convolutions,
// gpu_attention.cpp that for attention, and gpu_grid.cpp the rules for everything else.

#include "backend/schedule/rules/builder.h"

namespace minitvm::schedule {

inline constexpr int64_t kBlockThreads = 256;
/// This many blocks give one to each multiprocessor of a large GPU.
inline constexpr int64_t kEnoughBlocks = 128;
/// A product with fewer rows or columns than this gains nothing from tiles.
inline constexpr int64_t kLeastSide = 8;

/// A GPU has arithmetic to spare, so elementwise stages are recomputed wherever they are read.
void inline_elementwise(ScheduleBuilder& builder);

/// Schedules a stage that no rule has taken yet, with the reductions that can share its blocks.
void schedule_on_gpu(ScheduleBuilder& builder, const Name& root);

/// Whether the stage is a sum of products in which many points share each operand's elements.
bool is_tiled_product(const Plan& plan, const kernel::Stage& stage);
/// Schedules such a `sum` and its epilogue `root`. If it chooses a split-K, it returns false, and
/// leaves the root, the sum and the new stage of partial sums to be scheduled.
bool try_schedule_gpu_product(ScheduleBuilder& builder, const Name& root, const Name& sum);

/// How many queries, and how many keys, a block of threads takes at a time.
int64_t attention_side(const kernel::Stage& softmax);
void schedule_gpu_attention(ScheduleBuilder& builder, const Name& root, const Name& softmax);
/// Shares the points of a stage that is computed inside a block among that block's threads.
void schedule_within_block(ScheduleBuilder& builder, const Name& stage);

/// All of a block's threads copy a tile into shared memory together.
struct CooperativeFetch {
  /// The stage that makes the copy, and where it is computed.
  Name stage;
  LoopRef place;
  /// The tile's two axes. Neighbouring threads lie along `fast`, so their loads are coalesced.
  Name slow;
  Name fast;
  int64_t elements;
  int64_t threads;
};
void schedule_fetch(ScheduleBuilder& builder, const CooperativeFetch& fetch);

}  // namespace minitvm::schedule
