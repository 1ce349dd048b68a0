#pragma once

// A chain is a run of stages that lead up to a consumer, and that can be computed a few rows at a
// time as the consumer needs them. What passes between them then never leaves the cache. Attention
// is a chain, and so is a pointwise convolution before a depthwise one.

#include <optional>

#include "backend/schedule/rules/builder.h"

namespace minitvm::schedule {

/// The stages, not yet scheduled or placed, that are read only by the `consumers` and by each
/// other, and always at positions that move with the reader's rows. Consumers come first.
Names chain_before(const ScheduleBuilder& builder, const Names& consumers);

/// Decides whether the chain that makes an operand of `sum` runs inside it, tile by tile. It says
/// no if the chain has no reduction, since that is then no more than a copy.
bool choose_chaining(ScheduleBuilder& builder, const Name& sum, const kernel::Buffer& operand,
                     const Names& chain);

/// Whether some stage of the chain is a sliding window over the rows of an image.
bool has_window(const ScheduleBuilder& builder, const Names& chain);

/// Computes the chain in a loop. If that loop steps through the rows of a `strip` one by one, a
/// stage that is read through a window becomes a line buffer, and the stages before it make one row
/// at a time.
void place_chain(ScheduleBuilder& builder, const Names& chain, LoopRef place,
                 std::optional<LoopRef> strip = std::nullopt);

/// How many rows of an image a task with line buffers takes. Each strip computes the rows around it
/// again, so strips are tall. `others` is how many tasks there are for each strip.
int64_t choose_strip(ScheduleBuilder& builder, const Name& sum, const Dim& height, int64_t others);

}  // namespace minitvm::schedule
