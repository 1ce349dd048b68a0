#pragma once

// Bounds inference: which part of a stage one iteration of its consumer needs.

#include <vector>

#include "backend/ir/expr.h"

namespace minitvm::schedule {

/// The part of one axis that a stage computes at a time.
struct Span {
  Dim start;
  Dim extent;
  /// If this is not 0, the buffer is circular along the axis, and has this many places.
  int64_t fold = 0;

  Dim stored_extent() const { return fold != 0 ? fold : extent; }
  /// Where the buffer has the element that lies `offset` after the start.
  Dim place_of(const Dim& offset) const { return fold != 0 ? mod(start + offset, fold) : offset; }
};
using Region = std::vector<Span>;

/// Whether the claim follows from one of the facts. False means only that no proof was found.
bool is_implied(const Condition& claim, const std::vector<Condition>& facts);

/// The box around all that the loads read, for given values of the `fixed` variables. The `facts`
/// hold wherever the loads are made.
Region region_read(const std::vector<kernel::Access>& loads, const SymbolSet& fixed,
                   const std::vector<Condition>& facts);

/// Turns a region that slides along one axis as a loop runs into a line buffer. The first iteration
/// computes all of it, and each later one only what is new. Any other region stays as it is.
Region as_line_buffer(Region region, const Symbol& loop);

/// Gives i for an index of the form min(i, last), and otherwise nothing. A register tile that
/// overhangs its stage reads its spare rows in that way.
std::optional<Dim> unclamped(const Dim& index, const Dim& last);

}  // namespace minitvm::schedule
