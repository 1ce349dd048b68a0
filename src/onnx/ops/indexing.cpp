#include "graph/nn/indexing.h"

#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/ops/table.h"

namespace minitvm::onnx {
namespace {

/// The indices in input 1, checked and counted from the front, if they are known.
std::optional<Dims> known_indices(const Node& n, const Dim& extent) {
  if (!is_integer(n[1].dtype()) || !n.certain_contents(1)) return std::nullopt;
  return map_each(n.dims(1),
                  [&](const Dim& index) { return nn::checked_index(n.builder(), index, extent); });
}

Array indices_along(const Node& n, int64_t axis) {
  const Dim& extent = n[0].extent(axis);
  const auto known = known_indices(n, extent);
  return known ? reshape(nn::vector_of(n.builder(), *known), n[1].shape())
               : checked_indices(n[1], extent);
}

Array gather_slices(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const auto known = n[1].rank() == 0 ? known_indices(n, n[0].extent(axis)) : std::nullopt;
  return known ? select(n[0], axis, known->front()) : take(n[0], indices_along(n, axis), axis);
}

Array gather_elements(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  return take_along_axis(n[0], indices_along(n, axis), axis);
}

/// The indices of GatherND and ScatterND, as an array for each axis of the data that they address.
Arrays index_tuples(const Node& n, int64_t batch_axes) {
  const auto length = n[1].extent(-1).as_constant();
  const auto rank = static_cast<int64_t>(n[0].rank());
  if (batch_axes < 0 || batch_axes >= std::ssize(n[1].shape()) || !length || *length < 1 ||
      *length > rank - batch_axes) {
    fail("{} cannot index {} after {} batch axes", to_string(n[1].type()), to_string(n[0].type()),
         batch_axes);
  }
  return map_each(sequence(0, batch_axes + *length), [&](int64_t axis) {
    const Dim& extent = n[0].extent(axis);
    if (axis >= batch_axes) return checked_indices(select(n[1], -1, axis - batch_axes), extent);
    n.builder().require({equal(extent, n[1].extent(axis)),
                         "the batch axes {} and {} differ",
                         {extent, n[1].extent(axis)}});
    return nn::coordinate(n.builder(), part(n[1].shape(), 0, n[1].rank() - 1), axis);
  });
}

using Scatter =
    std::function<Array(const Array& data, const Array& updates, std::optional<ScalarOp>)>;

/// Each element is averaged with all its updates.
Array scattered_mean(const Node& n, const Scatter& scatter) {
  const DataType dtype = is_float(n[0].dtype()) ? DataType::Float64 : DataType::Int64;
  const auto ones = [&](size_t i) {
    return nn::full(n.builder(), n[i].shape(), Scalar::from_int(dtype, 1));
  };
  const Array counts = scatter(ones(0), ones(2), ScalarOp::Add);
  const Array sums = scatter(cast(n[0], dtype), cast(n[2], dtype), ScalarOp::Add);
  return cast((is_float(dtype) ? sums : sums - floor_mod(sums, counts)) / counts, n[0].dtype());
}

Array scattered(const Node& n, const Scatter& scatter) {
  const std::string_view name = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "none") return scatter(n[0], n[2], std::nullopt);
  if (name == "mean") return scattered_mean(n, scatter);
  if (n[0].dtype() != DataType::Bool) return scatter(n[0], n[2], parse_scalar_op(name));
  return scatter(n[0], n[2], name == "add" || name == "max" ? ScalarOp::Or : ScalarOp::And);
}

Array scatter_elements(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const Array indices = indices_along(n, axis);
  return scattered(n,
                   [&](const Array& data, const Array& updates, std::optional<ScalarOp> combiner) {
                     return put_along_axis(data, indices, updates, axis, combiner);
                   });
}

Array scatter_slices(const Node& n) {
  const Arrays indices = index_tuples(n, 0);
  return scattered(n,
                   [&](const Array& data, const Array& updates, std::optional<ScalarOp> combiner) {
                     return scatter(data, indices, updates, combiner);
                   });
}

Array keep_where(const Node& n) {
  if (n.has("axis")) return compress(n[0], n[1], n.get<int64_t>("axis"));
  return compress(reshape(n[0], {product(n[0].shape())}), n[1], 0);
}

Dim one_hot_depth(const Node& n) {
  if (is_integer(n[1].dtype())) return n.dim(1);
  if (const auto depth = n.certain_number(1)) return depth->to_int();
  return n.builder().read(cast(n.scalar_input(1), DataType::Int64).value());
}

Array one_hot(const Node& n) {
  const int64_t axis = n.integer("axis", -1);
  const Dim depth = one_hot_depth(n);
  Array indices = unsqueeze(cast(n[0], DataType::Int64), {axis});
  if (n.opset() >= 11) indices = where(less(indices, 0), indices + depth, indices);
  const Array is_hot = equal(indices, along(nn::iota(n.builder(), depth), axis, indices.rank()));
  const Array values = reshape(n[2], {2});
  return where(is_hot, select(values, 0, 1), select(values, 0, 0));
}

Array triangle(const Node& n) {
  const Dims matrix{n[0].extent(-2), n[0].extent(-1)};
  const Array row = nn::coordinate(n.builder(), matrix, 0);
  const Array diagonal = nn::coordinate(n.builder(), matrix, 1) - row;
  const nn::Operand k = n.has_input(1) ? nn::Operand(n.scalar_input(1)) : nn::Operand(0);
  return where(n.flag("upper", true) ? greater_equal(diagonal, k) : less_equal(diagonal, k), n[0],
               0);
}

Array reverse_sequences(const Node& n) {
  const int64_t time = n[0].axis(n.integer("time_axis", 0));
  const int64_t batch = n[0].axis(n.integer("batch_axis", 1));
  if (time + batch != 1) fail("the axes of time and batch are not the first two");
  const Dims shape = part(n[0].shape(), 0, 2);
  const Array lengths =
      along(reshape(checked_positions(n[1], shape[time] + 1), {shape[batch]}), batch, 2);
  Arrays indices{nn::coordinate(n.builder(), shape, 0), nn::coordinate(n.builder(), shape, 1)};
  indices[time] = where(less(indices[time], lengths), lengths - 1 - indices[time], indices[time]);
  return gather(n[0], indices);
}

/// The order of a matrix's rows, by stable sorts from the last column to the first.
Array lexical_order(const Array& rows) {
  if (rows.extent(1) == 1) return argsort(squeeze(rows, {1}), 0);
  const auto refine = [](const Arrays& now) {
    return Arrays{gather(now[0], {argsort(gather(now[1], {now[0]}), 0)})};
  };
  const Arrays operands{nn::iota(rows.builder(), rows.extent(0)), transpose(rows, {1, 0})};
  return nn::scan({1, rows.extent(1), true}, operands, refine)[0];
}

Arrays unique(const Node& n) {
  ir::Builder& builder = n.builder();
  const int64_t axis = n.integer("axis", 0);
  const Array x = n.has("axis") ? n[0] : reshape(n[0], {product(n[0].shape())});
  const Array slices = move_axis(x, axis, 0);
  const Dim& count = slices.extent(0);
  const Array rows = reshape(slices, {count, product(part(slices.shape(), 1))});
  const Array order = lexical_order(rows);
  const Array place = nn::iota(builder, count);
  const Array here = gather(rows, {order});
  const Array before = gather(here, {place - 1});
  const Array repeats =
      reduce(ScalarOp::And, equal(here, before) | (is_nan(here) & is_nan(before)), {1});
  const Array is_new = equal(place, 0) | ~repeats;

  const auto inverse_of = [](const Array& permutation, const Array& values) {
    return scatter(values, {permutation}, values);
  };
  Array firsts = gather(order, {true_positions(is_new)});
  Array groups = inverse_of(order, cumsum(cast(is_new, DataType::Int64), 0) - 1);
  if (!n.flag("sorted", true)) {
    const Array by_age = argsort(firsts, 0);
    firsts = gather(firsts, {by_age});
    groups = gather(inverse_of(by_age, nn::iota(builder, firsts.extent(0))), {groups});
  }
  const auto all = [&](const Array& like, int64_t value) {
    return nn::full(builder, like.shape(), Scalar::from_int(DataType::Int64, value));
  };
  return {take(x, firsts, axis), firsts, groups,
          scatter(all(firsts, 0), {groups}, all(groups, 1), ScalarOp::Add)};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Compress", 2, "axis", keep_where},
      {"Gather", 2, "axis", gather_slices, Trait::Moves},
      {"GatherElements", 2, "axis", gather_elements},
      {"GatherND", 2, "batch_dims",
       [](const Node& n) { return gather(n[0], index_tuples(n, n.integer("batch_dims", 0))); }},
      {"NonZero", 1, "", [](const Node& n) { return nonzero(n[0]); }},
      {"OneHot", 3, "axis", one_hot},
      {"ReverseSequence", 2, "batch_axis time_axis", reverse_sequences},
      {"Scatter", 3, "axis", scatter_elements},
      {"ScatterElements", 3, "axis reduction", scatter_elements},
      {"ScatterND", 3, "reduction", scatter_slices},
      {"Trilu", 2, "upper", triangle},
      {"Unique", 1, "axis sorted", unique},
  };
}

}  // namespace minitvm::onnx
