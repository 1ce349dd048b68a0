#pragma once

// A tensor of strings is held as two ordinary tensors. As in an object file, its table has the
// UTF-8 bytes of all the strings, each followed by a zero, and a string's code is the offset at
// which it starts. So moving strings only moves their codes, and one long string costs the others
// nothing.

#include <functional>
#include <vector>

#include "graph/nn/array.h"
#include "onnx/proto.h"

namespace minitvm::onnx {

struct Strings {
  /// This is int64, and has the shape of the tensor. For a sequence, it is a sequence of such.
  nn::Array codes;
  /// This is a uint8 vector. It starts with a zero, so the code 0 is the empty string.
  nn::Array table;

  /// Gives the tuple by which the importer passes the strings from node to node.
  nn::Array value() const;
};

bool is_strings(const nn::Array& value);
/// This undoes `Strings::value`, and throws Error for any other value.
Strings strings_in(const nn::Array& value);

/// These are like the two above, but they also take a sequence of tensors of strings.
bool has_strings(const nn::Array& value);
Strings all_strings_in(const nn::Array& value);
/// Gives the codes of strings or of a sequence of them, and any other value as it is.
nn::Array without_table(const nn::Array& value);

/// Gives a tensor as it is, or the codes of strings. Throws Error for any other value.
nn::Array elements_of(const nn::Array& x);
/// Applies a function that only moves elements to a tensor, or to the codes of strings.
nn::Array rearranged(const nn::Array& x, const std::function<nn::Array(const nn::Array&)>& move);

/// These refuse a string that has a null character.
Strings constant_strings(ir::Builder& builder, const proto::Texts& texts);
Strings constant_strings(ir::Builder& builder, const proto::Tensor& message);

/// At the interface of compiled code each string is a row of bytes along one more axis, filled up
/// with zeros. These convert from and to that layout.
Strings from_rows(const nn::Array& rows);
nn::Array to_rows(const Strings& strings);

/// Gives the same strings with one table for all, so that their codes can be mixed.
std::vector<Strings> with_one_table(const std::vector<Strings>& all);

/// Like strcmp, this gives an integer that is negative, zero or positive. The operands broadcast.
nn::Array compare(const Strings& a, const Strings& b);
/// Appends each string of b to its counterpart in a. The operands broadcast.
Strings appended(const Strings& a, const Strings& b);
/// Writes each integer in decimal.
Strings in_decimal(const nn::Array& integers);

}  // namespace minitvm::onnx
