#pragma once

#include <cstdint>
#include <vector>

#include "support/symbolic/dim.h"

namespace minitvm {

enum class Truth : uint8_t { No, Yes, Unknown };

/// A claim about Dims. Every one is held as "slack >= 0": `and` is a minimum and `or` a maximum,
/// so conditions need no arithmetic, printer or code generator of their own.
struct Condition {
  /// The default of 0 makes a condition that always holds.
  Dim slack;

  bool operator==(const Condition&) const = default;
};

Condition at_most(const Dim& a, const Dim& b);
Condition equal(const Dim& a, const Dim& b);
/// The condition that 0 <= index < extent.
Condition in_range(const Dim& index, const Dim& extent);
Condition operator&(const Condition& a, const Condition& b);
Condition operator|(const Condition& a, const Condition& b);
Condition operator!(const Condition& a);

Truth decide(const Condition& condition);
inline bool always(const Condition& condition) { return decide(condition) == Truth::Yes; }
inline bool never(const Condition& condition) { return decide(condition) == Truth::No; }

/// Returns the parts of a conjunction that are not known to hold.
std::vector<Condition> open_parts(const Condition& condition);

Condition substitute(const Condition& condition, const Substitution& values);

}  // namespace minitvm
