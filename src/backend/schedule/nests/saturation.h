#pragma once

// On x86 without VNNI, vpmaddubsw is the fastest way to multiply bytes, but it can saturate. It
// adds two products of an unsigned activation and a signed weight in 16 bits. With weights of 100
// and 100, and activations of 255, the sum is 51,000, which does not fit. It is safe for all
// activations only if the weights of each sign add up to at most 128 in magnitude.
//
// So this pass keeps such an instruction only where constant weights prove it safe, and elsewhere
// puts in its exact alternative, vpmaddwd. A step of the reduction reads one row of a packed
// panel of weights. The order of the steps does not matter to an integer sum, so the pass sorts
// each panel's rows at compile time into three kinds:
//
//   couples   two steps whose products fit 16 bits even together, and so are widened only once
//   singles   safe steps that found no such partner
//   unsafe    the rest, which get vpmaddwd
//
// The loop over the reduction becomes three loops, one for each kind. A table after the panels says
// how long they are, and where the activations of each sorted step lie.

#include <vector>

#include "backend/ir/loops.h"

namespace minitvm::schedule {

/// A loop that does not have the form above gets the exact alternative throughout.
void make_dots_exact(std::vector<kernel::Nest>& nests);

}  // namespace minitvm::schedule
