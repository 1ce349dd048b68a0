#pragma once

// Masks come in many forms: 1 may mean that a token is seen or that it is hidden, and a float may
// be a flag or a bias. So the numbers 0 and 1 are followed from the mask to the attention scores,
// to see what the model does with each.

#include <optional>
#include <set>

#include "graph/ir/ir.h"
#include "support/base/scalar.h"

namespace minitvm::state {

/// The elements that a mask has where a key is seen, and where it is hidden.
struct MaskValues {
  Scalar seen;
  Scalar hidden;
};

/// Gives nothing if the mask cannot be followed. `from_tokens` are the values that depend on the
/// token ids, as the scores do.
std::optional<MaskValues> values_of_mask(const ir::Function& entry, ir::Value mask,
                                         const std::set<ir::Value>& from_tokens);

}  // namespace minitvm::state
