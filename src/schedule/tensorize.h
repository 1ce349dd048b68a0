#pragma once

// Products of bytes, four at a time. The step Tensorize leaves a sum of Dots of 32-bit words, which
// is tiled, packed and vectorized like a sum of products of floats.
//
// A factor that cannot be read as words where it lies gets the stage STAGE.wordsN. One whose sign
// does not suit the instruction is moved by 128, and the stage STAGE.offsetN makes up for that.

#include <vector>

#include "schedule/steps.h"

namespace minitvm::schedule {

/// vpmaddubsw saturates if two neighbouring weights of one sign add up to more than 128, so until
/// now its Dots are vpmaddwd's. Where the weights are constant and packed, a nest that runs at
/// compile time sorts each panel's steps into those that cannot saturate and the remainder, and the
/// loop over steps becomes one loop for each part.
std::vector<kernel::Nest> with_sparse_remainders(std::vector<kernel::Nest> nests,
                                                 const Schedule& steps);

}  // namespace minitvm::schedule
