#include "onnx/import/containers.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/sizes.h"
#include "onnx/import/unsupported.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using nn::Arrays;

constexpr DataType kPosition = DataType::Int64;

Array flat(const Array& x) { return reshape(x, {product(x.shape())}); }
Array no_elements(ir::Builder& builder, DataType dtype, const Dims& shape) {
  return nn::full(builder, shape, Scalar::from_int(dtype, 0));
}

/// Gives the value itself if it is a sequence, or the sequence in an optional.
Array sequence_in(const Array& value) {
  const Array sequence = held_value(value);
  const Form form = form_of(sequence.type());
  if (form == Form::Strings) fail("a tensor of strings is no sequence");
  if (form == Form::Texts) refuse("a sequence of strings is not supported here");
  if (form == Form::Tensor || form == Form::Map) {
    fail("{} is no sequence", to_string(sequence.type()));
  }
  return sequence;
}

struct Table {
  Array elements;
  Array shapes;

  const Dim& length() const { return shapes.extent(0); }
  int64_t width() const { return shapes.extent(1).constant_term(); }
  Array value() const { return tuple_of(shapes.builder(), {elements, shapes}); }

  Table widened_to(int64_t rank) const {
    const Array absent = nn::scalar(shapes.builder(), -1);
    return {elements, pad(shapes, 1, 0, std::max<int64_t>(rank - width(), 0), absent)};
  }

  /// Gives the index in `elements` at which the tensor at a position starts.
  Dim offset(const Dim& position) const {
    if (position == 0) return 0;
    const Array sizes = reduce(ScalarOp::Mul, abs(slice(shapes, 0, 0, position)), {1});
    return shapes.builder().read(sum(sizes, {0}).value(), {0, kMaxExtent});
  }

  Array used() const { return slice(elements, 0, 0, offset(length())); }

  Dims shape_at(const Dim& position) const {
    ir::Builder& builder = shapes.builder();
    const Array row = select(shapes, 0, position);
    if (width() > 0) {
      builder.require({at_most(0, builder.read(reduce_all(ScalarOp::Min, row).value())),
                       "a tensor has a lower rank than others in its sequence"});
    }
    return map_each(sequence(0, width()), [&](int64_t axis) {
      return builder.read(select(row, 0, axis).value(), {0, kMaxExtent});
    });
  }

  /// Gives the table with the tensors from `begin` to `end` replaced.
  Table spliced(const Dim& begin, const Dim& end, const Table& middle) const {
    const auto splice = [](const Array& x, const Dim& from, const Dim& to, const Array& other) {
      return with_short_extents(
          nn::concat({slice(x, 0, 0, from), other, slice(x, 0, to, x.extent(0) - to)}, 0));
    };
    const Dim from = offset(begin);
    const Array all_shapes =
        splice(widened_to(middle.width()).shapes, begin, end, middle.widened_to(width()).shapes);
    if (begin != length()) {
      return {splice(elements, from, begin == end ? from : offset(end), middle.elements),
              all_shapes};
    }
    const Array roomy = with_room_for(elements, from + middle.elements.extent(0));
    return {nn::emit(ir::UpdateSlice{{from}}, {roomy, middle.elements}), all_shapes};
  }
};

Table table_of(ir::Builder& builder, DataType dtype, const Arrays& tensors) {
  size_t width = 0;
  for (const Array& tensor : tensors) width = std::max(width, tensor.rank());
  Dims extents;
  for (const Array& tensor : tensors) {
    append(extents, joined(tensor.shape(), Dims(width - tensor.rank(), -1)));
  }
  return {
      nn::concat(joined({no_elements(builder, dtype, {0})}, map_each(tensors, flat)), 0),
      reshape(nn::vector_of(builder, extents), {std::ssize(tensors), static_cast<int64_t>(width)})};
}

Table table_of(const Array& value) {
  const Array sequence = sequence_in(value);
  const auto tensors = listed(sequence);
  if (tensors) return table_of(value.builder(), element_type(sequence), *tensors);
  return {member(sequence, 0), member(sequence, 1)};
}

void expect_equal_extents(const Table& table, const Ints& axes) {
  ir::Builder& builder = table.shapes.builder();
  for (const int64_t axis : axes) {
    const Array column = select(table.shapes, 1, axis);
    const Dim least = builder.read(reduce_all(ScalarOp::Min, column).value());
    const Dim most = builder.read(reduce_all(ScalarOp::Max, column).value());
    builder.require({equal(least, most), "the tensors have extents of {} and {}", {least, most}});
  }
}

