// This reader makes one pass over the file and copies no strings or tensor data, so it reads the
// fields directly rather than through Message. As in any protobuf reader, a field with an unknown
// number or the wrong wire type is skipped.

#include "onnx/proto.h"

#include <protozero/pbf_reader.hpp>

#include "onnx/node_limit.h"
#include "support/base/error.h"

namespace minitvm::onnx::proto {
namespace {

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// These give the tag that a field has in the file when it is stored in that way.
constexpr uint32_t varint(auto field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr uint32_t fixed32(auto field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr uint32_t fixed64(auto field) { return protozero::tag_and_type(field, Wire::fixed64); }
constexpr uint32_t bytes(auto field) {
  return protozero::tag_and_type(field, Wire::length_delimited);
}

bool next_message(Reader& in, auto field) {
  return in.next(static_cast<uint32_t>(field), Wire::length_delimited);
}

std::string_view text(Reader& in) {
  const protozero::data_view view = in.get_view();
  return {view.data(), view.size()};
}

template <class T, class Range>
void append_all(std::vector<T>& items, const Range& packed) {
  for (const auto item : packed) items.push_back(item);
}

std::pair<std::string_view, std::string_view> parse_entry(Reader in) {
  std::pair<std::string_view, std::string_view> entry;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(StringStringEntryProto::Key): entry.first = text(in); break;
      case bytes(StringStringEntryProto::Value): entry.second = text(in); break;
      default: in.skip();
    }
  }
  return entry;
}

Tensor parse_tensor_message(Reader in) {
  Tensor tensor;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case varint(TensorProto::Dims): tensor.shape.push_back(in.get_int64()); break;
      case bytes(TensorProto::Dims): append_all(tensor.shape, in.get_packed_int64()); break;
      case varint(TensorProto::DataType): tensor.data_type = in.get_int64(); break;
      case fixed32(TensorProto::FloatData): tensor.elements.push_back(in.get_fixed32()); break;
      case bytes(TensorProto::FloatData):
        append_all(tensor.elements, in.get_packed_fixed32());
        break;
      case varint(TensorProto::Int32Data):
      case varint(TensorProto::Int64Data):
      case varint(TensorProto::UInt64Data): tensor.elements.push_back(in.get_uint64()); break;
      case bytes(TensorProto::Int32Data):
      case bytes(TensorProto::Int64Data):
      case bytes(TensorProto::UInt64Data):
        append_all(tensor.elements, in.get_packed_uint64());
        break;
      case bytes(TensorProto::StringData): tensor.strings.push_back(text(in)); break;
      case bytes(TensorProto::Name): tensor.name = text(in); break;
      case bytes(TensorProto::RawData): tensor.raw_data = text(in); break;
      case fixed64(TensorProto::DoubleData): tensor.elements.push_back(in.get_fixed64()); break;
      case bytes(TensorProto::DoubleData):
        append_all(tensor.elements, in.get_packed_fixed64());
        break;
      case bytes(TensorProto::ExternalData):
        tensor.external_data.insert(parse_entry(in.get_message()));
        break;
      case varint(TensorProto::DataLocation):
        tensor.is_external = in.get_int64() == DataLocation::External;
        break;
      default: in.skip();
    }
  }
  return tensor;
}

Extent parse_extent(Reader in) {
  Extent extent;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case varint(DimensionProto::DimValue): extent = in.get_int64(); break;
      case bytes(DimensionProto::DimParam): extent = text(in); break;
      default: in.skip();
    }
  }
  return extent;
}

void parse_tensor_type(Reader in, ValueInfo& info) {
  info.is_tensor = true;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case varint(TensorTypeProto::ElemType): info.data_type = in.get_int64(); break;
      case bytes(TensorTypeProto::Shape):
        info.shape.emplace();
        for (Reader shape = in.get_message(); next_message(shape, TensorShapeProto::Dim);) {
          info.shape->push_back(parse_extent(shape.get_message()));
        }
        break;
      default: in.skip();
    }
  }
}

void parse_map_type(Reader in, ValueInfo& info) {
  info.key_type = 0;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case varint(MapTypeProto::KeyType): info.key_type = in.get_int64(); break;
      case bytes(MapTypeProto::ValueType):
        for (Reader value = in.get_message(); next_message(value, TypeProto::TensorType);) {
          parse_tensor_type(value.get_message(), info);
        }
        break;
      default: in.skip();
    }
  }
}

