#pragma once

// Adding floats one after another loses accuracy in proportion to their number: ten million terms
// of 0.1 come out 9% too high in float32. A long sum therefore runs in blocks. Between two blocks
// the accumulator moves into a running total, and keeps what that addition rounded away, as in
// Kahan's method:
//
//   sum = 0; total = 0
//   for block:
//     next = total + sum; sum -= next - total; total = next
//     for k in block: sum += term(k)
//   sum += total
//
// The error is then that of one block, whatever the length, and the hot loop is unchanged. This
// happens under every schedule, so neither the tuner nor a user can trade the accuracy away.

#include <functional>
#include <optional>

#include "backend/schedule/domain.h"

namespace minitvm::schedule {

/// The statements that make one stage's sum accurate. They go into its loops only after other
/// stages have been placed there, since those find their loops by the variables.
struct Compensation {
  /// This is the stage's outermost reduction loop. `start` goes before it and `finish` after.
  Symbol outermost;
  kernel::Block start;
  kernel::Block finish;
  /// This loop is cut into blocks of `length` iterations, and `carry` goes before each.
  Symbol blocked;
  int64_t length = 1;
  kernel::Block carry;
  kernel::Buffers locals;
};

/// Puts statements inside the spatial loops among some of a stage's loops.
using OverPoints = std::function<kernel::Block(const Leaves& loops, const kernel::Block& body)>;

/// `loops` are the stage's from its first reduction loop on, and `sum` is its accumulator there.
/// The result is empty unless the stage is a sum of floats that may be long.
std::optional<Compensation> compensation_for(const kernel::Stage& stage, const Leaves& loops,
                                             const kernel::Access& sum, bool is_on_device,
                                             const OverPoints& over_points);

/// Rewrites the statements of the two loops, which may be one.
void compensate(const Compensation& compensation, kernel::Stmt& outermost, kernel::Stmt& blocked);

}  // namespace minitvm::schedule
