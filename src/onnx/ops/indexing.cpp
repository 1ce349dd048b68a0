#include "nn/indexing.h"

#include "nn/movement.h"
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

std::optional<ScalarOp> combiner_of(const Node& n) {
  const std::string_view name = n.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (name == "none") return std::nullopt;
  if (n[0].dtype() != DataType::Bool) return parse_scalar_op(name);
  return name == "add" || name == "max" ? ScalarOp::Or : ScalarOp::And;
}

Array scatter_elements(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  return put_along_axis(n[0], indices_along(n, axis), n[2], axis, combiner_of(n));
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

}  // namespace

Operators indexing_operators() {
  return {
      {"Compress", 2, "axis", keep_where},
      {"Gather", 2, "axis", gather_slices},
      {"GatherElements", 2, "axis", gather_elements},
      {"GatherND", 2, "batch_dims",
       [](const Node& n) { return gather(n[0], index_tuples(n, n.integer("batch_dims", 0))); }},
      {"NonZero", 1, "", [](const Node& n) { return nonzero(n[0]); }},
      {"OneHot", 3, "axis", one_hot},
      {"Scatter", 3, "axis", scatter_elements},
      {"ScatterElements", 3, "axis reduction", scatter_elements},
      {"ScatterND", 3, "reduction",
       [](const Node& n) { return scatter(n[0], index_tuples(n, 0), n[2], combiner_of(n)); }},
      {"Trilu", 2, "upper", triangle},
  };
}

}  // namespace minitvm::onnx
