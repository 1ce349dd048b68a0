#pragma once

// The default schedule on a CPU. It has seven rules, each in a file of its own: for contractions,
// for products in blocks, for Winograd's method, for attention, for work on each matrix of a batch,
// for sliding windows, and for everything else, row by row. In all of them `root` is the stage
// whose loops are outermost. Where there is a reduction `sum`, the root is its epilogue, which
// reads it elementwise.

#include "backend/schedule/rules/builder.h"

namespace minitvm::schedule {

/// WebAssembly's engines do all the loads in a loop's body before any of its arithmetic. Each load
/// then takes a register, so such a body must be short.
inline bool loads_early(const Machine& machine) {
  return machine.architecture() == Architecture::Wasm32;
}

/// A chain makes this many rows of a matrix at a time. They fit the cache, and the number is a
/// multiple of most tiles' heights.
inline constexpr int64_t kOwnRows = 24;

/// Picks the rule for a stage that none has scheduled yet. The rule may take producers along.
void schedule_on_cpu(ScheduleBuilder& builder, const Name& root, bool with_winograd);

/// Schedules `sum` as a contraction, and says whether it did.
bool try_schedule_product(ScheduleBuilder& builder, const Name& root, const Name& sum);

/// Schedules `sum` if it scales and adds up the integer sums of blocks, and says whether it did.
bool try_schedule_blocks(ScheduleBuilder& builder, const Name& root, const Name& sum);

/// Says whether Winograd's method is chosen for `sum`, which here may also be the root itself. If
/// so, only the filter's transform and the products are left to be scheduled.
bool try_schedule_winograd(ScheduleBuilder& builder, const Name& root, const Name& sum);

/// This is `try_schedule_winograd` for the gradient of a filter. It schedules the root too.
bool try_schedule_winograd_gradient(ScheduleBuilder& builder, const Name& root, const Name& sum);

void schedule_attention(ScheduleBuilder& builder, const Name& root, const Name& softmax);

/// Schedules the whole kernel if it does several products on each matrix of a batch, and says
/// whether it did.
bool try_schedule_matrices(ScheduleBuilder& builder, const Name& root);

void schedule_windows(ScheduleBuilder& builder, const Name& root, const Name& sum);

/// Schedules a stage row by row, together with the producers that work on the same rows.
void schedule_rows(ScheduleBuilder& builder, const Name& root);

/// Schedules an elementwise stage that reads a large filter with its axes reversed, and says
/// whether it did.
bool try_schedule_turned_filter(ScheduleBuilder& builder, const Name& root);

// ---- The other rules use these parts of the rule for rows.

/// Whether a reduction's vectors should lie along its last reduction axis, as for the sum of a
/// row, rather than along its last spatial axis.
bool vectorizes_reduction_axis(const ScheduleBuilder& builder, const Name& name);

/// Computes a stage inside a consumer's loop and vectorizes it, leaving its first `fixed` axes
/// alone.
void schedule_inside(ScheduleBuilder& builder, const Name& stage, const LoopRef& place,
                     size_t fixed);

}  // namespace minitvm::schedule