/// An optional may hold a sequence, and either may hold a map. Nothing else nests.
void parse_type(Reader in, ValueInfo& info) {
  const auto parse_held = [&](bool& is_held, bool may_hold) {
    is_held = true;
    for (Reader holder = in.get_message();
         may_hold && next_message(holder, ContainerTypeProto::ElemType);) {
      parse_type(holder.get_message(), info);
    }
  };
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(TypeProto::TensorType): parse_tensor_type(in.get_message(), info); break;
      case bytes(TypeProto::SequenceType): parse_held(info.is_sequence, !info.is_sequence); break;
      case bytes(TypeProto::MapType): parse_map_type(in.get_message(), info); break;
      case bytes(TypeProto::OptionalType):
        parse_held(info.is_optional, !info.is_sequence && !info.is_optional);
        break;
      default: in.skip();
    }
  }
}

ValueInfo parse_value_info(Reader in) {
  ValueInfo info;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(ValueInfoProto::Name): info.name = text(in); break;
      case bytes(ValueInfoProto::Type): parse_type(in.get_message(), info); break;
      default: in.skip();
    }
  }
  return info;
}

/// How far the parser has come. It checks the limits on nodes and nesting as it goes, because two
/// bytes of a file are enough to make it allocate a node.
struct Progress {
  int64_t& nodes_before;
  int depth = 0;

  Progress inside() const { return {nodes_before, depth + 1}; }
};

Graph parse_graph(Reader in, Progress progress);

/// Writers may leave out a value that is zero or empty.
Attribute default_of(int64_t attribute_type) {
  switch (attribute_type) {
    case AttributeType::Float: return 0.0;
    case AttributeType::Int: return int64_t{0};
    case AttributeType::String: return std::string_view();
    case AttributeType::Floats: return std::vector<double>();
    case AttributeType::Ints: return Ints();
    case AttributeType::Strings: return Texts();
    default: return {};
  }
}

std::pair<std::string_view, Attribute> parse_attribute(Reader in, Progress progress) {
  std::string_view name;
  Attribute value;
  int64_t type = 0;
  Ints integers;
  std::vector<double> numbers;
  Texts texts;
  std::string_view referred;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(AttributeProto::Name): name = text(in); break;
      case fixed32(AttributeProto::Float): value = double{in.get_float()}; break;
      case varint(AttributeProto::Int): value = in.get_int64(); break;
      case bytes(AttributeProto::String): value = text(in); break;
      case bytes(AttributeProto::Tensor): value = parse_tensor_message(in.get_message()); break;
      case bytes(AttributeProto::Graph):
        value = parse_graph(in.get_message(), progress.inside());
        break;
      case fixed32(AttributeProto::Floats): numbers.push_back(in.get_float()); break;
      case bytes(AttributeProto::Floats): append_all(numbers, in.get_packed_float()); break;
      case varint(AttributeProto::Ints): integers.push_back(in.get_int64()); break;
      case bytes(AttributeProto::Ints): append_all(integers, in.get_packed_int64()); break;
      case bytes(AttributeProto::Strings): texts.push_back(text(in)); break;
      case varint(AttributeProto::Type): type = in.get_int64(); break;
      case bytes(AttributeProto::RefAttrName): referred = text(in); break;
      default: in.skip();
    }
  }
  if (!referred.empty()) return {name, Reference{referred}};
  if (!texts.empty()) return {name, std::move(texts)};
  if (!integers.empty()) return {name, std::move(integers)};
  if (!numbers.empty()) return {name, std::move(numbers)};
  if (std::holds_alternative<std::monostate>(value)) return {name, default_of(type)};
  return {name, std::move(value)};
}

Node parse_node(Reader in, Progress progress) {
  expect_nodes_in_limit(++progress.nodes_before);
  Node node;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(NodeProto::Input): node.inputs.push_back(text(in)); break;
      case bytes(NodeProto::Output): node.outputs.push_back(text(in)); break;
      case bytes(NodeProto::Name): node.name = text(in); break;
      case bytes(NodeProto::OpType): node.op_type = text(in); break;
      case bytes(NodeProto::Attribute):
        node.attributes.insert(parse_attribute(in.get_message(), progress));
        break;
      case bytes(NodeProto::Domain): node.domain = text(in); break;
      case bytes(NodeProto::Overload): node.overload = text(in); break;
      default: in.skip();
    }
  }
  if (is_standard(node.domain)) node.domain = {};
  return node;
}

