#include "support/base/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/base/error.h"

namespace minitvm {
namespace {

static_assert(std::endian::native == std::endian::little);

int bit_count(DataType dtype) { return static_cast<int>(size_of(dtype)) * 8; }

/// The layout of a 16-bit float.
struct NarrowFormat {
  explicit NarrowFormat(DataType dtype)
      : fraction_bits(dtype == DataType::Float16 ? 10 : 7),
        min_exponent(dtype == DataType::Float16 ? -14 : -126),
        infinity(0x7fffU >> fraction_bits << fraction_bits) {}

  int fraction_bits;
  int min_exponent;
  uint64_t infinity;
};

/// Takes a long double, which holds every double and 64-bit integer, so as to round only once.
uint64_t encode_narrow(NarrowFormat format, long double value) {
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | format.infinity | (1U << (format.fraction_bits - 1));
  if (std::isinf(value)) return sign | format.infinity;
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), format.min_exponent);
  const auto significand = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::fabs(value), format.fraction_bits - exponent)));
  // The significand's leading bit carries into the exponent field, as does rounding up.
  const auto field = static_cast<uint64_t>(exponent - format.min_exponent);
  return sign | std::min((field << format.fraction_bits) + significand, format.infinity);
}

double decode_narrow(NarrowFormat format, uint64_t bits) {
  const uint64_t magnitude = bits & 0x7fff;
  const double sign = bits == magnitude ? 1 : -1;
  if (magnitude > format.infinity) return std::copysign(std::nan(""), sign);
  if (magnitude == format.infinity) return sign * std::numeric_limits<double>::infinity();
  const int field = std::max(static_cast<int>(magnitude >> format.fraction_bits) - 1, 0);
  const uint64_t significand = magnitude - (static_cast<uint64_t>(field) << format.fraction_bits);
  return sign * std::ldexp(static_cast<double>(significand),
                           field + format.min_exponent - format.fraction_bits);
}

Scalar to_float(DataType dtype, long double value) {
  if (dtype == DataType::Float64) {
    return Scalar::from_bits(dtype, std::bit_cast<uint64_t>(static_cast<double>(value)));
  }
  if (dtype == DataType::Float32) {
    return Scalar::from_bits(dtype, std::bit_cast<uint32_t>(static_cast<float>(value)));
  }
  return Scalar::from_bits(dtype, encode_narrow(NarrowFormat(dtype), value));
}

}  // namespace

Scalar Scalar::from_bits(DataType dtype, uint64_t bits) {
  const uint64_t kept = bits & (UINT64_MAX >> (64 - bit_count(dtype)));
  return {dtype, dtype == DataType::Bool ? static_cast<uint64_t>(kept != 0) : kept};
}

Scalar Scalar::from_double(DataType dtype, double value) {
  if (is_float(dtype)) return to_float(dtype, value);
  if (dtype == DataType::Bool) return {dtype, static_cast<uint64_t>(value != 0)};
  if (std::isnan(value)) return {dtype, 0};
  if (value <= lowest(dtype).to_double()) return lowest(dtype);
  if (value >= highest(dtype).to_double()) return highest(dtype);
  return value < 0 ? from_int(dtype, static_cast<int64_t>(value))
                   : from_bits(dtype, static_cast<uint64_t>(value));
}

Scalar Scalar::from_int(DataType dtype, int64_t value) {
  if (is_float(dtype)) return to_float(dtype, value);
  if (dtype == DataType::Bool) return {dtype, static_cast<uint64_t>(value != 0)};
  return from_bits(dtype, value);
}

Scalar Scalar::lowest(DataType dtype) {
  if (is_float(dtype)) return to_float(dtype, -std::numeric_limits<double>::infinity());
  return {dtype, is_signed_integer(dtype) ? uint64_t{1} << (bit_count(dtype) - 1) : 0};
}

Scalar Scalar::highest(DataType dtype) {
  if (is_float(dtype)) return to_float(dtype, std::numeric_limits<double>::infinity());
  return from_bits(dtype, ~lowest(dtype).bits());
}

double Scalar::to_double() const {
  if (dtype_ == DataType::Float64) return std::bit_cast<double>(bits_);
  if (dtype_ == DataType::Float32) return std::bit_cast<float>(static_cast<uint32_t>(bits_));
  if (is_float(dtype_)) return decode_narrow(NarrowFormat(dtype_), bits_);
  return is_signed_integer(dtype_) ? static_cast<double>(to_int()) : static_cast<double>(bits_);
}

int64_t Scalar::to_int() const {
  if (is_float(dtype_)) return static_cast<int64_t>(cast(DataType::Int64).bits());
  const int unused = is_signed_integer(dtype_) ? 64 - bit_count(dtype_) : 0;
  return static_cast<int64_t>(bits_ << unused) >> unused;
}

Scalar Scalar::cast(DataType dtype) const {
  if (dtype == dtype_) return *this;
  if (is_float(dtype_)) return from_double(dtype, to_double());
  if (dtype_ == DataType::UInt64 && is_float(dtype)) return to_float(dtype, bits_);
  return from_int(dtype, to_int());
}

std::string to_string(Scalar value) {
  if (value.dtype() == DataType::Bool) return value.bits() != 0 ? "true" : "false";
  if (value.dtype() == DataType::Float64) return fmt::format("{}", value.to_double());
  if (is_float(value.dtype())) return fmt::format("{}", static_cast<float>(value.to_double()));
  return is_signed_integer(value.dtype()) ? std::to_string(value.to_int())
                                          : std::to_string(value.bits());
}

Scalar element(const Tensor& tensor, int64_t position) {
  ensure(position >= 0 && position < tensor.size(), "an element outside its tensor");
  const int64_t size = size_of(tensor.dtype());
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(tensor.data()) + (position * size), size);
  return Scalar::from_bits(tensor.dtype(), bits);
}

void set_element(Tensor& tensor, int64_t position, Scalar value) {
  ensure(position >= 0 && position < tensor.size(), "an element outside its tensor");
  const int64_t size = size_of(tensor.dtype());
  const uint64_t bits = value.cast(tensor.dtype()).bits();
  std::memcpy(static_cast<std::byte*>(tensor.data()) + (position * size), &bits, size);
}

Tensor filled(Shape shape, Scalar value) {
  Tensor tensor(value.dtype(), std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) set_element(tensor, i, value);
  return tensor;
}

}  // namespace minitvm
