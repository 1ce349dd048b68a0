// The field numbers are those of onnx.proto. Submessages are made first and then added, because
// protozero's nested writer drops an empty one, such as a scalar's shape.

#include "onnx/export/encode.h"

#include <protozero/pbf_writer.hpp>

#include "support/base/checked.h"
#include "support/base/error.h"

namespace minitvm::onnx::encode {
namespace {

/// The first opset with bitwise operators, and with minimum and maximum in scatters.
constexpr int64_t kOpset = 18;
constexpr int64_t kIrVersion = 8;

class Message {
 public:
  Message& add(uint32_t field, int64_t number) {
    protozero::pbf_writer(bytes_).add_int64(field, number);
    return *this;
  }
  Message& add(uint32_t field, std::string_view bytes) {
    if (bytes_.size() + bytes.size() >= INT32_MAX) fail("the graph is over ONNX's limit of 2 GB");
    protozero::pbf_writer(bytes_).add_bytes(field, bytes.data(), bytes.size());
    return *this;
  }
  template <class T>
  Message& add(uint32_t field, const std::vector<T>& items) {
    for (const T& item : items) add(field, item);
    return *this;
  }

  Bytes take() { return std::move(bytes_); }

 private:
  Bytes bytes_;
};

Bytes attribute(const std::string& name, const Attribute& value) {
  constexpr uint32_t kType = 20;
  Message out;
  out.add(1, name);
  std::visit(Overloaded{[&](int64_t number) { out.add(3, number).add(kType, 2); },
                        [&](const std::string& text) { out.add(4, text).add(kType, 3); },
                        [&](const TensorBytes& inner) { out.add(5, inner.bytes).add(kType, 4); },
                        [&](const GraphBytes& inner) { out.add(6, inner.bytes).add(kType, 5); },
                        [&](const Ints& numbers) { out.add(8, numbers).add(kType, 7); }},
             value);
  return out.take();
}

std::string data_name_for(const std::filesystem::path& model) {
  std::error_code ignored;
  const auto is_named_by_model = [&](const std::string& name) {
    const Bytes entry = Message().add(1, "location").add(2, name).take();
    return is_regular_file(model, ignored) &&
           io::MappedFile(model).text().find(entry) != std::string_view::npos;
  };
  for (int number = 1;; ++number) {
    std::string name =
        model.filename().string() + (number == 1 ? "" : fmt::format(".{}", number)) + ".data";
    const auto status = symlink_status(model.parent_path() / name, ignored);
    if (!exists(status) || (is_regular_file(status) && is_named_by_model(name))) return name;
  }
}

}  // namespace

DataFile::DataFile(const std::filesystem::path& model)
    : name_(data_name_for(model)), file_(model.parent_path() / name_) {}

std::map<std::string, std::string> DataFile::add(std::string_view elements) {
  constexpr int64_t kPage = 4096;  // so that a reader can map them
  const int64_t offset = round_up(size_, kPage);
  file_.append(std::string(offset - size_, '\0'));
  file_.append(elements);
  size_ = offset + std::ssize(elements);
  return {{"location", name_},
          {"offset", std::to_string(offset)},
          {"length", std::to_string(elements.size())}};
}

Bytes elements(const Tensor& value, DataFile* data) {
  // Shape inference reads small tensors, and cannot if they are external.
  constexpr int64_t kLeastExternalBytes = 1024;
  const std::string_view bytes(static_cast<const char*>(value.data()), value.bytes());
  Message out;
  if (data == nullptr || value.bytes() < kLeastExternalBytes) return out.add(9, bytes).take();
  for (const auto& [key, text] : data->add(bytes)) {
    out.add(13, Message().add(1, key).add(2, text).take());
  }
  return out.add(14, 1).take();
}

Bytes tensor(const std::string& name, const Tensor& value, DataFile* data) {
  Message out;
  out.add(1, value.shape()).add(2, static_cast<int64_t>(value.dtype())).add(8, name);
  return out.take() + elements(value, data);
}

Bytes value_info(const std::string& name, DataType dtype, const Dims& shape,
                 const SymbolNamer& namer) {
  const auto extents = map_each(shape, [&](const Dim& extent) {
    if (extent.as_constant()) return Message().add(1, extent.constant_term()).take();
    return namer ? Message().add(2, to_string(extent, namer)).take() : Bytes();
  });
  const Bytes type =
      Message().add(1, static_cast<int64_t>(dtype)).add(2, Message().add(1, extents).take()).take();
  return Message().add(1, name).add(2, Message().add(1, type).take()).take();
}

Bytes node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
           const std::vector<std::string>& outputs, const Attributes& attributes) {
  Message out;
  out.add(1, inputs).add(2, outputs).add(3, name).add(4, op);
  for (const auto& [key, value] : attributes) out.add(5, attribute(key, value));
  return out.take();
}

Bytes graph(const std::string& name, const Graph& parts) {
  Message out;
  out.add(1, parts.nodes).add(2, name).add(5, parts.initializers);
  return out.add(11, parts.inputs).add(12, parts.outputs).take();
}

Bytes model(const Bytes& graph) {
  const Bytes opset = Message().add(1, "").add(2, kOpset).take();
  return Message().add(1, kIrVersion).add(2, "MiniTVM").add(7, graph).add(8, opset).take();
}

}  // namespace minitvm::onnx::encode
