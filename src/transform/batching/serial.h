#pragma once

// Some work has no batched form: a recursive call, a pack, or a tensor whose size depends on the
// example. It is gathered into runs of nodes, which a loop then applies to one example at a time.

#include "graph/ir/ir.h"
#include "transform/batching/variation.h"

namespace minitvm::batching {

/// The tag of a composite whose region is such a run. It has no operands, and its results are the
/// very values that its region gives, so it exists only for the batching rule to find.
inline constexpr std::string_view kEachExample = "each_example";

/// Wraps each run, which lasts until nothing ragged that it made is needed. The region's results
/// must not be ragged.
void wrap_serial_runs(ir::Region& region, const Variation& varies, const Dim& size);

}  // namespace minitvm::batching
