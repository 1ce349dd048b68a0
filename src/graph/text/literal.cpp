#include "graph/text/literal.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "support/base/error.h"
#include "support/base/hash.h"

namespace minitvm::ir::text {
namespace {

constexpr int64_t kMostDecimals = 64;
constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void append_base64(std::string& text, std::span<const uint8_t> bytes) {
  size_t next = text.size();
  text.resize(next + ((bytes.size() + 2) / 3 * 4), '=');
  for (size_t i = 0; i < bytes.size(); i += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - i);
    uint32_t group = 0;
    for (size_t k = 0; k < count; ++k) group |= bytes[i + k] << (16 - (8 * k));
    for (size_t k = 0; k <= count; ++k) text[next++] = kBase64[(group >> (18 - (6 * k))) & 63];
  }
}

Tensor decode_base64(std::string_view digits, DataType dtype, const Shape& shape) {
  static constexpr auto kValues = [] {
    std::array<int8_t, 256> values{};
    values.fill(-1);
    for (int8_t i = 0; i < 64; ++i) values[kBase64[i]] = i;
    return values;
  }();
  while (digits.ends_with('=')) digits.remove_suffix(1);
  const int64_t bytes = Tensor(dtype, shape, nullptr).bytes();
  if (std::ssize(digits) * 3 / 4 != bytes) {
    fail("the base64 text holds {} bytes, not {}", digits.size() * 3 / 4, bytes);
  }
  Tensor tensor(dtype, shape);
  auto* next = static_cast<uint8_t*>(tensor.data());
  uint32_t bits = 0;
  int held = 0;
  for (const char digit : digits) {
    const int8_t value = kValues[static_cast<uint8_t>(digit)];
    if (value < 0) fail("{} is no base64 digit", quote({&digit, 1}));
    bits = (bits << 6) | static_cast<uint8_t>(value);
    held += 6;
    if (held < 8) continue;
    held -= 8;
    const auto byte = static_cast<uint8_t>(bits >> held);
    *next++ = dtype == DataType::Bool ? std::min<uint8_t>(byte, 1) : byte;
  }
  return tensor;
}

/// "nan" stands for one NaN of each type. The others are written as their bits.
std::string spell(Scalar value) {
  const bool is_nan = std::isnan(value.to_double());
  if (!is_nan || value == Scalar::from_double(value.dtype(), NAN)) return to_string(value);
  return fmt::format("{:#x}", value.bits());
}

template <class T, class... Base>
std::optional<T> number_in(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<Scalar> scalar_in(std::string_view text, DataType dtype) {
  if (dtype == DataType::Float32 && !text.starts_with("0x")) {
    // Reading a double first would round twice.
    if (const auto value = number_in<float>(text)) return Scalar::from_double(dtype, *value);
  } else if (is_float(dtype) && !text.starts_with("0x")) {
    if (const auto value = number_in<double>(text)) return Scalar::from_double(dtype, *value);
  } else if (is_signed_integer(dtype) && !text.starts_with("0x")) {
    const auto value = number_in<int64_t>(text);
    if (value && Scalar::from_int(dtype, *value).to_int() == *value) {
      return Scalar::from_int(dtype, *value);
    }
  } else {
    const auto bits = text.starts_with("0x") ? number_in<uint64_t>(text.substr(2), 16)
                                             : number_in<uint64_t>(text);
    if (bits && Scalar::from_bits(dtype, *bits).bits() == *bits) {
      return Scalar::from_bits(dtype, *bits);
    }
  }
  return std::nullopt;
}

Scalar read_scalar(Lexer& in, DataType dtype) {
  if (dtype == DataType::Bool && (in.at("true") || in.at("false"))) {
    return Scalar::from_int(dtype, in.take() == "true" ? 1 : 0);
  }
  const std::string text = in.signed_number();
  const auto value = scalar_in(text, dtype);
  if (!value) fail("{} is no value of {}", text, name_of(dtype));
  return *value;
}

/// Writes a number so that it cannot be read back as an integer.
std::string spell_real(double value) {
  const std::string text =
      spell(Scalar::from_bits(DataType::Float64, std::bit_cast<uint64_t>(value)));
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

Setting read_setting(Lexer& in) {
  if (in.at(Lexer::Kind::String)) return in.string();
  if (in.accept("floats")) {
    std::vector<double> reals;
    in.list("[", "]", [&] { reals.push_back(read_scalar(in, DataType::Float64).to_double()); });
    return reals;
  }
  if (in.at("[")) {
    Ints integers;
    in.list("[", "]", [&] { integers.push_back(in.integer()); });
    return integers;
  }
  const size_t start = in.offset();
  if (const auto integer = number_in<int64_t>(in.signed_number())) return *integer;
  in.seek(start);
  return read_scalar(in, DataType::Float64).to_double();
}

}  // namespace

std::string spell_elements(const Tensor& tensor, Elements elements) {
  if (tensor.size() <= kMostDecimals) {
    const auto spell_at = [&](int64_t i) { return spell(element(tensor, i)); };
    return "[" + join(map_each(sequence(0, tensor.size()), spell_at)) + "]";
  }
  const auto bytes = static_cast<size_t>(tensor.bytes());
  if (elements == Elements::Digest) return "digest " + quote(digest(tensor.data(), bytes));
  std::string text = "base64 \"";
  append_base64(text, {static_cast<const uint8_t*>(tensor.data()), bytes});
  text += '"';
  return text;
}

Tensor read_elements(Lexer& in, DataType dtype, const Shape& shape) {
  if (in.accept("digest")) fail("this text holds only a digest of the elements, and cannot be run");
  if (in.accept("base64")) {
    const std::string_view quoted = in.take(Lexer::Kind::String, "a string");
    return decode_base64(quoted.substr(1, quoted.size() - 2), dtype, shape);
  }
  std::vector<Scalar> values;
  in.list("[", "]", [&] { values.push_back(read_scalar(in, dtype)); });
  const int64_t size = Tensor(dtype, shape, nullptr).size();
  if (size != std::ssize(values)) {
    fail("the shape {} holds {} elements, not {}", to_string(shape), size, values.size());
  }
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < size; ++i) set_element(tensor, i, values[i]);
  return tensor;
}

std::string spell_settings(const Settings& settings) {
  const auto spell_value = Overloaded{
      [](int64_t integer) { return std::to_string(integer); },
      [](double real) { return spell_real(real); },
      [](const std::string& text) { return quote(text); },
      [](const Ints& integers) { return to_string(integers); },
      [](const std::vector<double>& reals) {
        return "floats [" + join(map_each(reals, spell_real)) + "]";
      },
  };
  const auto spell_one = [&](const auto& setting) {
    return spell_name(setting.first) + "=" + std::visit(spell_value, setting.second);
  };
  return "{" + join(map_each(settings, spell_one)) + "}";
}

Settings read_settings(Lexer& in) {
  Settings settings;
  in.list("{", "}", [&] {
    const std::string name = in.name();
    if (settings.contains(name)) fail("the setting '{}' is given twice", name);
    in.expect("=");
    settings.emplace(name, read_setting(in));
  });
  return settings;
}

}  // namespace minitvm::ir::text
