#include "onnx/tensor.h"

#include <charconv>
#include <cstring>
#include <fstream>

#include "onnx/external_file.h"
#include "onnx/small_types.h"
#include "support/base/checked.h"
#include "support/base/data_type.h"
#include "support/base/scalar.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"

namespace minitvm::onnx {
namespace {

namespace fs = std::filesystem;

/// The count is checked before anything is allocated, so that a damaged shape cannot ask for all of
/// memory.
int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative extent", to_string(shape));
    count = checked_mul(count, extent);
  }
  return count;
}

std::optional<int64_t> external_number(const proto::Tensor& message, std::string_view key) {
  const auto found = message.external_data.find(key);
  if (found == message.external_data.end()) return std::nullopt;
  const std::string_view text = found->second;
  int64_t number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  if (end != text.data() + text.size() || number < 0) {
    fail("'{}' is no {} of external data", text, key);
  }
  return number;
}

fs::path external_path(const proto::Tensor& message, const std::optional<fs::path>& model_path) {
  const auto found = message.external_data.find("location");
  if (found == message.external_data.end()) fail("its external data has no location");
  const fs::path location(found->second);
  if (location.is_absolute() || contains(location, fs::path("..")) ||
      contains(found->second, '\0')) {
    fail("its external data, '{}', is outside the model's folder", location.c_str());
  }
  if (!model_path) {
    fail("its data is in the file '{}', so the model must be loaded by its path", found->second);
  }
  return external_file(*model_path, location);
}

Tensor read_external(const proto::Tensor& message, DataType dtype, int64_t bytes,
                     const fs::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (error) fail("cannot read its data from '{}': {}", path.string(), error.message());
  const int64_t offset = external_number(message, "offset").value_or(0);
  const int64_t length = external_number(message, "length").value_or(bytes);
  if (length != bytes) fail("it has {} bytes of data, not {}", length, bytes);
  if (offset > size - bytes) {
    if (const auto reason = io::why_unusable(io::MappedFile(path).text())) {
      io::cannot_read(path, *reason);
    }
    fail("'{}' is cut off: it has {} bytes, not {} from {} on", path.string(), size, bytes, offset);
  }
  Tensor tensor(dtype, message.shape);
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(offset).read(static_cast<char*>(tensor.data()), bytes)) {
    fail("cannot read its data from '{}'", path.string());
  }
  return tensor;
}

Tensor copy_elements(const proto::Tensor& message, const std::optional<fs::path>& model_path) {
  const DataType dtype = storage_type(message.data_type);
  const int64_t count = element_count(message.shape);
  const int64_t bytes = checked_mul(count, size_of(dtype));
  if (message.is_external) {
    return read_external(message, dtype, bytes, external_path(message, model_path));
  }
  if (message.raw_data && message.elements.empty()) {
    const std::string_view raw = *message.raw_data;
    if (std::ssize(raw) != bytes) fail("it has {} bytes of data, not {}", raw.size(), bytes);
    Tensor tensor(dtype, message.shape);
    std::memcpy(tensor.data(), raw.data(), raw.size());
    return tensor;
  }
  if (std::ssize(message.elements) != count) {
    fail("it has {} elements, not {}", message.elements.size(), count);
  }
  Tensor tensor(dtype, message.shape);
  for (int64_t i = 0; i < count; ++i) {
    set_element(tensor, i, Scalar::from_bits(dtype, message.elements[i]));
  }
  return tensor;
}

/// Elements of under 8 bits follow one another from the lowest bit of the first byte on.
Tensor unpack_elements(const proto::Tensor& message, const SmallType& type,
                       const std::optional<fs::path>& model_path) {
  const int64_t count = element_count(message.shape);
  // As numbers, rather than raw data, elements never straddle bytes.
  const int stride = message.elements.empty() || 8 % type.bits == 0 ? type.bits : 8;
  proto::Tensor bytes = message;
  bytes.data_type = static_cast<int64_t>(DataType::UInt8);
  bytes.shape = {ceil_div(checked_mul(count, stride), 8)};
  const Tensor packed = copy_elements(bytes, model_path);
  const std::span<const uint8_t> in = packed.values<uint8_t>();

  Tensor tensor(type.storage(), message.shape);
  auto* out = static_cast<uint8_t*>(tensor.data());
  const int sign = type.kind == SmallType::Kind::Signed ? 1 << (type.bits - 1) : 0;
  for (int64_t i = 0; i < count; ++i) {
    const size_t byte = i * stride / 8;
    const int pair = in[byte] | (byte + 1 < in.size() ? in[byte + 1] << 8 : 0);
    const int bits = (pair >> (i * stride % 8)) & ((1 << type.bits) - 1);
    out[i] = (bits ^ sign) - sign;
  }
  return tensor;
}

}  // namespace

std::string name_of_code(int64_t code) {
  static const std::map<int64_t, std::string> kNames{
      {ElementType::Undefined, "undefined"}, {ElementType::Float, "float"},
      {ElementType::String, "string"},       {ElementType::Double, "double"},
      {ElementType::Complex64, "complex64"}, {ElementType::Complex128, "complex128"}};
  if (kNames.contains(code)) return kNames.at(code);
  if (const SmallType* small = small_type(code)) return std::string(small->name);
  for (const DataType dtype : kDataTypes) {
    if (static_cast<int64_t>(dtype) == code) return std::string(name_of(dtype));
  }
  return fmt::format("number {}", code);
}

DataType storage_type(int64_t code) {
  const SmallType* small = small_type(code);
  return small != nullptr ? small->storage() : to_data_type(code);
}

DataType to_data_type(int64_t code) {
  for (const DataType dtype : kDataTypes) {
    if (static_cast<int64_t>(dtype) == code) return dtype;
  }
  fail("the data type {} is not supported", name_of_code(code));
}

const proto::Texts& texts_of(const proto::Tensor& message) {
  if (std::ssize(message.strings) != element_count(message.shape)) {
    fail("the tensor '{}' has {} strings for the shape {}", message.name, message.strings.size(),
         to_string(message.shape));
  }
  return message.strings;
}

Tensor to_tensor(const proto::Tensor& message, const std::optional<fs::path>& model_path) {
  try {
    const SmallType* small = small_type(message.data_type);
    if (small != nullptr && small->bits < 8) return unpack_elements(message, *small, model_path);
    Tensor tensor = copy_elements(message, model_path);
    if (tensor.dtype() == DataType::Bool) {
      // Compiled code relies on each being 0 or 1.
      for (int64_t i = 0; i < tensor.size(); ++i) set_element(tensor, i, element(tensor, i));
    }
    return tensor;
  } catch (const Error& error) {
    if (message.name.empty()) fail("a tensor: {}", error.what());
    fail("the tensor '{}': {}", message.name, error.what());
  }
}

}  // namespace minitvm::onnx
