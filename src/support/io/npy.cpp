#include "support/io/npy.h"

#include <charconv>
#include <cstring>
#include <map>
#include <optional>

#include "support/base/checked.h"
#include "support/base/data_type.h"
#include "support/io/file.h"
#include "support/io/strided.h"

namespace minitvm::io {
namespace {

/// Returns NumPy's code for a type without the byte order, such as "f4".
std::string type_code(DataType dtype) {
  char family = 'b';
  if (is_float(dtype)) family = dtype == DataType::BFloat16 ? 'V' : 'f';
  if (is_integer(dtype)) family = is_signed_integer(dtype) ? 'i' : 'u';
  return fmt::format("{}{}", family, size_of(dtype));
}

DataType parse_type_code(std::string_view descr) {
  const size_t start = std::min(descr.find_first_not_of("<>|="), descr.size());
  for (const DataType dtype : kDataTypes) {
    if (type_code(dtype) == descr.substr(start)) return dtype;
  }
  static const std::map<char, std::string_view> kKinds{
      {'U', " (strings)"}, {'S', " (bytes)"},     {'O', " (Python objects)"},
      {'M', " (dates)"},   {'m', " (durations)"}, {'c', " (complex numbers)"}};
  const auto kind = kKinds.find(start < descr.size() ? descr[start] : ' ');
  throw UnsupportedElements(fmt::format(
      "NumPy's type '{}'{} is not supported: only bool, integers and floats up to 64 bits are",
      descr, kind == kKinds.end() ? "" : kind->second));
}

struct Header {
  std::string_view descr;
  bool fortran_order = false;
  Shape shape;
};

/// Reads the Python dictionary that describes the array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    list("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) throw UnsupportedElements("structured arrays are not supported");
        descr = string();
      } else if (key == "fortran_order") {
        fortran_order = boolean();
      } else if (key == "shape") {
        list("(", ")", [&extents = shape.emplace(), this] { extents.push_back(extent()); });
      } else {
        damaged();
      }
    });
    if (!descr || !fortran_order || !shape) damaged();
    return {*descr, *fortran_order, *shape};
  }

 private:
  [[noreturn]] static void damaged() { fail("the .npy header is damaged"); }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged();
  }

  template <class ReadItem>
  void list(std::string_view open, std::string_view close, const ReadItem& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (accept(close)) return;
      expect(",");
    }
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t end = rest_.find(quote);
    if (end == std::string_view::npos) damaged();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  int64_t extent() {
    skip_space();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) damaged();
    rest_.remove_prefix(end - rest_.data());
    // Python 2 wrote long integers with this suffix.
    accept("L");
    return value;
  }

  std::string_view rest_;
};

void expect_size(int64_t size, int64_t needed) {
  if (size < needed) fail("the .npy data is cut off: {} bytes are missing", needed - size);
}

std::string_view take(std::string_view& contents, size_t size) {
  expect_size(std::ssize(contents), static_cast<int64_t>(size));
  return std::exchange(contents, contents.substr(size)).substr(0, size);
}

Header take_header(std::string_view& contents) {
  if (!contents.starts_with(kNpyMagic)) fail("it is not a .npy file");
  take(contents, kNpyMagic.size());
  const int version = static_cast<unsigned char>(take(contents, 2).front());
  if (version < 1 || version > 3) fail("version {} of the .npy format is not supported", version);
  const std::string_view length_field = take(contents, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  return HeaderParser(take(contents, length)).parse();
}

}  // namespace

int64_t NpyLayout::bytes() const {
  int64_t bytes = contains(shape, 0) ? 0 : size_of(dtype);
  for (const int64_t extent : shape) bytes = checked_mul(bytes, extent);
  return bytes;
}

void NpyLayout::expect_within(int64_t file_size) const { expect_size(file_size - offset, bytes()); }

Tensor NpyLayout::decode(const void* elements) const {
  const auto strides_of = is_column_major ? column_major_strides : row_major_strides;
  Tensor tensor = dense_copy({.dtype = dtype,
                              .shape = shape,
                              .strides = strides_of(dtype, shape),
                              .data = elements,
                              .big_endian = is_big_endian});
  if (dtype == DataType::Bool) {
    // NumPy takes any byte but zero as true; compiled code expects 1.
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.data()), tensor.bytes())) {
      byte = std::min<uint8_t>(byte, 1);
    }
  }
  return tensor;
}

NpyLayout parse_npy_header(std::string_view start) {
  std::string_view rest = start;
  const Header header = take_header(rest);
  return {parse_type_code(header.descr), header.shape, header.fortran_order,
          header.descr.starts_with('>'), std::ssize(start) - std::ssize(rest)};
}

Tensor parse_npy(std::string_view contents) {
  const NpyLayout layout = parse_npy_header(contents);
  layout.expect_within(std::ssize(contents));
  return layout.decode(contents.substr(layout.offset).data());
}

std::string format_npy(const Tensor& tensor) {
  constexpr int64_t kPreamble = kNpyMagic.size() + 4;
  constexpr int64_t kAlignment = 64;
  const auto extents = map_each(tensor.shape(), [](int64_t n) { return std::to_string(n); });
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(tensor.dtype()) == 1 ? '|' : '<', type_code(tensor.dtype()),
                  join(extents), extents.size() == 1 ? "," : "");
  const int64_t length = round_up(kPreamble + std::ssize(header) + 1, kAlignment) - kPreamble;
  if (length > UINT16_MAX) fail("{} axes are too many for a .npy file", extents.size());
  header.resize(length, ' ');
  header.back() = '\n';

  std::string contents(kNpyMagic);
  contents += {1, 0, static_cast<char>(length & 0xff), static_cast<char>(length >> 8)};
  contents += header;
  contents += std::string_view(static_cast<const char*>(tensor.data()), tensor.bytes());
  return contents;
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  write_atomically(path, format_npy(tensor));
}

}  // namespace minitvm::io
