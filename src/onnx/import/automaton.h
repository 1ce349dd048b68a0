#pragma once

// A regular expression becomes a deterministic automaton at import. Compiled code then needs only
// its table, and one look-up for each character.

#include "graph/nn/array.h"
#include "onnx/import/regex.h"

namespace minitvm::onnx {

/// Gives the length of the longest match from each of the first `starts` places along the last
/// axis, or -1 where there is none. A text ends at a zero, and another may begin after it.
nn::Array longest_matches(const Regex& regex, const nn::Array& points, const Dim& starts);

bool may_match_nothing(const Regex& regex);

}  // namespace minitvm::onnx
