#pragma once

#include <minitvm/data_type.h>

#include <array>
#include <optional>
#include <string_view>

namespace minitvm {

inline constexpr std::array kDataTypes{
    DataType::Bool,     DataType::Int8,    DataType::Int16,  DataType::Int32,  DataType::Int64,
    DataType::UInt8,    DataType::UInt16,  DataType::UInt32, DataType::UInt64, DataType::Float16,
    DataType::BFloat16, DataType::Float32, DataType::Float64};

std::optional<DataType> parse_data_type(std::string_view name);

bool is_float(DataType dtype);
bool is_signed_integer(DataType dtype);
bool is_unsigned_integer(DataType dtype);
inline bool is_integer(DataType dtype) {
  return is_signed_integer(dtype) || is_unsigned_integer(dtype);
}
inline bool is_narrow_float(DataType dtype) { return is_float(dtype) && size_of(dtype) < 4; }

/// The type that sums of `dtype` are kept in, and that its arithmetic is done in.
inline DataType widened(DataType dtype) {
  return is_narrow_float(dtype) ? DataType::Float32 : dtype;
}

inline bool is_byte(DataType dtype) { return is_integer(dtype) && size_of(dtype) == 1; }

}  // namespace minitvm
