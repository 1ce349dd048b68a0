#pragma once

#include <minitvm/tensor.h>

#include <cstdint>
#include <limits>
#include <string>

#include "support/base/data_type.h"

namespace minitvm {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// One element of any type.
class Scalar {
 public:
  /// Rounds to nearest, ties to even. To an integer it truncates and saturates, and NaN gives 0.
  static Scalar from_double(DataType dtype, double value);
  /// A value that does not fit an integer type wraps.
  static Scalar from_int(DataType dtype, int64_t value);
  /// Takes the bits of the element as it lies in memory.
  static Scalar from_bits(DataType dtype, uint64_t bits);
  /// These give a type's least and greatest value, which for floats are the infinities.
  static Scalar lowest(DataType dtype);
  static Scalar highest(DataType dtype);

  DataType dtype() const { return dtype_; }
  uint64_t bits() const { return bits_; }
  double to_double() const;
  int64_t to_int() const;

  /// Converts by the rules above. Anything but zero is true.
  Scalar cast(DataType dtype) const;

  /// Scalars are equal if they have the same type and the same bits.
  bool operator==(const Scalar&) const = default;

 private:
  Scalar(DataType dtype, uint64_t bits) : dtype_(dtype), bits_(bits) {}

  DataType dtype_;
  uint64_t bits_;
};

/// The shortest decimal that reads back to the same value.
std::string to_string(Scalar value);

/// These read and write an element at its row-major position.
Scalar element(const Tensor& tensor, int64_t position);
void set_element(Tensor& tensor, int64_t position, Scalar value);

Tensor filled(Shape shape, Scalar value);

}  // namespace minitvm
