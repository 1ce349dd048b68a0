#include "support/symbolic/condition.h"

#include "support/symbolic/bounds.h"

namespace minitvm {

Condition at_most(const Dim& a, const Dim& b) { return {b - a}; }
Condition equal(const Dim& a, const Dim& b) { return at_most(a, b) & at_most(b, a); }

Condition in_range(const Dim& index, const Dim& extent) {
  return at_most(0, index) & at_most(index, extent - 1);
}

Condition operator&(const Condition& a, const Condition& b) {
  if (is_nonnegative(a.slack)) return b;
  if (is_nonnegative(b.slack)) return a;
  return {min(a.slack, b.slack)};
}

Condition operator|(const Condition& a, const Condition& b) {
  if (never(a)) return b;
  if (never(b)) return a;
  return {max(a.slack, b.slack)};
}

Condition operator!(const Condition& a) { return {-a.slack - 1}; }

Truth decide(const Condition& condition) {
  if (is_nonnegative(condition.slack)) return Truth::Yes;
  return is_at_most(condition.slack, -1) ? Truth::No : Truth::Unknown;
}

std::vector<Condition> open_parts(const Condition& condition) {
  const Atom* atom = condition.slack.as_atom();
  const bool is_conjunction = atom != nullptr && atom->kind == Atom::Kind::Min;
  std::vector<Condition> parts;
  for (const Dim& slack : is_conjunction ? atom->operands : Dims{condition.slack}) {
    if (!is_nonnegative(slack)) parts.push_back({slack});
  }
  return parts;
}

Condition substitute(const Condition& condition, const Substitution& values) {
  return {substitute(condition.slack, values)};
}

}  // namespace minitvm
