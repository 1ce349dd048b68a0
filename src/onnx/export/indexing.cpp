// Gathers and scatters see their tensor as a matrix, with one more row that stands for every index
// out of range.

#include "graph/ir/infer.h"
#include "onnx/export/operations.h"

namespace minitvm::onnx {
namespace {

/// Gives the index along the axis of each element of each window, as [positions, size].
Wire window_indices(Writer& w, const Dim& positions, const Dim& size, int64_t stride,
                    int64_t dilation) {
  const Wire starts = reshape(w, iota(w, positions), {positions, 1});
  const Name offsets = w.add("Mul", {iota(w, size).name, w.size(dilation)});
  return {w.add("Add", {w.add("Mul", {starts.name, w.size(stride)}), offsets}),
          DataType::Int64,
          {positions, size}};
}

/// The first `axes` axes become the rows.
Wire as_matrix(Writer& w, const Wire& x, size_t axes) {
  return reshape(w, x, {product(part(x.shape, 0, axes)), product(part(x.shape, axes))});
}

Wire with_spare_row(Writer& w, const Wire& matrix) {
  return pad(w, matrix, w.number(matrix.dtype, 0), {{0, 0}, {1, 0}, {1, 1}});
}

/// Gives a vector of the rows that the indices address.
Wire rows_at(Writer& w, const Wires& indices, const Dims& shape) {
  Name row;
  Name inside;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Name& index = indices[i].name;
    const Name extent = w.size(shape[i]);
    const Name fits =
        w.add("And", {w.add("LessOrEqual", {w.size(0), index}), w.add("Less", {index, extent})});
    row = i == 0 ? index : w.add("Add", {w.add("Mul", {row, extent}), index});
    inside = i == 0 ? fits : w.add("And", {inside, fits});
  }
  const Name spare = w.size(product(part(shape, 0, indices.size())));
  return reshape(w, {w.add("Where", {inside, row, spare}), DataType::Int64, indices[0].shape},
                 {product(indices[0].shape)});
}

/// This uses ScatterElements, since ONNX Runtime's ScatterND shares equal indices out among its
/// threads.
Wire combine_rows(Writer& w, const Wire& matrix, const Wire& rows, const Wire& updates,
                  ScalarOp combiner) {
  const Name places = expand(w, reshape(w, rows, {updates.shape[0], 1}), updates.shape).name;
  const auto scatter_by = [&](ScalarOp op, const Names& x) {
    return w.add("ScatterElements", {x[0], places, x[1]},
                 {{"reduction", std::string(name_of(op))}});
  };
  return {combine(w, combiner, matrix.dtype, {matrix.name, updates.name}, scatter_by), matrix.dtype,
          matrix.shape};
}

/// ONNX does not say which of two updates to one place stays, so the last is found first.
Wire replace_rows(Writer& w, const Wire& matrix, const Wire& rows, const Wire& updates) {
  const Name numbers = w.add("Add", {iota(w, rows.shape[0]).name, w.size(matrix.shape[0])});
  const Name last = w.add("ScatterElements", {iota(w, matrix.shape[0]).name, rows.name, numbers},
                          {{"reduction", "max"}});
  return {w.add("Gather", {concat(w, {matrix, updates}, 0).name, last}), matrix.dtype,
          matrix.shape};
}

}  // namespace

Wire window(Writer& w, Wire x, const Ints& axes, const Dims& sizes, const Ints& strides,
            const Ints& dilations) {
  // This says where each axis that x has so far belongs in the result.
  Ints places = sequence(0, x.shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto at = static_cast<int64_t>(index_of(places, axes[i]));
    const Dim positions = ir::window_positions(x.shape[at], sizes[i], strides[i], dilations[i]);
    const Wire indices = window_indices(w, positions, sizes[i], strides[i], dilations[i]);
    x.name = w.add("Gather", {x.name, indices.name}, {{"axis", at}});
    x.shape = joined(joined(part(x.shape, 0, at), indices.shape), part(x.shape, at + 1));
    places.insert(places.begin() + at + 1, std::ssize(places));
  }
  return transpose(w, x, inverse_permutation(places));
}

Wire unwindow(Writer& w, const Wire& x, const ir::Unwindow& op) {
  const size_t rank = x.shape.size() - op.axes.size();
  const Ints others = complement(op.axes, rank);
  Ints order;
  Wire rows{w.size(0), DataType::Int64};
  for (size_t i = 0; i < op.axes.size(); ++i) {
    append(order, {op.axes[i], static_cast<int64_t>(rank + i)});
    const Wire along =
        window_indices(w, x.shape[op.axes[i]], x.shape[rank + i], op.strides[i], op.dilations[i]);
    const Name before = reshape(w, rows, joined(rows.shape, {1, 1})).name;
    rows.name = w.add("Add", {w.add("Mul", {before, w.size(op.extents[i])}), along.name});
    append(rows.shape, along.shape);
  }
  const Wire updates = as_matrix(w, transpose(w, x, joined(order, others)), order.size());
  const Wire empty = zeros(w, x.dtype, {product(op.extents), updates.shape[1]});
  const Wire sums = combine_rows(w, empty, rows, updates, ScalarOp::Add);
  return transpose(w, reshape(w, sums, joined(op.extents, pick(x.shape, others))),
                   inverse_permutation(joined(op.axes, others)));
}

Wire gather(Writer& w, const Wire& x, const Wires& indices) {
  const Wire matrix = with_spare_row(w, as_matrix(w, x, indices.size()));
  const Wire rows = rows_at(w, indices, x.shape);
  const Wire found{
      w.add("Gather", {matrix.name, rows.name}), x.dtype, {rows.shape[0], matrix.shape[1]}};
  return reshape(w, found, joined(indices[0].shape, part(x.shape, indices.size())));
}

Wire scatter(Writer& w, const Wire& x, const Wire& updates, const Wires& indices,
             std::optional<ScalarOp> combiner) {
  const Wire matrix = with_spare_row(w, as_matrix(w, x, indices.size()));
  const Wire rows = rows_at(w, indices, x.shape);
  const Wire changes = reshape(w, updates, {rows.shape[0], matrix.shape[1]});
  const Wire changed = combiner ? combine_rows(w, matrix, rows, changes, *combiner)
                                : replace_rows(w, matrix, rows, changes);
  return reshape(w, slice(w, changed, 0, 0, matrix.shape[0] - 1), x.shape);
}

}  // namespace minitvm::onnx
