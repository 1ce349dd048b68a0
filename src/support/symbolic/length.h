#pragma once

// A Dim is a tree, and a step that uses one twice doubles it. These keep that in check.

#include <cstddef>

#include "support/symbolic/dim.h"

namespace minitvm {

/// How many atoms the Dim has when it is written out.
size_t length_of(const Dim& dim);

/// Whether it is better replaced by a symbol whose value is worked out at run time.
bool is_long(const Dim& dim);

/// Throws Error if that is more than any Dim may have.
void expect_length_in_limit(size_t length);

/// The same value wherever none of `extents` is negative, perhaps in a shorter form. An axis of
/// 2*n - 1, say, shows that max(n - 1, 0) is n - 1.
Dim shortened(const Dim& dim, const Dims& extents);

}  // namespace minitvm
