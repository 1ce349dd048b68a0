#pragma once

// ONNX's sequences, optionals, maps and strings are held as tuples of ordinary tensors, so that
// they compile and differentiate as other values do. The type of a value tells which form it has:
//
//   a list      ((tensors...), T[0])       a sequence whose length is known at import
//   a table     (T[n], int64[length, r])   any sequence: all its elements, and its tensors' shapes,
//                                          each filled up with -1 to the greatest rank. The
//                                          elements may be followed by room for more.
//   nothing     ()                         an optional that is known to be empty
//   a maybe     (bool[], value)            an optional that may or may not be empty
//   a variant   (int32[], tensors...)      a tensor whose rank is known only at run time: which of
//                                          the tensors it is, and placeholders for the others
//   strings     (int64[...], uint8[n])     a tensor of strings, as strings.h describes it
//   texts       (sequence, uint8[n])       a sequence of tensors of strings, which likewise has the
//                                          sequence of their int64 codes, and one table for all
//   a map       ((keys, values))           two vectors, of which the first may be strings. A list
//                                          of maps with the same keys has a matrix of values.
//
// An optional that is known to hold a value is that value.

#include <optional>
#include <utility>

#include "graph/nn/array.h"

namespace minitvm::onnx {

/// A longer sequence becomes a table, because a list costs nodes for each of its tensors.
inline constexpr int64_t kLongestList = 256;

enum class Form : uint8_t { Tensor, List, Table, Nothing, Maybe, Variant, Strings, Texts, Map };
Form form_of(const ir::Type& type);

nn::Array tuple_of(ir::Builder& builder, const nn::Arrays& members);
nn::Array member(const nn::Array& tuple, int64_t index);

// ---- Maps

nn::Array map_of(const nn::Array& keys, const nn::Array& values);
/// Gives the keys and the values. Throws Error for anything but a map.
std::pair<nn::Array, nn::Array> entries_of(const nn::Array& map);

// ---- Optionals

/// Gives a bool scalar.
nn::Array is_present(const nn::Array& optional);
/// Gives the value in an optional. The run fails if there is none.
nn::Array held_value(const nn::Array& optional);

// ---- Sequences. Each of these throws Error for a tensor.

nn::Array list_of(ir::Builder& builder, DataType dtype, const nn::Arrays& tensors);
DataType element_type(const nn::Array& sequence);
Dim length_of(const nn::Array& sequence);
/// Gives the tensors of a list, or nothing for a table.
std::optional<nn::Arrays> listed(const nn::Array& sequence);
/// The table is at least this wide.
nn::Array as_table(const nn::Array& sequence, int64_t width = 0);
/// Gives a table's elements without the room that follows them.
nn::Array elements_of_table(const nn::Array& table);
/// Gives the type of a table that can hold either sequence.
ir::Type table_type_for(const ir::Type& a, const ir::Type& b);
/// Gives the consecutive slices of x that have the lengths in an int64 vector.
nn::Array split_into_table(const nn::Array& x, int64_t axis, const nn::Array& lengths);

/// Positions are counted from the front, and known to be in range.
nn::Array tensor_at(const nn::Array& sequence, const Dim& position);
nn::Array inserted(const nn::Array& sequence, const Dim& position, const nn::Array& tensor);
nn::Array erased(const nn::Array& sequence, const Dim& position);
nn::Array concatenated(const nn::Array& sequence, int64_t axis, bool is_new_axis);

/// Gives x with at least so many rows. It grows by doubling, so filling it takes linear time.
nn::Array with_room_for(const nn::Array& x, const Dim& rows);

}  // namespace minitvm::onnx
