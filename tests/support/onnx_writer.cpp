#include "support/onnx_writer.h"

#include <cctype>

namespace minitvm::onnx::write {
namespace {

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

template <class T>
std::string repeated(int number, const std::vector<T>& values) {
  return join(map_each(values, [&](const T& value) { return field(number, value); }), "");
}

std::string tensor_header(const std::string& name, DataType dtype, const Shape& shape) {
  return repeated(1, shape) + field(2, static_cast<int64_t>(dtype)) + field(8, name);
}

}  // namespace

std::string field(int number, int64_t value) { return varint(number << 3) + varint(value); }

std::string field(int number, const std::string& bytes) {
  return varint((number << 3) | 2) + varint(bytes.size()) + bytes;
}

std::string attribute(const std::string& name, int64_t value) {
  return field(5, field(1, name) + field(3, value));
}

std::string attribute(const std::string& name, const Ints& values) {
  return field(5, field(1, name) + repeated(8, values));
}

std::string attribute(const std::string& name, const std::string& text) {
  return field(5, field(1, name) + field(4, text));
}

std::string graph_attribute(const std::string& name, const std::string& graph) {
  return field(5, field(1, name) + field(6, graph));
}

std::string name(const std::string& name) { return field(3, name); }

std::string node(const std::string& op_type, const Names& inputs, const Names& outputs,
                 const std::string& more) {
  return field(1, repeated(1, inputs) + repeated(2, outputs) + field(4, op_type) + more);
}

std::string input(const std::string& name, DataType dtype, const Names& shape) {
  const Names extents = map_each(shape, [](const std::string& extent) {
    return std::isdigit(extent[0]) != 0 ? field(1, std::stoll(extent)) : field(2, extent);
  });
  const std::string type = field(1, static_cast<int64_t>(dtype)) + field(2, repeated(1, extents));
  return field(11, field(1, name) + field(2, field(1, type)));
}

std::string output(const std::string& name) { return field(12, field(1, name)); }

std::string initializer(const std::string& name, const Tensor& value) {
  return field(5, tensor(name, value));
}

std::string external_initializer(const std::string& name, DataType dtype, const Shape& shape,
                                 const std::string& location, int64_t offset) {
  const Names entries{field(1, "location") + field(2, location),
                      field(1, "offset") + field(2, std::to_string(offset))};
  return field(5, tensor_header(name, dtype, shape) + repeated(13, entries) + field(14, 1));
}

std::string tensor(const std::string& name, const Tensor& value) {
  return tensor_header(name, value.dtype(), value.shape()) +
         field(9, std::string(static_cast<const char*>(value.data()), value.bytes()));
}

std::string model(const std::string& graph, int64_t opset) {
  return field(7, graph) + field(8, field(2, opset));
}

}  // namespace minitvm::onnx::write
