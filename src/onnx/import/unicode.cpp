// In UTF-8 a character is a leading byte and up to three trailing ones. The leading byte's high
// bits say how many trail it, and each of those holds six bits of the code point.

#include "onnx/import/unicode.h"

#include <array>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

using nn::Array;

/// By the number of trailing bytes, these are the least code point and the least leading byte.
using Bounds = std::array<int32_t, 4>;
constexpr Bounds kLeastPoints{0, 0x80, 0x800, 0x10000};
constexpr Bounds kLeastLeads{0, 0xC0, 0xE0, 0xF0};
constexpr int32_t kTrailMark = 0x80;
constexpr int32_t kTrailBits = 6;
constexpr int32_t kTrailMask = 0x3F;

int32_t trail_count(const Bounds& bounds, int64_t x) {
  return static_cast<int32_t>(std::ranges::upper_bound(bounds, x) - bounds.begin() - 1);
}

Array trail_count(const Bounds& bounds, const Array& x) {
  const auto reaches = [&](size_t i) { return cast(greater_equal(x, bounds[i]), x.dtype()); };
  return reaches(1) + reaches(2) + reaches(3);
}

Array least_lead(const Array& trails) {
  Array lead = nn::scalar(trails.builder(), 0, trails.dtype());
  for (const int64_t i : sequence(1, 4)) lead = where(equal(trails, i), kLeastLeads[i], lead);
  return lead;
}

}  // namespace

std::u32string code_points_of(std::string_view text) {
  std::u32string points;
  for (size_t i = 0; i < text.size();) {
    const auto lead = static_cast<uint8_t>(text[i++]);
    const int32_t trails = trail_count(kLeastLeads, lead);
    char32_t point = lead - kLeastLeads[trails];
    for (const char trail : text.substr(i, trails)) {
      point = (point << kTrailBits) | (trail & kTrailMask);
      ++i;
    }
    points.push_back(point);
  }
  if (utf8_of(points) != text) fail("a string is not UTF-8");
  return points;
}

std::string utf8_of(std::u32string_view points) {
  std::string text;
  for (const char32_t point : points) {
    int32_t trails = trail_count(kLeastPoints, point);
    text += static_cast<char>(kLeastLeads[trails] | (point >> (kTrailBits * trails)));
    while (trails-- > 0) {
      text += static_cast<char>(kTrailMark | ((point >> (kTrailBits * trails)) & kTrailMask));
    }
  }
  return text;
}

Array code_points_of(const Strings& strings) {
  ir::Builder& builder = strings.codes.builder();
  const Array zero = nn::scalar(builder, 0, DataType::Int32);
  const Array bytes = pad(cast(to_rows(strings), DataType::Int32), -1, 0, 1, zero);
  const Array margins = pad(bytes, -1, 3, 3, zero);
  const auto shifted = [&](int64_t by) { return slice(margins, -1, 3 + by, bytes.extent(-1)); };

  const Array trails = trail_count(kLeastLeads, bytes);
  const Array is_lead = ~equal(bytes & ~kTrailMask, kTrailMark);
  Array points = bytes - least_lead(trails);
  Array must_trail = nn::scalar(builder, 0, DataType::Bool);
  for (const int64_t i : sequence(1, 4)) {
    const Array longer = points * (1 << kTrailBits) + (shifted(i) & kTrailMask);
    points = where(greater_equal(trails, i), longer, points);
    must_trail = must_trail | greater_equal(shifted(-i), kLeastLeads[i]);
  }
  const Array is_misspelled =
      ~equal(trail_count(kLeastPoints, points), trails) | greater(points, int64_t{kLastCodePoint});
  const Array is_wrong = equal(is_lead, must_trail) | (is_lead & is_misspelled);
  const Array any_wrong = cast(reduce_all(ScalarOp::Or, is_wrong), DataType::Int64);
  builder.require({equal(builder.read(any_wrong.value(), {0, 1}), 0), "a string is not UTF-8"});

  const Array places = where(is_lead, cumsum(cast(is_lead, DataType::Int64), -1) - 1, -1);
  return put_along_axis(broadcast_to(zero, bytes.shape()), places, points, -1);
}

Strings strings_from_each(const Array& points) {
  ir::Builder& builder = points.builder();
  const Array all = reshape(points, {product(points.shape())});
  const Array trails = trail_count(kLeastPoints, all);
  const Array sizes = cast(trails + 1, DataType::Int64);
  const Array codes = cumsum(sizes, 0) - sizes + 1;
  const Dim total = builder.read(sum(sizes, {0}).value(), {0, kMaxExtent});
  Array table = broadcast_to(nn::scalar(builder, 0, DataType::UInt8), {total + 2});
  for (const int64_t i : sequence(0, 4)) {
    const Array bits = nn::map(ScalarOp::ShiftRight, {all, maximum(trails - i, 0) * kTrailBits});
    const Array byte = i == 0 ? least_lead(trails) | bits : kTrailMark | (bits & kTrailMask);
    table = scatter(table, {where(less(i, sizes), codes + i, -1)}, cast(byte, DataType::UInt8));
  }
  return {reshape(codes, points.shape()), table};
}

Strings spelled(const Array& points) {
  const Strings all = strings_from_each(points);
  return {select(all.codes, -1, 0), all.table};
}

}  // namespace minitvm::onnx
