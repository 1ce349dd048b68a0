#pragma once

// vpmaddubsw adds two products in 16 bits, and saturates if their weights have one sign and add up
// to more than 128. So the step Tensorize writes vpmaddwd in its place, and this pass puts it in
// wherever constant weights prove it safe. When a panel of them is packed, its steps are sorted:
//
//   couples     two steps whose products all fit 16 bits together, and are widened at once
//   singles     safe, but with no such partner
//   remainder   the others, which vpmaddwd does
//
// A table after the panels says where each step's activations lie, and a tile has a loop for each
// part.

#include <vector>

#include "backend/schedule/steps.h"

namespace minitvm::schedule {

std::vector<kernel::Nest> with_sparse_remainders(std::vector<kernel::Nest> nests,
                                                 const Schedule& steps);

}  // namespace minitvm::schedule
