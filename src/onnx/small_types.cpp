#include "onnx/small_types.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/reduction.h"
#include "onnx/schema.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using enum SmallType::Kind;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr std::array<SmallType, 12> kSmallTypes{{
    {ElementType::Float8E4M3Fn, "float8e4m3fn", OneNan, 8, 3, 7},
    {ElementType::Float8E4M3Fnuz, "float8e4m3fnuz", UnsignedZero, 8, 3, 8},
    {ElementType::Float8E5M2, "float8e5m2", Ieee, 8, 2, 15},
    {ElementType::Float8E5M2Fnuz, "float8e5m2fnuz", UnsignedZero, 8, 2, 16},
    {ElementType::UInt4, "uint4", Unsigned, 4},
    {ElementType::Int4, "int4", Signed, 4},
    {ElementType::Float4E2M1, "float4e2m1", Finite, 4, 1, 1},
    {ElementType::Float8E8M0, "float8e8m0", PowerOfTwo, 8, 0, 127},
    {ElementType::UInt2, "uint2", Unsigned, 2},
    {ElementType::Int2, "int2", Signed, 2},
    {ElementType::Float6E2M3, "float6e2m3", Finite, 6, 3, 1},
    {ElementType::Float6E3M2, "float6e3m2", Finite, 6, 2, 3},
}};

/// Gives the number of bit patterns that are not negative, which is also the value of the sign bit.
int magnitudes(const SmallType& type) {
  return 1 << (type.bits - (type.kind == PowerOfTwo ? 0 : 1));
}

/// Gives the pattern of the greatest number.
int greatest(const SmallType& type) {
  const int specials = type.kind == Ieee
                           ? 1 << type.mantissa_bits
                           : static_cast<int>(type.kind == OneNan || type.kind == PowerOfTwo);
  return magnitudes(type) - 1 - specials;
}

/// Gives the number that a pattern would stand for if none were NaN or infinity.
double magnitude_of(const SmallType& type, int pattern) {
  const int exponent = pattern >> type.mantissa_bits;
  const double fraction =
      std::ldexp(pattern - (exponent << type.mantissa_bits), -type.mantissa_bits);
  if (exponent == 0 && type.kind != PowerOfTwo) return std::ldexp(fraction, 1 - type.bias);
  return std::ldexp(1 + fraction, exponent - type.bias);
}

double value_of(const SmallType& type, int pattern) {
  const int size = pattern % magnitudes(type);
  const double sign = pattern == size ? 1 : -1;
  if (type.kind == UnsignedZero && pattern == magnitudes(type)) return kNan;
  if (size <= greatest(type)) return sign * magnitude_of(type, size);
  return type.kind == Ieee && size == greatest(type) + 1 ? sign * kInfinity : kNan;
}

/// Gives the least magnitude that rounds to a pattern above 0.
double threshold(const SmallType& type, int pattern, std::string_view rounding) {
  if (pattern > greatest(type) + 1) return kNan;
  const double below = magnitude_of(type, pattern - 1);
  const double here = magnitude_of(type, pattern);
  const double middle = (below + here) / 2;
  if (type.kind != PowerOfTwo) return pattern % 2 == 0 ? middle : std::nextafter(middle, here);
  if (rounding == "nearest") return middle;
  return rounding == "down" ? here : std::nextafter(below, here);
}

Array is_signed(const Array& x) { return less(x, 0) | less(1 / x, 0); }

/// Finds the pattern of |x| by a binary search. The result is one more than the greatest pattern if
/// x is too great.
Array rounded_magnitude(const Array& x, const SmallType& type, std::string_view rounding) {
  const int count = 2 * magnitudes(type);
  const auto least = map_each(sequence(0, count), [&](int64_t pattern) {
    return pattern == 0 ? 0 : threshold(type, static_cast<int>(pattern), rounding);
  });
  const Array thresholds = nn::constant(x.builder(), Tensor::of({count}, least));
  Array pattern = nn::scalar(x.builder(), 0);
  for (int step = count / 2; step > 0; step /= 2) {
    pattern =
        where(less_equal(gather(thresholds, {pattern + step}), abs(x)), pattern + step, pattern);
  }
  return pattern;
}

Array encode_float(const Array& x, const SmallType& type, const Narrowing& narrowing) {
  const int sign_bit = magnitudes(type);
  const int nan = type.kind == UnsignedZero || type.kind == Finite ? sign_bit : sign_bit - 1;
  Array pattern = rounded_magnitude(x, type, narrowing.rounding);
  if (narrowing.saturates || type.kind == Finite) pattern = minimum(pattern, greatest(type));
  if (type.kind != PowerOfTwo) {
    const Array has_sign =
        type.kind == UnsignedZero ? less(x, 0) & ~equal(pattern, 0) : is_signed(x);
    pattern = where(has_sign, pattern | sign_bit, pattern);
  } else if (!narrowing.saturates) {
    pattern = where(less(abs(x), magnitude_of(type, 0)), nan, pattern);
  }
  return cast(where(is_nan(x), nan, pattern), DataType::UInt8);
}

