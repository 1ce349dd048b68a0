#pragma once

// The small types are ONNX's integers and floats of 8 bits and fewer that MiniTVM stores and
// converts, but does not compute in, such as int4 and float8e4m3fn. A tensor of one has an element
// in each byte: an integer's value as int8 or uint8, or a float's bits as uint8.

#include <cstdint>
#include <string_view>

#include "graph/nn/array.h"

namespace minitvm::onnx {

struct SmallType {
  enum class Kind : uint8_t {
    Signed,
    Unsigned,
    Finite,        // every pattern is a number
    OneNan,        // the greatest magnitude is NaN
    UnsignedZero,  // negative zero's pattern is NaN
    Ieee,
    PowerOfTwo,  // an exponent alone, the greatest being NaN
  };

  int64_t code = 0;  // in TensorProto.DataType
  std::string_view name;
  Kind kind = Kind::Signed;
  int bits = 0;
  int mantissa_bits = 0;
  int bias = 0;

  bool is_float() const { return kind != Kind::Signed && kind != Kind::Unsigned; }
  DataType storage() const { return kind == Kind::Signed ? DataType::Int8 : DataType::UInt8; }
};

/// Gives null for the code of any other type.
const SmallType* small_type(int64_t code);

/// Decodes floats to float32, and leaves integers as they are.
nn::Array from_small(const nn::Array& x, const SmallType& type);

struct Narrowing {
  /// Whether what is too great for the type becomes its greatest number. If not, an integer wraps,
  /// and a float becomes infinite or NaN where the type has that.
  bool saturates = true;
  /// For powers of two this is "up", "down" or "nearest". Other floats round to nearest, ties to
  /// even.
  std::string_view rounding = "up";
};
nn::Array to_small(const nn::Array& x, const SmallType& type, const Narrowing& narrowing);

/// Reinterprets the bits of each element as a type of the same width. NaN's bits cannot be read,
/// and end the run.
nn::Array bit_cast(const nn::Array& x, DataType to);

}  // namespace minitvm::onnx
