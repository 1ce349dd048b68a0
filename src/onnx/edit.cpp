#include "onnx/edit.h"

#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "onnx/export/encode.h"
#include "onnx/import.h"
#include "onnx/import/scope.h"
#include "onnx/message.h"
#include "onnx/proto.h"
#include "onnx/source.h"
#include "onnx/tensor.h"
#include "support/base/error.h"

namespace minitvm::onnx::edit {
namespace {

Names copies(const std::vector<std::string_view>& views) { return {views.begin(), views.end()}; }

Port read_port(std::string_view bytes) {
  return {std::string(Message(bytes).string(ValueInfoProto::Name)), std::string(bytes)};
}

Node read_node(std::string_view bytes) {
  Message message(bytes);
  Node node{.op_type{message.string(NodeProto::OpType)},
            .inputs = copies(message.strings(NodeProto::Input)),
            .outputs = copies(message.strings(NodeProto::Output)),
            .name{message.string(NodeProto::Name)},
            .domain{message.string(NodeProto::Domain)}};
  if (is_standard(node.domain)) node.domain.clear();
  for (const std::string_view attribute : message.strings(NodeProto::Attribute))
    node.attributes.emplace(Message(attribute).string(AttributeProto::Name), attribute);
  using enum NodeProto;
  node.other_fields = message.remove({Input, Output, Name, OpType, Attribute, Domain}).take();
  return node;
}

std::string bytes_of(const Node& node) {
  const std::string head = encode::node(node.name, node.op_type, node.inputs, node.outputs, {});
  Message out(head);
  for (const auto& [name, attribute] : node.attributes) out.add(NodeProto::Attribute, attribute);
  if (!node.domain.empty()) out.add(NodeProto::Domain, node.domain);
  return out.take() + node.other_fields;
}

std::string bytes_of(const std::string& name, const Weight& weight) {
  Message out;
  out.add(TensorProto::Dims, weight.value.shape())
      .add(TensorProto::DataType, weight.type)
      .add(TensorProto::Name, name);
  return out.take() +
         encode::elements(as_stored(weight.value, {.data_type = weight.type}), nullptr);
}

/// A node without a name gets the one that the importer knows it by.
std::vector<Node> read_nodes(const Message& graph) {
  size_t position = 0;
  return map_each(graph.strings(GraphProto::Node), [&](std::string_view bytes) {
    Node node = read_node(bytes);
    node.name = source_of({.name = node.name, .op_type = node.op_type}, position++);
    return node;
  });
}

/// Lets `change` edit the nodes and the other fields of each graph inside the nodes.
void edit_inner_graphs(std::vector<Node>& nodes,
                       const std::function<void(std::vector<Node>&, Message& graph)>& change) {
  const Message::Edit edited = [&](std::string_view bytes) {
    Message graph(bytes);
    std::vector<Node> inner = read_nodes(graph);
    edit_inner_graphs(inner, change);
    change(inner, graph);
    graph.remove({GraphProto::Node});
    for (const Node& node : inner) graph.add(GraphProto::Node, bytes_of(node));
    return graph.take();
  };
  for (Node& node : nodes) {
    for (auto& [name, attribute] : node.attributes) {
      attribute = Message(attribute).edit(AttributeProto::Graph, edited).take();
    }
  }
}

}  // namespace

int64_t Node::integer(const std::string& attribute, int64_t otherwise) const {
  if (!attributes.contains(attribute)) return otherwise;
  return Message(attributes.at(attribute)).integer(AttributeProto::Int);
}

double Node::number(const std::string& attribute, double otherwise) const {
  if (!attributes.contains(attribute)) return otherwise;
  return Message(attributes.at(attribute)).number(AttributeProto::Float);
}

Ints Node::integers(const std::string& attribute) const {
  if (!attributes.contains(attribute)) return {};
  return Message(attributes.at(attribute)).integers(AttributeProto::Ints);
}

Node& Node::set(const std::string& attribute, int64_t value) {
  attributes[attribute] = encode::attribute(attribute, value);
  return *this;
}

Node& Node::set(const std::string& attribute, const Ints& values) {
  attributes[attribute] = encode::attribute(attribute, values);
  return *this;
}

void for_each_inner_node(const Node& node, const std::function<void(const Node&)>& visit) {
  for (const auto& [name, attribute] : node.attributes) {
    for (const std::string_view graph : Message(attribute).strings(AttributeProto::Graph)) {
      for (const std::string_view bytes : Message(graph).strings(GraphProto::Node)) {
        const Node inner = read_node(bytes);
        visit(inner);
        for_each_inner_node(inner, visit);
      }
      visit({.inputs = map_each(Message(graph).strings(GraphProto::Output),
                                [](std::string_view port) { return read_port(port).name; })});
    }
  }
}

Port untyped_port(const std::string& name) {
  return {name, Message().add(ValueInfoProto::Name, name).take()};
}

Model::Model(const Graph& graph) {
  expect_not_open(graph);
  if (onnx_source_of(graph)) read(graph);
  if (!onnx_source_of(graph) || (is_edited(graph) && !patch(graph))) read_exported(graph);
  std::set<std::string> names;
  for (Node& node : nodes) {
    if (!names.insert(node.name).second) node.name = fresh_name(node.name);
  }
}

void Model::read(const Graph& graph) {
  Message model(onnx_source_of(graph)->skeleton);
  ir_version_ = model.integer(ModelProto::IrVersion);
  has_functions_ = !model.strings(ModelProto::Functions).empty();
  read_graph(model.string(ModelProto::Graph), graph);
  std::vector<std::string_view> other_opsets;
  for (const std::string_view bytes : model.strings(ModelProto::OpsetImport)) {
    const Message opset(bytes);
    if (is_standard(opset.string(OperatorSetIdProto::Domain))) {
      opset_ = opset.integer(OperatorSetIdProto::Version);
    } else {
      other_opsets.push_back(bytes);
    }
  }
  other_model_fields_ =
      model.remove({ModelProto::IrVersion, ModelProto::Graph, ModelProto::OpsetImport})
          .add(ModelProto::OpsetImport, other_opsets)
          .take();
  // Before IR version 4, a model had to list its weights among its inputs.
  if (ir_version_ < 4)
    std::erase_if(inputs, [&](const Port& port) { return weights.contains(port.name); });

  taken_.clear();
  const auto take = [&](const Node& node) {
    taken_.insert(node.name);
    taken_.insert(node.outputs.begin(), node.outputs.end());
  };
  for (const auto& [name, count] : uses()) taken_.insert(name);
  for (const Port& port : inputs) taken_.insert(port.name);
  for (const auto& [name, weight] : weights) taken_.insert(name);
  for (Node& node : nodes) {
    take(node);
    for_each_inner_node(node, take);
  }
}

void Model::read_graph(std::string_view bytes, const Graph& graph) {
  nodes.clear();
  weights.clear();
  spent_.clear();
  std::map<std::string, const ir::Input*> held;
  for (const ir::Input& input : module_of(graph).inputs) {
    if (input.weight) held.emplace(input.name, &input);
  }
  const auto add_node = [&](Node node) {
    if (!node.is("Constant") || !node.attributes.contains("value") || node.outputs.size() != 1) {
      nodes.push_back(std::move(node));
      return;
    }
    const proto::Tensor message =
        proto::parse_tensor(Message(node.attributes.at("value")).string(AttributeProto::Tensor));
    weights[node.outputs[0]] = {to_tensor(message, std::nullopt), message.data_type, true};
  };
  Message fields(bytes);
  for (Node& node : read_nodes(fields)) add_node(std::move(node));
  for (const std::string_view tensor : fields.strings(GraphProto::Initializer)) {
    const proto::Tensor message = proto::parse_tensor(tensor);
    const std::string name(message.name);
    if (held.contains(name)) {
      weights[name] = {held.at(name)->weight.value(), message.data_type};
    } else if (!onnx_source_of(graph)->unused_weights.contains(name)) {
      spent_.insert(name);
      if (message.data_type == ElementType::Float)
        weights[name] = {Tensor(DataType::Float32, message.shape)};
    }
  }
  inputs = map_each(fields.strings(GraphProto::Input), read_port);
  std::erase_if(inputs, [&](const Port& port) {
    return spent_.contains(port.name) ||
           (held.contains(port.name) && !held.at(port.name)->overridable);
  });
  outputs = map_each(fields.strings(GraphProto::Output), read_port);
  // ValueInfo is dropped because edits may change the types of values.
  other_graph_fields_ = fields
                            .remove({GraphProto::Node, GraphProto::Initializer, GraphProto::Input,
                                     GraphProto::Output, GraphProto::ValueInfo})
                            .take();
}

std::map<std::string, int> Model::uses() const {
  std::map<std::string, int> counts;
  const auto count = [&](const Node& node) {
    for (const std::string& input : node.inputs) ++counts[input];
  };
  for (const Node& node : nodes) {
    count(node);
    for_each_inner_node(node, count);
  }
  for (const Port& port : outputs) ++counts[port.name];
  return counts;
}

const Tensor* Model::floats(const std::string& name) const {
  const auto found = weights.find(name);
  return found != weights.end() && found->second.value.dtype() == DataType::Float32
             ? &found->second.value
             : nullptr;
}

std::string Model::fresh_name(const std::string& wish) {
  std::string name = wish;
  for (int i = 2; !taken_.insert(name).second; ++i) name = fmt::format("{}_{}", wish, i);
  return name;
}

std::string Model::add_weight(const std::string& wish, Weight weight) {
  return weights.emplace(fresh_name(wish), std::move(weight)).first->first;
}

Node& Model::add_node(const std::string& op, const Names& operands, const std::string& wish) {
  const std::string name = fresh_name(wish);
  return nodes.emplace_back(Node{op, operands, {name}, name});
}

void Model::edit_graphs(const std::function<void(std::vector<Node>&)>& change) {
  edit_inner_graphs(nodes, [&](std::vector<Node>& inner, Message&) { change(inner); });
  change(nodes);
}

void Model::remove_unread() {
  for (size_t removed = 1; std::exchange(removed, 0) != 0;) {
    const auto counts = uses();
    const auto is_read = [&](const std::string& name) { return counts.contains(name); };
    // An exported model checks its sizes with Gathers that nothing reads.
    const auto is_dead = [&](const Node& node) {
      const bool may_check = node.is("Gather") && floats(node.inputs.at(0)) == nullptr;
      return !may_check && std::ranges::none_of(node.outputs, is_read);
    };
    edit_inner_graphs(nodes, [&](std::vector<Node>& inner, Message& graph) {
      removed += std::erase_if(inner, is_dead);
      Names tensors = copies(graph.strings(GraphProto::Initializer));
      std::erase_if(tensors, [&](const std::string& tensor) {
        return !is_read(std::string(Message(tensor).string(TensorProto::Name)));
      });
      graph.remove({GraphProto::Initializer}).add(GraphProto::Initializer, tensors);
    });
    removed += std::erase_if(nodes, is_dead);
  }
}

void Model::declare_output(size_t position, const TensorInfo& info) {
  const Dims shape = map_each(info.shape, [](const Extent& extent) {
    const auto* name = std::get_if<std::string>(&extent);
    return name != nullptr ? Dim(Symbol(*name)) : Dim(std::get<int64_t>(extent));
  });
  outputs.at(position).message =
      encode::value_info(outputs.at(position).name, info.dtype, shape, std::mem_fn(&Symbol::name));
}

std::string Model::bytes() const {
  const std::map<std::string, int> counts = uses();
  Message graph(other_graph_fields_);
  for (const auto& [name, weight] : weights) {
    if (!counts.contains(name)) continue;
    const std::string tensor = bytes_of(name, weight);
    if (weight.is_node) {
      graph.add(GraphProto::Node,
                encode::node("", "Constant", {}, {name}, {{"value", encode::TensorBytes{tensor}}}));
    } else {
      graph.add(GraphProto::Initializer, tensor);
    }
  }
  for (const Node& node : nodes) graph.add(GraphProto::Node, bytes_of(node));
  for (const Port& port : inputs) {
    if (counts.contains(port.name) || !weights.contains(port.name))
      graph.add(GraphProto::Input, port.message);
  }
  for (const Port& port : outputs) graph.add(GraphProto::Output, port.message);

  return Message(other_model_fields_)
      .add(ModelProto::IrVersion, std::max<int64_t>(ir_version_, 4))
      .add(ModelProto::OpsetImport, Message().add(OperatorSetIdProto::Version, opset_))
      .add(ModelProto::Graph, graph)
      .take();
}

void Model::import_domain(const std::string& domain) {
  Message fields(other_model_fields_);
  for (const std::string_view opset : fields.strings(ModelProto::OpsetImport)) {
    if (Message(opset).string(OperatorSetIdProto::Domain) == domain) return;
  }
  const Message opset = Message()
                            .add(OperatorSetIdProto::Domain, domain)
                            .add(OperatorSetIdProto::Version, int64_t{1});
  other_model_fields_ = fields.add(ModelProto::OpsetImport, opset).take();
}

Graph Model::graph() const {
  const std::string model = bytes();
  return read_model(std::as_bytes(std::span(model)), std::nullopt);
}

}  // namespace minitvm::onnx::edit
