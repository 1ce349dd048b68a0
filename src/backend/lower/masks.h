#pragma once

#include "backend/ir/expr.h"

namespace minitvm::lower {

/// A condition on the indices, outside which a mask has made the score minus infinity. For
/// select(index(j) <= index(i), x, -inf) it is j <= i. Only bounds on `key` are given, and a mask
/// that comes from data gives none.
Condition where_visible(const kernel::Expr& score, const Symbol& key);

}  // namespace minitvm::lower
