#include "support/symbolic/shape.h"

#include <algorithm>

#include "support/base/checked.h"
#include "support/symbolic/interval.h"

namespace minitvm {
namespace {

int64_t at_typical_sizes(const Dim& dim);

int64_t estimate_atom(const Atom& atom) {
  constexpr int64_t kTypicalExtent = 48;
  if (atom.kind == Atom::Kind::Symbol) {
    return std::clamp(kTypicalExtent, atom.range.low, atom.range.high);
  }
  const Ints operands = map_each(atom.operands, at_typical_sizes);
  if (atom.kind == Atom::Kind::Min) return std::ranges::min(operands);
  if (atom.kind == Atom::Kind::Max) return std::ranges::max(operands);
  return floor_div(operands[0], std::max<int64_t>(operands[1], 1));
}

int64_t at_typical_sizes(const Dim& dim) {
  constexpr int64_t kLimit = int64_t{1} << 48;  // leaves callers room to add and scale
  int64_t sum = std::clamp(dim.constant_term(), -kLimit, kLimit);
  for (const Term& term : dim.terms()) {
    int64_t value = term.coefficient;
    for (const AtomPtr& atom : term.factors) value = saturating_mul(value, estimate_atom(*atom));
    sum = std::clamp(sum + std::clamp(value, -kLimit, kLimit), -kLimit, kLimit);
  }
  return sum;
}

}  // namespace

std::optional<Ints> as_constants(const Dims& dims) {
  if (!std::ranges::all_of(dims, [](const Dim& dim) { return dim.terms().empty(); })) {
    return std::nullopt;
  }
  return map_each(dims, std::mem_fn(&Dim::constant_term));
}

Dim product(const Dims& dims) {
  if (contains(dims, Dim(0))) return 0;
  Dim result = 1;
  for (const Dim& dim : dims) result *= dim;
  return result;
}

Dim flatten(const Dims& coordinates, const Dims& shape) {
  ensure(coordinates.size() == shape.size(), "coordinates of the wrong rank");
  Dim position;
  for (size_t i = 0; i < shape.size(); ++i) position = position * shape[i] + coordinates[i];
  return position;
}

Dims unflatten(const Dim& position, const Dims& shape) {
  Dims coordinates(shape.size());
  const auto outermost = static_cast<size_t>(
      std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; }) - shape.begin());
  Dim rest = position;
  for (size_t i = shape.size(); i-- > outermost;) {
    const Dim quotient = i == outermost ? 0 : floordiv(rest, shape[i]);
    coordinates[i] = rest - quotient * shape[i];
    rest = quotient;
  }
  return coordinates;
}

int64_t estimate(const Dim& dim) {
  // A size such as the number of frames in a sound comes out as nothing, though it has no bound.
  constexpr int64_t kSeveral = 24;
  constexpr int64_t kUnbounded = 1 << 20;
  const int64_t typical = at_typical_sizes(dim);
  return typical < 2 && dim.range().high > kUnbounded ? kSeveral : typical;
}

}  // namespace minitvm
