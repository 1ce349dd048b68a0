// The field numbers are those of onnx.proto. As in any protobuf reader, a field with an unknown
// number or the wrong wire type is skipped.

#include "onnx/proto.h"

#include <protozero/pbf_reader.hpp>

#include "onnx/node_limit.h"
#include "support/base/error.h"

namespace minitvm::onnx::proto {
namespace {

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

constexpr uint32_t varint(uint32_t field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr uint32_t fixed32(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr uint32_t fixed64(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed64); }
constexpr uint32_t bytes(uint32_t field) {
  return protozero::tag_and_type(field, Wire::length_delimited);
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
      case bytes(1): entry.first = text(in); break;
      case bytes(2): entry.second = text(in); break;
      default: in.skip();
    }
  }
  return entry;
}

Tensor parse_tensor_message(Reader in) {
  Tensor tensor;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case varint(1): tensor.shape.push_back(in.get_int64()); break;
      case bytes(1): append_all(tensor.shape, in.get_packed_int64()); break;
      case varint(2): tensor.data_type = in.get_int64(); break;
      case fixed32(4): tensor.elements.push_back(in.get_fixed32()); break;
      case bytes(4): append_all(tensor.elements, in.get_packed_fixed32()); break;
      case varint(5):
      case varint(7):
      case varint(11): tensor.elements.push_back(in.get_uint64()); break;
      case bytes(5):
      case bytes(7):
      case bytes(11): append_all(tensor.elements, in.get_packed_uint64()); break;
      case bytes(8): tensor.name = text(in); break;
      case bytes(9): tensor.raw_data = text(in); break;
      case fixed64(10): tensor.elements.push_back(in.get_fixed64()); break;
      case bytes(10): append_all(tensor.elements, in.get_packed_fixed64()); break;
      case bytes(13): tensor.external_data.insert(parse_entry(in.get_message())); break;
      case varint(14): tensor.is_external = in.get_int64() == 1; break;
      default: in.skip();
    }
  }
  return tensor;
}

Extent parse_extent(Reader in) {
  Extent extent;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case varint(1): extent = in.get_int64(); break;
      case bytes(2): extent = text(in); break;
      default: in.skip();
    }
  }
  return extent;
}

void parse_tensor_type(Reader in, ValueInfo& info) {
  info.is_tensor = true;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case varint(1): info.data_type = in.get_int64(); break;
      case bytes(2):
        info.shape.emplace();
        for (Reader shape = in.get_message(); shape.next(1, Wire::length_delimited);) {
          info.shape->push_back(parse_extent(shape.get_message()));
        }
        break;
      default: in.skip();
    }
  }
}

/// An optional may hold a sequence, and nothing else nests.
void parse_type(Reader in, ValueInfo& info) {
  const auto parse_held = [&](bool& is_held, bool may_hold) {
    is_held = true;
    for (Reader holder = in.get_message(); may_hold && holder.next(1, Wire::length_delimited);) {
      parse_type(holder.get_message(), info);
    }
  };
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(1): parse_tensor_type(in.get_message(), info); break;
      case bytes(4): parse_held(info.is_sequence, !info.is_sequence); break;
      case bytes(9): parse_held(info.is_optional, !info.is_sequence && !info.is_optional); break;
      default: in.skip();
    }
  }
}

ValueInfo parse_value_info(Reader in) {
  ValueInfo info;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(1): info.name = text(in); break;
      case bytes(2): parse_type(in.get_message(), info); break;
      default: in.skip();
    }
  }
  return info;
}

/// Where the parser is. Limits are checked on the way, as two bytes can stand for a node.
struct Place {
  int64_t& nodes_before;
  int depth = 0;

  Place inside() const { return {nodes_before, depth + 1}; }
};

Graph parse_graph(Reader in, Place place);

/// Writers may leave out a value that is zero or empty.
Attribute default_of(int64_t attribute_type) {
  switch (attribute_type) {
    case 1: return 0.0;
    case 2: return int64_t{0};
    case 3: return std::string_view();
    case 6: return std::vector<double>();
    case 7: return Ints();
    case 8: return Texts();
    default: return {};
  }
}

