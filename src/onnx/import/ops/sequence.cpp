// These operators work on sequences and optionals, in the forms that containers.h describes.

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "onnx/import/branches.h"
#include "onnx/import/containers.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/sizes.h"
#include "onnx/import/strings.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

Dim position_in(const Node& n) {
  const Dim position = n.has_input("position") ? n.dim("position") : -1;
  return nn::checked_index(n.builder(), position, length_of(n.any("input_sequence")));
}

Array insert(const Node& n) {
  const Dim length = length_of(n.any("input_sequence"));
  if (!n.has_input("position")) return inserted(n.any("input_sequence"), length, n["tensor"]);
  const Dim position = n.dim("position");
  const Condition fits = at_most(-length, position) & at_most(position, length);
  if (never(fits))
    fail("the position {} is outside a sequence of {}", to_string(position), to_string(length));
  n.builder().require({fits, "the position {} is outside a sequence of {}", {position, length}});
  return inserted(n.any("input_sequence"), nn::wrap_index(position, length), n["tensor"]);
}

Array list_of_parts(const Node& n, int64_t axis, const Dims& sizes, bool keeps_axis) {
  const Arrays parts = map_each(parts_of(n["input"], axis, sizes), [&](const Array& one) {
    return keeps_axis ? one : squeeze(one, {axis});
  });
  return list_of(n.builder(), n["input"].dtype(), parts);
}

/// Splits the axis into parts of `size`, and a shorter last one if that does not divide the axis.
Array table_of_parts(const Node& n, int64_t axis, const Dim& size, bool keeps_axis) {
  ir::Builder& builder = n.builder();
  const Dim& extent = n["input"].extent(axis);
  const Dim whole = floordiv(extent, size);
  const Dim count = ceildiv(extent, size);
  Dims chunked = n["input"].shape();
  chunked[axis] = size;
  chunked.insert(chunked.begin() + axis, whole);
  const Array chunks =
      move_axis(reshape(slice(n["input"], axis, 0, whole * size), chunked), axis, 0);
  const Array rest = slice(n["input"], axis, whole * size, extent - whole * size);
  const auto flat = [](const Array& x) { return reshape(x, {product(x.shape())}); };

  const Ints axes =
      keeps_axis ? sequence(0, n["input"].rank()) : complement({axis}, n["input"].rank());
  Array shapes = broadcast_to(nn::vector_of(builder, pick(n["input"].shape(), axes)),
                              {count, std::ssize(axes)});
  if (keeps_axis) {
    const Array sizes = minimum(extent - nn::coordinate(builder, shapes.shape(), 0) * size, size);
    shapes = where(equal(nn::coordinate(builder, shapes.shape(), 1), axis), sizes, shapes);
  }
  return tuple_of(builder, {nn::concat({flat(chunks), flat(rest)}, 0), shapes});
}

Array split_to_sequence(const Node& n) {
  const int64_t axis = n["input"].axis(n.integer("axis", 0));
  if (n.has_input("split") && n["split"].rank() > 0) {
    const Dim count = n.of_rank("split", 1).extent(0);
    if (count.as_constant().value_or(kMaxExtent) <= kLongestList) {
      return list_of_parts(n, axis, n.dims("split"), true);
    }
    return split_into_table(n["input"], axis, cast(n["split"], DataType::Int64));
  }
  const Dim given = n.has_input("split") ? n.dim("split") : 1;
  n.builder().require({at_most(1, given), "the parts' size is {}", {given}});
  const Dim size = max(given, 1);
  const bool keeps_axis = n.has_input("split") || n.flag("keepdims", true);
  const Dim& extent = n["input"].extent(axis);
  const auto count = ceildiv(extent, size).as_constant();
  if (!count || *count > kLongestList) return table_of_parts(n, axis, size, keeps_axis);
  const auto size_of_part = [&](int64_t i) { return min(size, extent - size * i); };
  return list_of_parts(n, axis, map_each(sequence(0, *count), size_of_part), keeps_axis);
}

