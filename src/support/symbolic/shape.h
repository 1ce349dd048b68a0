#pragma once

#include <optional>

#include "support/base/containers.h"
#include "support/symbolic/dim.h"

namespace minitvm {

inline Dims to_dims(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }
inline Dims to_dims(const Symbols& symbols) { return {symbols.begin(), symbols.end()}; }
/// Returns the numbers if every Dim is constant.
std::optional<Ints> as_constants(const Dims& dims);

Dim product(const Dims& dims);

/// These convert coordinates to a row-major position, and back.
Dim flatten(const Dims& coordinates, const Dims& shape);
Dims unflatten(const Dim& position, const Dims& shape);

/// Returns a typical value, for heuristics alone: every unknown size counts as the same middling
/// one.
int64_t estimate(const Dim& dim);

}  // namespace minitvm
