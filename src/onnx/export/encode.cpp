#include "onnx/export/encode.h"

#include "onnx/message.h"
#include "support/base/checked.h"
#include "support/base/error.h"

namespace minitvm::onnx::encode {
namespace {

/// Exports use the first opset that has bitwise operators, and minimum and maximum in scatters.
constexpr int64_t kOpset = 18;
constexpr int64_t kIrVersion = 8;

Message entry(std::string_view key, std::string_view value) {
  Message out;
  out.add(StringStringEntryProto::Key, key).add(StringStringEntryProto::Value, value);
  return out;
}

std::string data_name_for(const std::filesystem::path& model) {
  std::error_code ignored;
  const auto is_named_by_model = [&](const std::string& name) {
    return is_regular_file(model, ignored) &&
           io::MappedFile(model).text().find(entry("location", name).bytes()) !=
               std::string_view::npos;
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
  if (data == nullptr || value.bytes() < kLeastExternalBytes)
    return out.add(TensorProto::RawData, bytes).take();
  for (const auto& [key, text] : data->add(bytes))
    out.add(TensorProto::ExternalData, entry(key, text));
  return out.add(TensorProto::DataLocation, DataLocation::External).take();
}

Bytes tensor(const std::string& name, const Tensor& value, DataFile* data) {
  return Message()
             .add(TensorProto::Dims, value.shape())
             .add(TensorProto::DataType, static_cast<int64_t>(value.dtype()))
             .add(TensorProto::Name, name)
             .take() +
         elements(value, data);
}

Bytes shape(const Dims& extents, const SymbolNamer& namer) {
  Message out;
  for (const Dim& extent : extents) {
    Message dimension;
    if (extent.as_constant()) {
      dimension.add(DimensionProto::DimValue, extent.constant_term());
    } else if (namer) {
      dimension.add(DimensionProto::DimParam, to_string(extent, namer));
    }
    out.add(TensorShapeProto::Dim, dimension);
  }
  return out.take();
}

Bytes value_info(const std::string& name, DataType dtype, const Dims& extents,
                 const SymbolNamer& namer) {
  Message tensor_type;
  tensor_type.add(TensorTypeProto::ElemType, static_cast<int64_t>(dtype))
      .add(TensorTypeProto::Shape, shape(extents, namer));
  return Message()
      .add(ValueInfoProto::Name, name)
      .add(ValueInfoProto::Type, Message().add(TypeProto::TensorType, tensor_type))
      .take();
}

Bytes attribute(const std::string& name, const Attribute& value) {
  const auto holding = [&](AttributeProto field, int64_t type, const auto& held) {
    return Message()
        .add(AttributeProto::Name, name)
        .add(field, held)
        .add(AttributeProto::Type, type)
        .take();
  };
  return std::visit(
      Overloaded{
          [&](int64_t x) { return holding(AttributeProto::Int, AttributeType::Int, x); },
          [&](const Ints& x) { return holding(AttributeProto::Ints, AttributeType::Ints, x); },
          [&](const std::string& x) {
            return holding(AttributeProto::String, AttributeType::String, x);
          },
          [&](const TensorBytes& x) {
            return holding(AttributeProto::Tensor, AttributeType::Tensor, x.bytes);
          },
          [&](const GraphBytes& x) {
            return holding(AttributeProto::Graph, AttributeType::Graph, x.bytes);
          }},
      value);
}

Bytes node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
           const std::vector<std::string>& outputs, const Attributes& attributes) {
  Message out;
  out.add(NodeProto::Input, inputs).add(NodeProto::Output, outputs);
  out.add(NodeProto::Name, name).add(NodeProto::OpType, op);
  for (const auto& [key, value] : attributes) out.add(NodeProto::Attribute, attribute(key, value));
  return out.take();
}

Bytes graph(const std::string& name, const Graph& parts) {
  return Message()
      .add(GraphProto::Node, parts.nodes)
      .add(GraphProto::Name, name)
      .add(GraphProto::Initializer, parts.initializers)
      .add(GraphProto::Input, parts.inputs)
      .add(GraphProto::Output, parts.outputs)
      .take();
}

Bytes model(const Bytes& graph) {
  Message opset;
  opset.add(OperatorSetIdProto::Domain, "").add(OperatorSetIdProto::Version, kOpset);
  return Message()
      .add(ModelProto::IrVersion, kIrVersion)
      .add(ModelProto::ProducerName, "MiniTVM")
      .add(ModelProto::Graph, graph)
      .add(ModelProto::OpsetImport, opset)
      .take();
}

}  // namespace minitvm::onnx::encode