Graph parse_graph(Reader in, Progress progress) {
  if (progress.depth > kMaxNesting) fail("the model's graphs nest more than {} deep", kMaxNesting);
  Graph graph;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(GraphProto::Node):
        graph.nodes.push_back(parse_node(in.get_message(), progress));
        break;
      case bytes(GraphProto::Name): graph.name = text(in); break;
      case bytes(GraphProto::Initializer):
        graph.initializers.push_back(parse_tensor_message(in.get_message()));
        break;
      case bytes(GraphProto::Input):
        graph.inputs.push_back(parse_value_info(in.get_message()));
        break;
      case bytes(GraphProto::Output):
        graph.outputs.push_back(parse_value_info(in.get_message()));
        break;
      case bytes(GraphProto::SparseInitializer):
        graph.has_sparse_initializers = true;
        [[fallthrough]];
      default: in.skip();
    }
  }
  return graph;
}

std::pair<std::string_view, int64_t> parse_opset(Reader in) {
  std::pair<std::string_view, int64_t> opset;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(OperatorSetIdProto::Domain): opset.first = text(in); break;
      case varint(OperatorSetIdProto::Version): opset.second = in.get_int64(); break;
      default: in.skip();
    }
  }
  return opset;
}

std::pair<FunctionKey, Function> parse_function(Reader in, Progress progress) {
  FunctionKey key;
  Function function;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(FunctionProto::Name): key.name = text(in); break;
      case bytes(FunctionProto::Input): function.graph.inputs.push_back({text(in)}); break;
      case bytes(FunctionProto::Output): function.graph.outputs.push_back({text(in)}); break;
      case bytes(FunctionProto::Node):
        function.graph.nodes.push_back(parse_node(in.get_message(), progress));
        break;
      case bytes(FunctionProto::OpsetImport): {
        const auto [domain, version] = parse_opset(in.get_message());
        if (is_standard(domain)) function.opset = version;
        break;
      }
      case bytes(FunctionProto::Domain): key.domain = text(in); break;
      case bytes(FunctionProto::AttributeProto):
        function.defaults.insert(parse_attribute(in.get_message(), progress));
        break;
      case bytes(FunctionProto::Overload): key.overload = text(in); break;
      default: in.skip();
    }
  }
  if (is_standard(key.domain)) key.domain = {};
  return {key, std::move(function)};
}

Model parse_model_message(Reader in) {
  Model model;
  std::optional<Graph> graph;
  std::optional<int64_t> opset;
  int64_t nodes = 0;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(ModelProto::ProducerName): model.description["producer_name"] = text(in); break;
      case bytes(ModelProto::Domain): model.description["domain"] = text(in); break;
      case varint(ModelProto::ModelVersion):
        model.description["version"] = std::to_string(in.get_int64());
        break;
      case bytes(ModelProto::DocString): model.description["description"] = text(in); break;
      case bytes(ModelProto::Graph): graph = parse_graph(in.get_message(), {nodes}); break;
      case bytes(ModelProto::MetadataProps):
        model.metadata.insert(parse_entry(in.get_message()));
        break;
      case bytes(ModelProto::Functions):
        model.functions.insert(parse_function(in.get_message(), {nodes}));
        break;
      case bytes(ModelProto::OpsetImport): {
        const auto [domain, version] = parse_opset(in.get_message());
        opset = is_standard(domain) ? version : opset.value_or(0);
        if (domain == "ai.onnx.ml") model.ml_opset = version;
        break;
      }
      default: in.skip();
    }
  }
  if (!graph || !opset) {
    fail("this is not an ONNX model, or it is cut off: it has no {}", graph ? "opset" : "graph");
  }
  model.opset = *opset;
  model.graph = std::move(*graph);
  model.description["graph_name"] = model.graph.name;
  return model;
}

template <class Message>
Message parse(std::string_view bytes, std::string_view what, Message (*parser)(Reader)) {
  try {
    return parser(Reader(bytes.data(), bytes.size()));
  } catch (const protozero::exception&) {
    fail("this is not an ONNX {}, or it is cut off or damaged", what);
  }
}

}  // namespace

Model parse_model(std::string_view bytes) { return parse(bytes, "model", parse_model_message); }

Tensor parse_tensor(std::string_view bytes) { return parse(bytes, "tensor", parse_tensor_message); }

}  // namespace minitvm::onnx::proto