std::pair<std::string_view, Attribute> parse_attribute(Reader in, Place place) {
  std::string_view name;
  Attribute value;
  int64_t type = 0;
  Ints integers;
  std::vector<double> numbers;
  Texts texts;
  std::string_view referred;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(1): name = text(in); break;
      case fixed32(2): value = double{in.get_float()}; break;
      case varint(3): value = in.get_int64(); break;
      case bytes(4): value = text(in); break;
      case bytes(5): value = parse_tensor_message(in.get_message()); break;
      case bytes(6): value = parse_graph(in.get_message(), place.inside()); break;
      case fixed32(7): numbers.push_back(in.get_float()); break;
      case bytes(7): append_all(numbers, in.get_packed_float()); break;
      case varint(8): integers.push_back(in.get_int64()); break;
      case bytes(8): append_all(integers, in.get_packed_int64()); break;
      case bytes(9): texts.push_back(text(in)); break;
      case varint(20): type = in.get_int64(); break;
      case bytes(21): referred = text(in); break;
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

Node parse_node(Reader in, Place place) {
  expect_nodes_in_limit(++place.nodes_before);
  Node node;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(1): node.inputs.push_back(text(in)); break;
      case bytes(2): node.outputs.push_back(text(in)); break;
      case bytes(3): node.name = text(in); break;
      case bytes(4): node.op_type = text(in); break;
      case bytes(5): node.attributes.insert(parse_attribute(in.get_message(), place)); break;
      case bytes(7): node.domain = text(in); break;
      case bytes(8): node.overload = text(in); break;
      default: in.skip();
    }
  }
  if (is_standard(node.domain)) node.domain = {};
  return node;
}

Graph parse_graph(Reader in, Place place) {
  if (place.depth > kMaxNesting) fail("the model's graphs nest more than {} deep", kMaxNesting);
  Graph graph;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(1): graph.nodes.push_back(parse_node(in.get_message(), place)); break;
      case bytes(2): graph.name = text(in); break;
      case bytes(5): graph.initializers.push_back(parse_tensor_message(in.get_message())); break;
      case bytes(11): graph.inputs.push_back(parse_value_info(in.get_message())); break;
      case bytes(12): graph.outputs.push_back(parse_value_info(in.get_message())); break;
      case bytes(15): graph.has_sparse_initializers = true; [[fallthrough]];
      default: in.skip();
    }
  }
  return graph;
}

std::pair<std::string_view, int64_t> parse_opset(Reader in) {
  std::pair<std::string_view, int64_t> opset;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(1): opset.first = text(in); break;
      case varint(2): opset.second = in.get_int64(); break;
      default: in.skip();
    }
  }
  return opset;
}

std::pair<FunctionKey, Function> parse_function(Reader in, Place place) {
  FunctionKey key;
  Function function;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(1): key[1] = text(in); break;
      case bytes(4): function.graph.inputs.push_back({text(in)}); break;
      case bytes(5): function.graph.outputs.push_back({text(in)}); break;
      case bytes(7): function.graph.nodes.push_back(parse_node(in.get_message(), place)); break;
      case bytes(9): {
        const auto [domain, version] = parse_opset(in.get_message());
        if (is_standard(domain)) function.opset = version;
        break;
      }
      case bytes(10): key[0] = text(in); break;
      case bytes(11): function.defaults.insert(parse_attribute(in.get_message(), place)); break;
      case bytes(13): key[2] = text(in); break;
      default: in.skip();
    }
  }
  if (is_standard(key[0])) key[0] = {};
  return {key, std::move(function)};
}

Model parse_model_message(Reader in) {
  Model model;
  std::optional<Graph> graph;
  std::optional<int64_t> opset;
  int64_t nodes = 0;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case bytes(2): model.description["producer_name"] = text(in); break;
      case bytes(4): model.description["domain"] = text(in); break;
      case varint(5): model.description["version"] = std::to_string(in.get_int64()); break;
      case bytes(6): model.description["description"] = text(in); break;
      case bytes(7): graph = parse_graph(in.get_message(), {nodes}); break;
      case bytes(14): model.metadata.insert(parse_entry(in.get_message())); break;
      case bytes(25): model.functions.insert(parse_function(in.get_message(), {nodes})); break;
      case bytes(8): {
        const auto [domain, version] = parse_opset(in.get_message());
        opset = is_standard(domain) ? version : opset.value_or(0);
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