/// Some tensors, which are [outer, their length] in rows of the later axes, make one of [outer,
/// total]. This gives the place in their table of each row of that one.
Array places_in_table(const Array& lengths, const Dim& outer, const Dim& total) {
  ir::Builder& builder = lengths.builder();
  const Array ends = cumsum(lengths, 0);
  const Array ones = broadcast_to(nn::scalar(builder, 1), lengths.shape());
  const Array owner =
      cumsum(scatter(no_elements(builder, kPosition, {total}), {ends}, ones, ScalarOp::Add), 0);
  const Array start = gather(ends - lengths, {owner});
  return start * (outer - 1) + nn::iota(builder, total) +
         unsqueeze(nn::iota(builder, outer), {1}) * gather(lengths, {owner});
}

Array concatenated_table(const Table& table, int64_t axis, bool is_new_axis) {
  ir::Builder& builder = table.shapes.builder();
  builder.require({at_most(1, table.length()), "there is nothing to concatenate"});
  Dims shape = table.shape_at(0);
  if (is_new_axis) {
    expect_equal_extents(table, sequence(0, shape.size()));
    return move_axis(reshape(table.used(), joined({table.length()}, shape)), 0, axis);
  }
  axis = nn::wrap_axis(axis, shape.size());
  expect_equal_extents(table, complement({axis}, shape.size()));
  const Array lengths = select(table.shapes, 1, axis);
  shape[axis] = builder.read(sum(lengths, {0}).value(), {0, kMaxExtent});
  if (axis == 0) return reshape(table.used(), shape);
  const Dim outer = product(part(shape, 0, axis));
  const Array rows = reshape(table.used(), {outer * shape[axis], product(part(shape, axis + 1))});
  return reshape(gather(rows, {places_in_table(lengths, outer, shape[axis])}), shape);
}

/// Gives the tensors, if the sequence is to stay a list when it changes at this position.
std::optional<Arrays> editable(const Array& sequence, const Dim& position) {
  const bool is_short = length_of(sequence).constant_term() <= kLongestList;
  return position.as_constant() && is_short ? listed(sequence) : std::nullopt;
}

ir::Type table_type(DataType dtype, const Dim& width) {
  return ir::Type::tuple({ir::Type::tensor(dtype, {0}), ir::Type::tensor(kPosition, {0, width})});
}

/// Gives the type that a list would have as a table. Any other type stays as it is.
ir::Type as_table_type(const ir::Type& type) {
  if (form_of(type) != Form::List) return type;
  size_t width = 0;
  for (const ir::Type& tensor : type.elements[0].elements) width = std::max(width, tensor.rank());
  return table_type(type.elements[1].dtype, static_cast<int64_t>(width));
}

bool is_tensor_of(const ir::Type& type, DataType dtype) {
  return type.is_tensor() && type.dtype == dtype;
}

/// Whether the value, or else its last member, is a tensor of this type.
bool ends_in(const ir::Type& type, DataType dtype) {
  return is_tensor_of(type.elements.empty() ? type : type.elements.back(), dtype);
}

}  // namespace

Form form_of(const ir::Type& type) {
  if (type.is_tensor()) return Form::Tensor;
  if (type.elements.empty()) return Form::Nothing;
  if (type.elements.size() == 1) return Form::Map;
  if (ends_in(type.elements[0], DataType::Int64) &&
      is_tensor_of(type.elements[1], DataType::UInt8)) {
    return type.elements[0].is_tensor() ? Form::Strings : Form::Texts;
  }
  if (!type.elements[0].is_tensor()) return Form::List;
  if (type.elements[0].rank() > 0) return Form::Table;
  return type.elements[0].dtype == DataType::Bool ? Form::Maybe : Form::Variant;
}

Array tuple_of(ir::Builder& builder, const Arrays& members) {
  return {builder, builder.apply(ir::Tuple{}, nn::values_of(members))};
}

Array member(const Array& tuple, int64_t index) {
  const ir::Node* maker = tuple.builder().definition(tuple.value());
  if (maker != nullptr && maker->is<ir::Tuple>()) return {tuple.builder(), maker->operands[index]};
  return nn::emit(ir::Element{index}, {tuple});
}

Array map_of(const Array& keys, const Array& values) {
  return tuple_of(keys.builder(), {tuple_of(keys.builder(), {keys, values})});
}

std::pair<Array, Array> entries_of(const Array& map) {
  if (form_of(map.type()) != Form::Map) fail("{} is no map", to_string(map.type()));
  const Array both = member(map, 0);
  return {member(both, 0), member(both, 1)};
}

Array is_present(const Array& optional) {
  const Form form = form_of(optional.type());
  if (form == Form::Maybe) return member(optional, 0);
  return nn::scalar(optional.builder(), form == Form::Nothing ? 0 : 1, DataType::Bool);
}

Array held_value(const Array& optional) {
  const Form form = form_of(optional.type());
  if (form == Form::Nothing) fail("the optional is empty");
  if (form != Form::Maybe) return optional;
  ir::Builder& builder = optional.builder();
  const Dim count = builder.read(cast(member(optional, 0), kPosition).value(), {0, 1});
  builder.require({at_most(1, count), "the optional is empty"});
  return member(optional, 1);
}

