#pragma once

#include <optional>

#include "support/symbolic/dim.h"

namespace minitvm {

/// These try to prove a claim from the ranges of the symbols. False means only that they found no
/// proof.
bool is_nonnegative(const Dim& dim);
bool is_at_most(const Dim& a, const Dim& b);

/// These bound `dim` as the index symbols in `varying` run over their extents, in terms of the
/// other symbols. The bounds are exact when `dim` is linear in those indices.
std::optional<Dim> lower_bound(const Dim& dim, const SymbolSet& varying);
std::optional<Dim> upper_bound(const Dim& dim, const SymbolSet& varying);

bool mentions_any(const Dim& dim, const Symbols& symbols);

/// A number that divides `dim` whatever its symbols are, and is at least 1.
int64_t common_factor(const Dim& dim);

/// Returns term / divisor, if the divisor's coefficient and factors are all in the term.
std::optional<Dim> exact_quotient(const Term& term, const Term& divisor);

}  // namespace minitvm
