#include "onnx/import/numerals.h"

#include <limits>
#include <numbers>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/automaton.h"

namespace minitvm::onnx {
namespace {

using nn::Array;

/// Gives the characters of each string's numeral in lower case, followed by zeros.
Array numerals_in(const Strings& strings, std::string_view pattern) {
  ir::Builder& builder = strings.codes.builder();
  const Array bytes = pad(cast(to_rows(strings), DataType::Int32), -1, 0, 1,
                          nn::scalar(builder, 0, DataType::Int32));
  const Array text = where(greater_equal(bytes, 'A'), bytes | ('a' - 'A'), bytes);
  const Array lengths = longest_matches(parse_regex(pattern), text, 1);
  const Array any_wrong = cast(reduce_all(ScalarOp::Or, less(lengths, 0)), DataType::Int64);
  builder.require({equal(builder.read(any_wrong.value(), {0, 1}), 0), "a string is not a number"});
  return where(less(nn::iota(builder, text.extent(-1)), lengths), text, 0);
}

Array is_digit(const Array& text) { return greater_equal(text, '0') & less_equal(text, '9'); }

Array count_in_row(const Array& mask) { return sum(cast(mask, DataType::Int64), {-1}); }

/// Tells of each place whether the mask is true there or before.
Array from_first(const Array& mask) { return greater(cumsum(cast(mask, DataType::Int64), -1), 0); }

/// Gives the integer that the characters under the mask spell. It wraps if it is too large.
Array signed_integer(const Array& text, const Array& mask) {
  std::vector<uint64_t> powers{1};
  while (powers.size() < 20) powers.push_back(powers.back() * 10);
  const Array digits = mask & is_digit(text);
  const Array places =
      unsqueeze(count_in_row(digits), {-1}) - cumsum(cast(digits, DataType::Int64), -1);
  const Array units = gather(nn::constant(text.builder(), Tensor::of({20}, powers)), {places});
  const Array size = sum(where(digits, cast(text - '0', DataType::UInt64) * units, 0), {-1});
  return cast(where(greater(count_in_row(mask & equal(text, '-')), 0), 0 - size, size),
              DataType::Int64);
}

/// Powers of ten up to 22 are exact, so most results are rounded only once.
Array times_power_of_ten(const Array& x, const Array& exponent) {
  const auto scaled = [](const Array& value, const Array& tens) {
    const Array factor = power(nn::scalar(value.builder(), 10, DataType::Float64), abs(tens));
    return where(less(tens, 0), value / factor, value * factor);
  };
  // The second factor serves the results whose power alone would overflow.
  const Array tens = cast(clip(exponent, -600, 600), DataType::Float64);
  const Array first = clip(tens, -300, 300);
  return scaled(scaled(x, first), tens - first);
}

/// Joins characters along the last axis, and leaves out those that are zero.
Strings without_gaps(const nn::Arrays& characters) {
  const Array all = cast(nn::stack(nn::broadcast(characters), -1), DataType::UInt8);
  const Array is_used = greater(all, 0);
  const Array places = where(is_used, cumsum(cast(is_used, DataType::Int64), -1) - 1, -1);
  return from_rows(put_along_axis(all * 0, places, all, -1));
}

Array parsed_reals(const Strings& strings) {
  const Array text = numerals_in(strings, R"(\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan))");
  const Array in_exponent = from_first(equal(text, 'e'));
  const Array digits = is_digit(text) & ~in_exponent;
  // An int64 holds this many digits, and float64 has no use for more.
  constexpr int64_t kMostDigits = 18;
  const Array significant = digits & from_first(digits & ~equal(text, '0'));
  const Array used =
      significant & less_equal(cumsum(cast(significant, DataType::Int64), -1), kMostDigits);
  const Array exponent = signed_integer(text, in_exponent) + count_in_row(significant & ~used) -
                         count_in_row(digits & from_first(equal(text, '.')));
  Array size = times_power_of_ten(cast(signed_integer(text, used), DataType::Float64), exponent);
  const auto has = [&](const Array& mask) { return greater(count_in_row(mask), 0); };
  size = where(has(equal(text, 'i')), std::numeric_limits<double>::infinity(), size);
  size = where(has(equal(text, 'a')), std::numeric_limits<double>::quiet_NaN(), size);
  return where(has(equal(text, '-') & ~in_exponent), -size, size);
}

}  // namespace

Array parsed_numbers(const Strings& strings, DataType dtype) {
  if (is_float(dtype)) return cast(parsed_reals(strings), dtype);
  const Array text = numerals_in(strings, R"(\s*[-+]?\d+)");
  return cast(signed_integer(text, greater(text, 0)), dtype);
}

Strings formatted_reals(const Array& reals) {
  constexpr int64_t kDigits = 8;
  constexpr int64_t kFirstUnit = 10'000'000;
  const Array x = cast(reals, DataType::Float64);
  const Array is_finite = less(abs(x), std::numeric_limits<double>::infinity());
  const auto digits_for = [&](const Array& exponent) {
    return cast(round(times_power_of_ten(abs(x), kDigits - 1 - exponent)), DataType::Int64);
  };
  // Rounding may carry into a further digit, and so may a logarithm that comes out too low.
  const Array guess = cast(floor(log(abs(x)) * std::numbers::log10e - 1e-12), DataType::Int64);
  const Array carried =
      guess + cast(greater_equal(digits_for(guess), 10 * kFirstUnit), DataType::Int64);
  const Array exponent = where(is_finite & ~equal(x, 0), carried, 0);
  const Array digits = digits_for(exponent);
  const Array is_plain = greater_equal(exponent, -4) & less(exponent, kDigits);
  const Array point = where(is_plain, exponent, 0);  // the digit that it follows

  nn::Arrays text;
  const auto write = [&](const Array& is_wanted, const nn::Operand& character) {
    text.push_back(cast(is_wanted, DataType::Int64) * character);
  };
  write(less(x, 0) | less(1 / x, 0), '-');
  for (size_t i = 0; i < 3; ++i)
    write(~is_finite, where(is_nan(x), nn::scalar(x.builder(), "NaN"[i]), "INF"[i]));
  for (int64_t i = 0; i < 5; ++i) write(less(point, std::min<int64_t>(1 - i, 0)), "0.000"[i]);
  for (int64_t i = 0, unit = kFirstUnit; i < kDigits; ++i, unit /= 10) {
    const Array is_needed = is_finite & (less_equal(i, point) | greater(digits % (10 * unit), 0));
    write(is_needed, digits / unit % 10 + '0');
    write(is_finite & equal(point, i) & greater(digits % unit, 0), '.');
  }
  write(~is_plain, 'e');
  write(~is_plain, where(less(exponent, 0), nn::scalar(x.builder(), '-'), '+'));
  write(greater_equal(abs(exponent), 100), abs(exponent) / 100 + '0');
  for (const int64_t unit : {10, 1}) write(~is_plain, abs(exponent) / unit % 10 + '0');
  return without_gaps(text);
}

}  // namespace minitvm::onnx
