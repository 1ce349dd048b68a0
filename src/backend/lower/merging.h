#pragma once

// The second phase of fusion, which joins a kernel to the only one that reads it.

#include "backend/lower/fusion.h"

namespace minitvm::lower {

/// Makes one kernel of two products, where the first makes the left operand of the second and that
/// operand is large: attention's scores, or an activation that overflows the cache. Whether the
/// kernel then runs tile by tile is a decision of its schedule, and so is open to the tuner.
void chain_products(const Fusion& fusion, const Machine& machine, Placements& placements);

/// Lets an elementwise kernel also write the results that it would otherwise read back. Adam thus
/// updates a weight and both of its moments in one pass.
void share_outputs(const Fusion& fusion, Placements& placements);

/// If a value is needed both as it is and rounded, as a residual stream is, its kernel stores both.
void round_in_producers(const Fusion& fusion, Placements& placements);

}  // namespace minitvm::lower