Array list_of(ir::Builder& builder, DataType dtype, const Arrays& tensors) {
  for (const Array& tensor : tensors) {
    if (tensor.dtype() == dtype) continue;
    fail("a sequence of {} cannot hold {}", name_of(dtype), to_string(tensor.type()));
  }
  return tuple_of(builder, {tuple_of(builder, tensors), no_elements(builder, dtype, {0})});
}

DataType element_type(const Array& sequence) {
  return as_table_type(sequence_in(sequence).type()).elements[0].dtype;
}

Dim length_of(const Array& sequence) {
  const ir::Type& type = sequence_in(sequence).type();
  if (form_of(type) == Form::List) return std::ssize(type.elements[0].elements);
  return type.elements[1].shape[0];
}

std::optional<Arrays> listed(const Array& sequence) {
  if (form_of(sequence.type()) != Form::List) return std::nullopt;
  const Array tensors = member(sequence, 0);
  return map_each(minitvm::sequence(0, tensors.type().elements.size()),
                  [&](int64_t i) { return member(tensors, i); });
}

Array as_table(const Array& sequence, int64_t width) {
  return table_of(sequence).widened_to(width).value();
}

Array elements_of_table(const Array& table) { return table_of(table).used(); }

ir::Type table_type_for(const ir::Type& a, const ir::Type& b) {
  const auto width = [](const ir::Type& type) { return as_table_type(type).elements[1].shape[1]; };
  return table_type(as_table_type(a).elements[0].dtype, max(width(a), width(b)));
}

Array split_into_table(const Array& x, int64_t axis, const Array& lengths) {
  ir::Builder& builder = x.builder();
  const Dim& extent = x.extent(axis);
  const Dim least = builder.read(reduce_all(ScalarOp::Min, lengths).value());
  builder.require({at_most(0, least), "a part's size is {}", {least}});
  const Dim total = builder.read(sum(lengths, {0}).value());
  builder.require({equal(total, extent), "the parts add up to {}, not {}", {total, extent}});

  const Array is_axis = equal(nn::iota(builder, std::ssize(x.shape())), axis);
  const Array shapes = where(is_axis, unsqueeze(lengths, {1}), nn::vector_of(builder, x.shape()));
  const Dim outer = product(part(x.shape(), 0, axis));
  if (outer == 1) return Table{flat(x), shapes}.value();
  const Array rows = reshape(x, {outer * extent, product(part(x.shape(), axis + 1))});
  const Array places = flat(places_in_table(lengths, outer, extent));
  return Table{flat(scatter(rows, {places}, rows)), shapes}.value();
}

Array tensor_at(const Array& sequence, const Dim& position) {
  if (form_of(sequence.type()) == Form::List && position.as_constant()) {
    return member(member(sequence, 0), position.constant_term());
  }
  const Table table = table_of(sequence);
  const Dims shape = table.shape_at(position);
  return reshape(slice(table.elements, 0, table.offset(position), product(shape)), shape);
}

Array inserted(const Array& sequence, const Dim& position, const Array& tensor) {
  ir::Builder& builder = sequence.builder();
  const DataType dtype = element_type(sequence);
  if (auto tensors = editable(sequence, position)) {
    tensors->insert(tensors->begin() + position.constant_term(), tensor);
    return list_of(builder, dtype, *tensors);
  }
  const Table single = table_of(list_of(builder, dtype, {tensor}));
  return table_of(sequence).spliced(position, position, single).value();
}

Array erased(const Array& sequence, const Dim& position) {
  ir::Builder& builder = sequence.builder();
  const DataType dtype = element_type(sequence);
  if (auto tensors = editable(sequence, position)) {
    tensors->erase(tensors->begin() + position.constant_term());
    return list_of(builder, dtype, *tensors);
  }
  return table_of(sequence).spliced(position, position + 1, table_of(builder, dtype, {})).value();
}

Array concatenated(const Array& sequence, int64_t axis, bool is_new_axis) {
  const auto tensors = listed(sequence);
  if (!tensors) return concatenated_table(table_of(sequence), axis, is_new_axis);
  const auto shaped = [&](const Array& x) { return is_new_axis ? unsqueeze(x, {axis}) : x; };
  return nn::concat(map_each(*tensors, shaped), axis);
}

Array with_room_for(const Array& x, const Dim& rows) {
  ir::Builder& builder = x.builder();
  const Dim& room = x.extent(0);
  const auto as_it_is = [&](const ir::Values& /*none*/) { return ir::Values{x.value()}; };
  const auto grown = [&](const ir::Values& /*none*/) {
    return ir::Values{
        pad(x, 0, 0, max(room, rows - room), nn::scalar(builder, 0, x.dtype())).value()};
  };
  const Array has_room = less_equal(nn::scalar(builder, rows), room);
  return {builder, builder.branch(has_room.value(), as_it_is, grown)[0]};
}

}  // namespace minitvm::onnx
