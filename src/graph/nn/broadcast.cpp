#include "graph/nn/broadcast.h"

#include <algorithm>

#include "graph/ir/infer.h"
#include "support/base/error.h"
#include "support/symbolic/bounds.h"

namespace minitvm::nn {
namespace {

/// Whether two extents are 1 in the same runs, as n and min(n, 512) are. They then broadcast only
/// if equal.
bool are_one_together(const Dim& a, const Dim& b) { return min(a, 2) == min(b, 2); }

size_t complexity(const Dim& dim) {
  size_t count = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) count += 1 + atom->depth;
  }
  return count;
}

/// An extent is written as longest * nonempty, where nonempty is 0 or 1.
struct Factors {
  Dim longest;
  Dim nonempty;
};

/// Takes an earlier result of broadcasting apart again, which would otherwise double in length at
/// every layer of a network.
Factors factors_of(const Dim& extent) {
  if (extent.terms().size() == 1 && extent.terms()[0].factors.size() == 2) {
    const auto& atoms = extent.terms()[0].factors;
    for (size_t i = 0; i < 2; ++i) {
      Factors factors{dim_of(atoms[i]), dim_of(atoms[1 - i])};
      if (factors.longest * factors.nonempty == extent && always(in_range(factors.nonempty, 2)) &&
          is_at_most(factors.nonempty, factors.longest)) {
        return factors;
      }
    }
  }
  return {extent, min(extent, 1)};
}

}  // namespace

Dim broadcast_extent(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.as_constant()) return a;
  if (b.as_constant()) return b;
  if (are_one_together(a, b)) return complexity(a) <= complexity(b) ? a : b;
  if (is_at_most(2, a)) return a;
  if (is_at_most(2, b)) return b;
  const Factors x = factors_of(a);
  const Factors y = factors_of(b);
  return max(x.longest, y.longest) * min(x.nonempty, y.nonempty);
}

Dims broadcast_shape(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    const Dim& x = a[a.size() - i];
    const Dim& y = b[b.size() - i];
    if (x.as_constant() && y.as_constant() && x != y && x != 1 && y != 1) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    shape[shape.size() - i] = broadcast_extent(x, y);
  }
  return shape;
}

Array broadcast_to(const Array& x, const Dims& shape) {
  // An extent that must equal its target takes the target's form first, so that Broadcast is not
  // left to find out at run time whether that axis repeats.
  Dims settled = x.shape();
  for (size_t i = 1; i <= std::min(x.rank(), shape.size()); ++i) {
    Dim& extent = settled[x.rank() - i];
    const Dim& target = shape[shape.size() - i];
    if (extent != target && !extent.as_constant() && are_one_together(extent, target)) {
      extent = target;
    }
  }
  Array result = x;
  if (settled != x.shape()) {
    x.builder().require(ir::equal_extents(x.shape(), settled, "cannot broadcast {} to {}"));
    result = emit(ir::Slice{Dims(x.rank(), 0), settled, Ints(x.rank(), 1)}, {x});
  }
  return settled == shape ? result : emit(ir::Broadcast{shape}, {result});
}

Arrays broadcast(const Arrays& arrays) {
  Dims shape;
  for (const Array& array : arrays) shape = broadcast_shape(shape, array.shape());
  return map_each(arrays, [&](const Array& array) { return broadcast_to(array, shape); });
}

}  // namespace minitvm::nn
