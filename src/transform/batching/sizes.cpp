#include "transform/batching/sizes.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/reduction.h"

namespace minitvm::batching {

using namespace nn;

namespace {

Array evaluate(ir::Builder& builder, const AtomPtr& atom, const SizeValues& sizes) {
  if (atom->kind == Atom::Kind::Symbol) return sizes.at(symbol_of(atom));
  const Arrays operands = map_each(
      atom->operands, [&](const Dim& dim) { return batching::evaluate(builder, dim, sizes); });
  Array result = operands[0];
  if (atom->kind == Atom::Kind::FloorDiv)
    return (result - floor_mod(result, operands[1])) / operands[1];
  for (const Array& next : part(operands, 1)) {
    result = atom->kind == Atom::Kind::Min ? minimum(result, next) : maximum(result, next);
  }
  return result;
}

}  // namespace

Array evaluate(ir::Builder& builder, const Dim& dim, const SizeValues& sizes) {
  Array total = scalar(builder, dim.constant_term());
  for (const Term& term : dim.terms()) {
    Array product = scalar(builder, term.coefficient);
    for (const AtomPtr& factor : term.factors) product = product * evaluate(builder, factor, sizes);
    total = total + product;
  }
  return total;
}

void require_of_all(ir::Builder& builder, const ir::Require& requirement, const SizeValues& sizes,
                    const Dim& count) {
  const auto of_each = [&](const Dim& dim) {
    return broadcast_to(evaluate(builder, dim, sizes), {count});
  };
  const Array failing =
      where(less(of_each(requirement.condition.slack), 0), iota(builder, count), count);
  const Array first = reduce_all(ScalarOp::Min, failing);
  const Dims shown = map_each(requirement.shown, [&](const Dim& dim) {
    return builder.read(gather(of_each(dim), {first}).value(), {INT64_MIN / 4, INT64_MAX / 4});
  });
  builder.require(
      {at_most(count, builder.read(first.value(), {0, kMaxExtent})), requirement.message, shown});
}

}  // namespace minitvm::batching
