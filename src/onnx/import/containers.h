#pragma once

// ONNX's sequences and optionals are held as tuples of ordinary tensors, so that they compile and
// differentiate as other values do. The type of a value tells which form it has:
//
//   a list      ((tensors...), T[0])       a sequence whose length is known at import
//   a table     (T[n], int64[length, r])   any sequence: all its elements, and its tensors' shapes,
//                                          each filled up with -1 to the greatest rank
//   nothing     ()                         an optional that is known to be empty
//   a maybe     (bool[], value)            an optional that may or may not be empty
//
// An optional that is known to hold a value is that value.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::onnx {

/// A longer sequence becomes a table, because a list costs nodes for each of its tensors.
inline constexpr int64_t kLongestList = 256;

enum class Form : uint8_t { Tensor, List, Table, Nothing, Maybe };
Form form_of(const ir::Type& type);

nn::Array tuple_of(ir::Builder& builder, const nn::Arrays& members);
nn::Array member(const nn::Array& tuple, int64_t index);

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
nn::Array as_table(const nn::Array& sequence);

/// Positions are counted from the front, and known to be in range.
nn::Array tensor_at(const nn::Array& sequence, const Dim& position);
nn::Array inserted(const nn::Array& sequence, const Dim& position, const nn::Array& tensor);
nn::Array erased(const nn::Array& sequence, const Dim& position);
nn::Array concatenated(const nn::Array& sequence, int64_t axis, bool is_new_axis);

// ---- Giving one type to the values of two branches, or of a loop's iterations

/// Gives a type that values of both types can be converted to. Only its structure and its tables'
/// widths matter.
ir::Type common_type(const ir::Type& a, const ir::Type& b);
/// Converts a value to the form of `type`, as far as it can be. Tensors stay as they are.
nn::Array in_form_of(const nn::Array& value, const ir::Type& type);

}  // namespace minitvm::onnx
