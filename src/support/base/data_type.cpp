#include "support/base/data_type.h"

#include "support/base/error.h"

namespace minitvm {
namespace {

enum class Family : uint8_t { Bool, Signed, Unsigned, Float };

struct Traits {
  std::string_view name;
  int64_t bytes;
  Family family;
};

Traits traits(DataType dtype) {
  switch (dtype) {
    case DataType::Bool: return {"bool", 1, Family::Bool};
    case DataType::Int8: return {"int8", 1, Family::Signed};
    case DataType::Int16: return {"int16", 2, Family::Signed};
    case DataType::Int32: return {"int32", 4, Family::Signed};
    case DataType::Int64: return {"int64", 8, Family::Signed};
    case DataType::UInt8: return {"uint8", 1, Family::Unsigned};
    case DataType::UInt16: return {"uint16", 2, Family::Unsigned};
    case DataType::UInt32: return {"uint32", 4, Family::Unsigned};
    case DataType::UInt64: return {"uint64", 8, Family::Unsigned};
    case DataType::Float16: return {"float16", 2, Family::Float};
    case DataType::BFloat16: return {"bfloat16", 2, Family::Float};
    case DataType::Float32: return {"float32", 4, Family::Float};
    case DataType::Float64: return {"float64", 8, Family::Float};
  }
  fail("unknown data type {}", static_cast<int>(dtype));
}

}  // namespace

int64_t size_of(DataType dtype) { return traits(dtype).bytes; }
std::string_view name_of(DataType dtype) { return traits(dtype).name; }
bool is_float(DataType dtype) { return traits(dtype).family == Family::Float; }
bool is_signed_integer(DataType dtype) { return traits(dtype).family == Family::Signed; }
bool is_unsigned_integer(DataType dtype) { return traits(dtype).family == Family::Unsigned; }

std::optional<DataType> parse_data_type(std::string_view name) {
  for (const DataType dtype : kDataTypes) {
    if (name_of(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace minitvm
