#include "graph/nn/indexing.h"

#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

/// Gives the indices, checked and counted from the front, if they are known at import.
std::optional<Dims> known_indices(const Node& n, const Dim& extent) {
  if (!is_integer(n["indices"].dtype()) || !n.certain_contents("indices")) return std::nullopt;
  return map_each(n.dims("indices"),
                  [&](const Dim& index) { return nn::checked_index(n.builder(), index, extent); });
}

Array indices_along(const Node& n, int64_t axis) {
  const Dim& extent = n["data"].extent(axis);
  const auto known = known_indices(n, extent);
  return known ? reshape(nn::vector_of(n.builder(), *known), n["indices"].shape())
               : checked_indices(n["indices"], extent);
}

Array gather_slices(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const auto known =
      n["indices"].rank() == 0 ? known_indices(n, n["data"].extent(axis)) : std::nullopt;
  return known ? select(n["data"], axis, known->front())
               : take(n["data"], indices_along(n, axis), axis);
}

Array gather_elements(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  return take_along_axis(n["data"], indices_along(n, axis), axis);
}

/// Splits the indices of GatherND and ScatterND into an array for each axis that they address.
Arrays index_tuples(const Node& n, int64_t batch_axes) {
  const auto length = n["indices"].extent(-1).as_constant();
  const auto rank = static_cast<int64_t>(n["data"].rank());
  if (batch_axes < 0 || batch_axes >= std::ssize(n["indices"].shape()) || !length || *length < 1 ||
      *length > rank - batch_axes) {
    fail("{} cannot index {} after {} batch axes", to_string(n["indices"].type()),
         to_string(n["data"].type()), batch_axes);
  }
  return map_each(sequence(0, batch_axes + *length), [&](int64_t axis) {
    const Dim& extent = n["data"].extent(axis);
    if (axis >= batch_axes)
      return checked_indices(select(n["indices"], -1, axis - batch_axes), extent);
    n.builder().require({equal(extent, n["indices"].extent(axis)),
                         "the batch axes {} and {} differ",
                         {extent, n["indices"].extent(axis)}});
    return nn::coordinate(n.builder(), part(n["indices"].shape(), 0, n["indices"].rank() - 1),
                          axis);
  });
}

using Scatter =
    std::function<Array(const Array& data, const Array& updates, std::optional<ScalarOp>)>;

/// Each element is averaged with all its updates.
Array scattered_mean(const Node& n, const Scatter& scatter) {
  const DataType dtype = is_float(n["data"].dtype()) ? DataType::Float64 : DataType::Int64;
  const auto ones = [&](std::string_view input) {
    return nn::full(n.builder(), n[input].shape(), Scalar::from_int(dtype, 1));
  };
  const Array counts = scatter(ones("data"), ones("updates"), ScalarOp::Add);
  const Array sums = scatter(cast(n["data"], dtype), cast(n["updates"], dtype), ScalarOp::Add);
  return cast((is_float(dtype) ? sums : sums - floor_mod(sums, counts)) / counts,
              n["data"].dtype());
}

Array scattered(const Node& n, const Scatter& scatter) {
  const std::string_view name = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "none") return scatter(n["data"], n["updates"], std::nullopt);
  if (name == "mean") return scattered_mean(n, scatter);
  if (n["data"].dtype() != DataType::Bool)
    return scatter(n["data"], n["updates"], parse_scalar_op(name));
  return scatter(n["data"], n["updates"],
                 name == "add" || name == "max" ? ScalarOp::Or : ScalarOp::And);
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
  if (n.has("axis")) return compress(n["input"], n["condition"], n.get<int64_t>("axis"));
  return compress(reshape(n["input"], {product(n["input"].shape())}), n["condition"], 0);
}

Dim one_hot_depth(const Node& n) {
  if (is_integer(n["depth"].dtype())) return n.dim("depth");
  if (const auto depth = n.certain_number("depth")) return depth->to_int();
  return n.builder().read(cast(n.scalar_input("depth"), DataType::Int64).value());
}

Array one_hot(const Node& n) {
  const int64_t axis = n.integer("axis", -1);
  const Dim depth = one_hot_depth(n);
  Array indices = unsqueeze(cast(n["indices"], DataType::Int64), {axis});
  if (n.opset() >= 11) indices = where(less(indices, 0), indices + depth, indices);
  const Array is_hot = equal(indices, along(nn::iota(n.builder(), depth), axis, indices.rank()));
  const Array values = reshape(n["values"], {2});
  return where(is_hot, select(values, 0, 1), select(values, 0, 0));
}

Array triangle(const Node& n) {
  const Dims matrix{n["input"].extent(-2), n["input"].extent(-1)};
  const Array row = nn::coordinate(n.builder(), matrix, 0);
  const Array diagonal = nn::coordinate(n.builder(), matrix, 1) - row;
  const nn::Operand k = n.has_input("k") ? nn::Operand(n.scalar_input("k")) : nn::Operand(0);
  return where(n.flag("upper", true) ? greater_equal(diagonal, k) : less_equal(diagonal, k),
               n["input"], 0);
}

Array reverse_sequences(const Node& n) {
  const int64_t time = n["input"].axis(n.integer("time_axis", 0));
  const int64_t batch = n["input"].axis(n.integer("batch_axis", 1));
  if (time + batch != 1) fail("the axes of time and batch are not the first two");
  const Dims shape = part(n["input"].shape(), 0, 2);
  const Array lengths = along(
      reshape(checked_positions(n["sequence_lens"], shape[time] + 1), {shape[batch]}), batch, 2);
  Arrays indices{nn::coordinate(n.builder(), shape, 0), nn::coordinate(n.builder(), shape, 1)};
  indices[time] = where(less(indices[time], lengths), lengths - 1 - indices[time], indices[time]);
  return gather(n["input"], indices);
}

/// Gives the indices that sort a matrix's rows, by stable sorts from the last column to the first.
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
  const Array x = n.has("axis") ? n["X"] : reshape(n["X"], {product(n["X"].shape())});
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
    const Array by_first_use = argsort(firsts, 0);
    firsts = gather(firsts, {by_first_use});
    groups = gather(inverse_of(by_first_use, nn::iota(builder, firsts.extent(0))), {groups});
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
      {"Compress", "input condition", "axis", keep_where, Trait::Moves},
      {"Gather", "data indices", "axis", gather_slices, Trait::Moves},
      {"GatherElements", "data indices", "axis", gather_elements, Trait::Moves},
      {"GatherND", "data indices", "batch_dims",
       [](const Node& n) { return gather(n["data"], index_tuples(n, n.integer("batch_dims", 0))); },
       Trait::Moves},
      {"NonZero", "X", "", [](const Node& n) { return nonzero(n["X"]); }},
      {"OneHot", "indices depth values", "axis", one_hot},
      {"ReverseSequence", "input sequence_lens", "batch_axis time_axis", reverse_sequences},
      {"Scatter", "data indices updates", "axis", scatter_elements},
      {"ScatterElements", "data indices updates", "axis reduction", scatter_elements},
      {"ScatterND", "data indices updates", "reduction", scatter_slices},
      {"Trilu", "input k", "upper", triangle},
      {"Unique", "X", "axis sorted", unique},
      {"com.microsoft.Trilu", "input k", "upper", triangle},
  };
}

}  // namespace minitvm::onnx