/// A table gives all its tensors one rank, so a list whose ranks differ is searched instead.
Array sequence_at(const Node& n) {
  const Array sequence = n.any("input_sequence");
  const Dim position = position_in(n);
  const Arrays tensors = listed(sequence).value_or(Arrays());
  const auto differs = [&](const Array& x) { return x.rank() != tensors[0].rank(); };
  if (position.as_constant() || std::ranges::none_of(tensors, differs))
    return tensor_at(sequence, position);
  return for_each_value(n.scope().context(), nn::scalar(n.builder(), position), 0,
                        std::ssize(tensors) - 1, "position",
                        [&](int64_t i) { return Arrays{tensors[i]}; })[0];
}

Arrays sequence_map(const Node& n) {
  ir::Builder& builder = n.builder();
  const Dim length = length_of(n.any("input_sequence"));
  for (const Array& input : n.all("additional_inputs")) {
    if (input.type().is_tensor()) continue;
    builder.require({equal(length_of(input), length),
                     "the sequences have {} and {} tensors",
                     {length, length_of(input)}});
  }
  const auto results_at = [&](const Dim& position) {
    const Arrays arguments = map_each(n.all(), [&](const Array& input) {
      return input.type().is_tensor() ? input : tensor_at(input, position);
    });
    const Arrays results = n.scope().import_subgraph(n.get<proto::Graph>("body"), arguments);
    for (const Array& result : results) {
      if (!result.type().is_tensor()) fail("its body gives a sequence or an optional");
    }
    return results;
  };
  const auto position_of = [&](ir::Value index) { return builder.read(index, {0, kMaxExtent}); };

  // The body is built once beforehand, only to learn the results' types and ranks.
  const auto trial = [&](const ir::Values& index) {
    return nn::values_of(results_at(position_of(index[0])));
  };
  const ir::Types types =
      builder.types(builder.region({ir::Type::tensor(DataType::Int64, {})}, trial).results);
  const Arrays empty = map_each(types, [&](const ir::Type& type) {
    const Scalar zero = Scalar::from_int(DataType::Int64, 0);
    return tuple_of(builder, {nn::full(builder, {0}, zero.cast(type.dtype)),
                              nn::full(builder, {0, std::ssize(type.shape)}, zero)});
  });
  const auto step = [&](const Arrays& now) {
    const Arrays results = results_at(position_of(now.back().value()));
    return map_each(sequence(0, results.size()),
                    [&](int64_t i) { return inserted(now[i], length_of(now[i]), results[i]); });
  };
  return nn::scan({std::ssize(empty), length}, joined(empty, {nn::iota(builder, length)}), step);
}

Array concat_from_sequence(const Node& n) {
  return concatenated(n.any("input_sequence"), n.get<int64_t>("axis"), n.flag("new_axis"));
}

Array sequence_length(const Node& n) {
  return nn::scalar(n.builder(), length_of(without_table(n.any("input_sequence"))));
}

Array optional_of(const Node& n) {
  return n.has_input("input") ? n.any("input") : tuple_of(n.builder(), {});
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", "input_sequence", "axis new_axis", concat_from_sequence, Trait::Moves},
      {"Optional", "input", "type", optional_of},
      {"OptionalGetElement", "input", "", [](const Node& n) { return held_value(n.any("input")); },
       Trait::Moves},
      {"OptionalHasElement", "input", "", [](const Node& n) { return is_present(optional_of(n)); },
       Trait::SmallTypes},
      {"SequenceAt", "input_sequence position", "", sequence_at, Trait::Moves},
      {"SequenceConstruct", "inputs...", "",
       [](const Node& n) { return list_of(n.builder(), n["inputs"].dtype(), n.inputs()); },
       Trait::Moves},
      {"SequenceEmpty", "", "dtype",
       [](const Node& n) { return list_of(n.builder(), to_data_type(n.integer("dtype", 1)), {}); }},
      {"SequenceErase", "input_sequence position", "",
       [](const Node& n) { return erased(n.any("input_sequence"), position_in(n)); }, Trait::Moves},
      {"SequenceInsert", "input_sequence tensor position", "", insert},
      {"SequenceLength", "input_sequence", "", sequence_length, Trait::SmallTypes},
      {"SequenceMap", "input_sequence additional_inputs...", "body", sequence_map},
      {"SplitToSequence", "input split", "axis keepdims", split_to_sequence, Trait::Moves},
  };
}

}  // namespace minitvm::onnx
