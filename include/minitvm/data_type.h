#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace minitvm {

/// Element types. The numbers are ONNX's, and are also those of a compiled library's C header.
enum class DataType : uint8_t {
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
};

/// The size of one element in bytes.
int64_t size_of(DataType dtype);

/// NumPy's name for the type, such as "float32".
std::string_view name_of(DataType dtype);

template <class T>
constexpr DataType data_type_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  using enum DataType;
  if (std::is_same_v<T, bool>) return Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Float32 : Float64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? Int8 : UInt8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? Int16 : UInt16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? Int32 : UInt32;
  return std::is_signed_v<T> ? Int64 : UInt64;
}

}  // namespace minitvm
