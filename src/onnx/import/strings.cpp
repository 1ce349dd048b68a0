#include "onnx/import/strings.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/containers.h"
#include "onnx/import/unsupported.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using nn::Arrays;

Array byte_at(const Strings& strings, const Array& position) {
  return gather(strings.table, {strings.codes + position});
}

/// Gives the number of bytes at the start of each pair of strings that are the same in both.
Array common_length(const Strings& a, const Strings& b) {
  ir::Builder& builder = a.codes.builder();
  const auto with_agreement = [&](const Array& length) {
    const Array byte = byte_at(a, length);
    return nn::values_of({length, equal(byte, byte_at(b, length)) & greater(byte, 0)});
  };
  const auto any_agree = [&](const ir::Values& state) {
    return nn::values_of({reduce_all(ScalarOp::Or, Array(builder, state[1]))});
  };
  const auto advance = [&](const ir::Values& state) {
    const Arrays arrays = nn::arrays_of(builder, state);
    return with_agreement(arrays[0] + cast(arrays[1], DataType::Int64));
  };
  const Array none =
      broadcast_to(nn::scalar(builder, 0), nn::broadcast_shape(a.codes.shape(), b.codes.shape()));
  return {builder, builder.loop(with_agreement(none), any_agree, advance)[0]};
}

Array lengths_of(const Strings& strings) { return common_length(strings, strings); }

/// Gives the positions of the bytes in a row that holds the longest string.
Array row_for(const Array& lengths) {
  ir::Builder& builder = lengths.builder();
  return nn::iota(builder,
                  builder.read(reduce_all(ScalarOp::Max, lengths).value(), {0, kMaxExtent}));
}

/// Gives a row for each string, with its bytes at these positions and zeros beyond its ends.
Array bytes_in_row(const Strings& strings, const Array& lengths, const Array& positions) {
  return where(greater_equal(positions, 0) & less(positions, unsqueeze(lengths, {-1})),
               byte_at({unsqueeze(strings.codes, {-1}), strings.table}, positions), 0);
}

}  // namespace

Array Strings::value() const { return tuple_of(codes.builder(), {codes, table}); }

bool is_strings(const Array& value) { return form_of(value.type()) == Form::Strings; }

Strings strings_in(const Array& value) {
  if (!is_strings(value)) fail("expected strings, not {}", to_string(value.type()));
  return {member(value, 0), member(value, 1)};
}

bool has_strings(const Array& value) {
  return is_strings(value) || form_of(value.type()) == Form::Texts;
}

Strings all_strings_in(const Array& value) {
  return has_strings(value) ? Strings{member(value, 0), member(value, 1)} : strings_in(value);
}

Array without_table(const Array& value) {
  return has_strings(value) ? all_strings_in(value).codes : value;
}

Array elements_of(const Array& x) {
  if (is_strings(x)) return member(x, 0);
  if (!x.type().is_tensor()) fail("a sequence, a map or an optional is not a tensor");
  return x;
}

Array rearranged(const Array& x, const std::function<Array(const Array&)>& move) {
  const Array elements = move(elements_of(x));
  return is_strings(x) ? Strings{elements, member(x, 1)}.value() : elements;
}

Strings constant_strings(ir::Builder& builder, const proto::Texts& texts) {
  Ints codes;
  std::vector<uint8_t> table{0};
  for (const std::string_view text : texts) {
    if (contains(text, '\0')) refuse("a string with a null character is not supported");
    codes.push_back(std::ssize(table));
    table.insert(table.end(), text.begin(), text.end());
    table.push_back(0);
  }
  return {nn::constant(builder, Tensor::of({std::ssize(codes)}, codes)),
          nn::constant(builder, Tensor::of({std::ssize(table)}, table))};
}

Strings constant_strings(ir::Builder& builder, const proto::Tensor& message) {
  const Strings all = constant_strings(builder, texts_of(message));
  return {reshape(all.codes, to_dims(message.shape)), all.table};
}

Strings from_rows(const Array& rows) {
  if (rows.rank() == 0) fail("strings need an axis for their bytes");
  ir::Builder& builder = rows.builder();
  const Dims shape = part(rows.shape(), 0, rows.rank() - 1);
  const Array zero = nn::scalar(builder, 0, DataType::UInt8);
  const Array ended = pad(rows, -1, 0, 1, zero);
  return {reshape(nn::iota(builder, product(shape)) * ended.extent(-1) + 1, shape),
          pad(reshape(ended, {product(ended.shape())}), 0, 1, 0, zero)};
}

Array to_rows(const Strings& strings) {
  const Array lengths = lengths_of(strings);
  return bytes_in_row(strings, lengths, row_for(lengths));
}

std::vector<Strings> with_one_table(const std::vector<Strings>& all) {
  if (all.size() == 1) return all;
  const Array table = nn::concat(map_each(all, std::mem_fn(&Strings::table)), 0);
  std::vector<Strings> shifted;
  Dim start = 0;
  for (const Strings& each : all) {
    shifted.push_back({elements_of(each.codes) + start, table});
    start += each.table.extent(0);
  }
  return shifted;
}

Array compare(const Strings& a, const Strings& b) {
  const Array length = common_length(a, b);
  return cast(byte_at(a, length), DataType::Int32) - cast(byte_at(b, length), DataType::Int32);
}

Strings appended(const Strings& a, const Strings& b) {
  const Array first = lengths_of(a);
  const Array second = lengths_of(b);
  const Array row = row_for(first + second);
  return from_rows(bytes_in_row(a, first, row) |
                   bytes_in_row(b, second, row - unsqueeze(first, {-1})));
}

Strings in_decimal(const Array& integers) {
  constexpr int64_t kMostDigits = 20;
  ir::Builder& builder = integers.builder();
  std::vector<uint64_t> all{1};
  while (std::ssize(all) < kMostDigits) all.push_back(all.back() * 10);
  const Array powers = nn::constant(builder, Tensor::of({kMostDigits}, all));
  const Array x = unsqueeze(integers, {-1});
  const Array bits = cast(x, DataType::UInt64);
  const Array magnitude = where(less(x, 0), 0 - bits, bits);
  const Array digits =
      maximum(sum(cast(less_equal(powers, magnitude), DataType::Int64), {-1}, nn::Keep::Axes), 1);
  // A minus sign is the place above the first digit, and the places below 0 are past the end.
  const Array place =
      digits + cast(less(x, 0), DataType::Int64) - 1 - nn::iota(builder, kMostDigits);
  const Array digit = magnitude / gather(powers, {clip(place, 0, kMostDigits - 1)}) % 10;
  const Array text = where(less(place, 0), 0, where(equal(place, digits), '-', digit + '0'));
  return from_rows(cast(text, DataType::UInt8));
}

}  // namespace minitvm::onnx
