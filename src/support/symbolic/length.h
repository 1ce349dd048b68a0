#pragma once

// A Dim is a tree, so each operation that uses one twice doubles its length. These functions keep a
// long chain of such operations from growing without bound.

#include <cstddef>

#include "support/symbolic/dim.h"

namespace minitvm {

/// How many atoms the Dim has when it is written out.
size_t length_of(const Dim& dim);

/// Whether the Dim is so long that it is better replaced by a symbol, whose value is worked out at
/// run time.
bool is_long(const Dim& dim);

/// Throws Error if the length is more than any Dim may have.
void expect_length_in_limit(size_t length);

/// Returns a Dim that may be shorter, and has the same value wherever none of `extents` is
/// negative. For example, an axis of 2*n - 1 shows that max(n - 1, 0) is n - 1.
Dim shortened(const Dim& dim, const Dims& extents);

}  // namespace minitvm
