#pragma once

#include "transform/state/stateful.h"

namespace minitvm::state {

/// Turns an exported decoder into the program that runtime/library.h describes at mt_decoder. Its
/// mask and positions are made from the length, its cache is appended to in place, and it computes
/// only the logits that are asked for. The length is also limited by the model's own tables.
///
/// The module's weights must be constants, and so must what `with_switches_set` sets.
Stateful as_decoder(const ir::Module& module, int64_t max_length);

}  // namespace minitvm::state
