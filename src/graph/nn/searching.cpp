#include "graph/nn/searching.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

Array zero_positions(ir::Builder& builder, const Dims& shape) {
  return broadcast_to(scalar(builder, 0), shape);
}

/// Gives the sum of counts as a size, and fails the run if one is negative.
Dim checked_total(const Array& counts) {
  ir::Builder& builder = counts.builder();
  const Dim least = builder.read(reduce_all(ScalarOp::Min, counts).value());
  builder.require({at_most(0, least), "cannot repeat an element {} times", {least}});
  return builder.read(sum(counts, {0}).value(), {0, kMaxExtent});
}

}  // namespace

Array search_sorted(const Array& sorted, const Array& queries, bool or_equal) {
  if (sorted.rank() != 1) fail("only a vector can be searched, not {}", to_string(sorted.type()));
  ir::Builder& builder = sorted.builder();
  // The answer lies between `found` and `found + left`. Each step halves `left` whichever way its
  // comparison goes, so all queries take the same steps.
  const auto narrowed = [&](const Array& found, const Operand& step) {
    const Array probe = gather(sorted, {found + step - 1});
    const Array is_passed = or_equal ? ~sorts_before(queries, probe) : sorts_before(probe, queries);
    return found + cast(is_passed, DataType::Int64) * step;
  };
  Array found = zero_positions(builder, queries.shape());
  if (const auto length = sorted.extent(0).as_constant()) {
    for (int64_t left = *length; left > 0; left /= 2) found = narrowed(found, left - (left / 2));
    return found;
  }
  const auto is_open = [&](const ir::Values& state) {
    return values_of({greater(Array(builder, state[1]), 0)});
  };
  const auto halve = [&](const ir::Values& state) {
    const Array left(builder, state[1]);
    return values_of({narrowed({builder, state[0]}, left - left / 2), left / 2});
  };
  return {builder,
          builder.loop(values_of({found, scalar(builder, sorted.extent(0))}), is_open, halve)[0]};
}

Array repeat_each(const Array& x, const Array& counts, int64_t axis,
                  const std::optional<Dim>& extent) {
  if (is_float(counts.dtype()))
    fail("the counts of repetitions cannot be {}", name_of(counts.dtype()));
  const Array each = broadcast_to(cast(counts, DataType::Int64), {x.extent(axis)});
  const Array places = iota(x.builder(), extent ? *extent : checked_total(each));
  return take(x, minimum(search_sorted(cumsum(each, 0), places, true), x.extent(axis) - 1), axis);
}

DistinctElements distinct_elements(const Array& x, const std::optional<Dim>& count) {
  if (x.rank() != 1) fail("unique takes a vector, not {}", to_string(x.type()));
  ir::Builder& builder = x.builder();
  const Array place = iota(builder, x.extent(0));
  const Array order = argsort(x, 0);
  const Array sorted = gather(x, {order});
  const Array is_first = equal(place, 0) | ~equal(sorted, gather(sorted, {place - 1}));
  const Array firsts = cast(is_first, DataType::Int64);
  const Array group = cumsum(firsts, 0) - 1;

  const Array none = zero_positions(
      builder, {count ? *count : builder.read(sum(firsts, {0}).value(), {0, kMaxExtent})});
  const Array indices = gather(order, {scatter(none, {where(is_first, group, -1)}, place)});
  const Array ones = broadcast_to(scalar(builder, 1), x.shape());
  return {gather(x, {indices}), indices,
          scatter(zero_positions(builder, x.shape()), {order}, group),
          scatter(none, {group}, ones, ScalarOp::Add)};
}

}  // namespace minitvm::nn