Array encode_integer(const Array& x, const SmallType& type, const Narrowing& narrowing) {
  const int64_t count = int64_t{1} << type.bits;
  const int64_t least = type.kind == Signed ? -count / 2 : 0;
  const Array wide = cast(x, DataType::Int64);
  const Array nearest = clip(wide, least, least + count - 1);
  if (narrowing.saturates) return cast(nearest, type.storage());
  // ONNX leaves a float that is out of range undefined. Its tests expect 0.
  if (is_float(x.dtype())) return cast(where(equal(wide, nearest), wide, 0), type.storage());
  return cast(((wide - least) & (count - 1)) + least, type.storage());
}

// ---- The bits of the wider floats, by exact arithmetic in float64

struct Layout {
  int64_t width;
  int64_t mantissa_bits;

  explicit Layout(DataType dtype)
      : width(8 * size_of(dtype)), mantissa_bits(width == 64 ? 52 : 23) {
    if (width == 16) mantissa_bits = dtype == DataType::Float16 ? 10 : 7;
  }
  int64_t unit() const { return int64_t{1} << mantissa_bits; }
  /// Gives the exponent's field in infinity and NaN.
  int64_t top() const { return (int64_t{1} << (width - 1 - mantissa_bits)) - 1; }
  /// Gives the value of the mantissa's last bit, for a field above 0.
  Array last_place(const Array& field) const {
    const Array exponent = cast(field - (top() / 2 + mantissa_bits), DataType::Float64);
    return nn::map(ScalarOp::Pow, {2.0, exponent});
  }
};

Array float_from_bits(const Array& bits, DataType dtype) {
  const Layout layout(dtype);
  const Array field = nn::map(ScalarOp::ShiftRight, {bits, layout.mantissa_bits}) & layout.top();
  const Array mantissa = bits & (layout.unit() - 1);
  const Array digits = cast(mantissa + minimum(field, 1) * layout.unit(), DataType::Float64);
  const Array number = digits * layout.last_place(maximum(field, 1));
  const Array is_special = equal(field, layout.top());
  const Array size =
      where(is_special & equal(mantissa, 0), kInfinity, where(is_special, kNan, number));
  const Array sign = nn::map(ScalarOp::ShiftRight, {bits, layout.width - 1}) & 1;
  return cast(where(equal(sign, 1), -size, size), dtype);
}

Array bits_of_float(const Array& given) {
  const Layout layout(given.dtype());
  ir::Builder& builder = given.builder();
  const Array x = cast(given, DataType::Float64);
  const Array nans = reduce_all(ScalarOp::Add, cast(is_nan(x), DataType::Int64));
  builder.require({at_most(builder.read(nans.value()), 0), "the bits of NaN cannot be read"});

  // The logarithm may be off by one next to a power of two.
  const Array guess =
      cast(round(log(abs(x)) / std::numbers::ln2) + layout.top() / 2, DataType::Int64);
  const Array near = clip(guess, 1, layout.top() - 1);
  const Array is_above = less(abs(x) / layout.last_place(near), layout.unit());
  const Array field = maximum(near - cast(is_above, DataType::Int64), 1);
  const Array digits = cast(abs(x) / layout.last_place(field), DataType::Int64);
  const Array size = where(equal(abs(x), kInfinity), layout.top() * layout.unit(),
                           (field - 1) * layout.unit() + digits);
  return size |
         nn::map(ScalarOp::ShiftLeft, {cast(is_signed(x), DataType::Int64), layout.width - 1});
}

}  // namespace

const SmallType* small_type(int64_t code) {
  const auto found = std::ranges::find(kSmallTypes, code, &SmallType::code);
  return found == kSmallTypes.end() ? nullptr : &*found;
}

Array from_small(const Array& x, const SmallType& type) {
  if (!type.is_float()) return x;
  const auto values = map_each(sequence(0, size_t{1} << type.bits), [&](int64_t pattern) {
    return static_cast<float>(value_of(type, static_cast<int>(pattern)));
  });
  return gather(nn::constant(x.builder(), Tensor::of({std::ssize(values)}, values)),
                {cast(x, DataType::Int64)});
}

Array to_small(const Array& x, const SmallType& type, const Narrowing& narrowing) {
  return type.is_float() ? encode_float(cast(x, DataType::Float64), type, narrowing)
                         : encode_integer(x, type, narrowing);
}

Array bit_cast(const Array& x, DataType to) {
  if (size_of(x.dtype()) != size_of(to)) {
    fail("{} and {} differ in width", name_of(x.dtype()), name_of(to));
  }
  if (x.dtype() == to) return x;
  const Array bits = is_float(x.dtype()) ? bits_of_float(x) : cast(x, DataType::Int64);
  return is_float(to) ? float_from_bits(bits, to) : cast(bits, to);
}

}  // namespace minitvm::onnx
