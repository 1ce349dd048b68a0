#pragma once

// A stateful model keeps some tensors from one run to the next. stream.h makes one from any model,
// and decoder.h from a language model.

#include <optional>
#include <vector>

#include "backend/lower/donation.h"
#include "graph/ir/ir.h"
#include "runtime/library.h"

namespace minitvm::state {

struct Stateful {
  ir::Module module;
  /// The state that is updated in place.
  lower::Donations donations = {};
  /// The state whose size changes. Outputs are numbered as they are once the donated ones are gone.
  std::vector<mt_resized_input> resized = {};
  std::optional<mt_decoder> decoder = {};
};

}  // namespace minitvm::state
