#pragma once

#include "backend/ir/loops.h"

namespace minitvm::schedule {

/// The nest's body, with a second version for when its register tiles turn out to cover one row,
/// as in a decoding step. A tile otherwise does all its rows' arithmetic however few are wanted.
kernel::Block with_single_row_version(const kernel::Nest& nest);

}  // namespace minitvm::schedule
