// The field numbers are those of onnx.proto.

#include "onnx/edit.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "graph/model/graph.h"
#include "onnx/export.h"
#include "onnx/export/encode.h"
#include "onnx/import.h"
#include "onnx/proto.h"
#include "onnx/scope.h"
#include "onnx/source.h"
#include "onnx/tensor.h"
#include "support/base/error.h"

namespace minitvm::onnx::edit {
namespace {

using Reader = protozero::pbf_reader;
using Writer = protozero::pbf_writer;
using Wire = protozero::pbf_wire_type;

std::string_view text(Reader& in) {
  const protozero::data_view view = in.get_view();
  return {view.data(), view.size()};
}

/// Gives the fields that `take` leaves. It sees those that hold bytes.
std::string read_fields(std::string_view message,
                        const std::function<bool(uint32_t, std::string_view)>& take) {
  std::string rest;
  Reader in(message.data(), message.size());
  for (const char* start = message.data(); in.next(); start = in.data().data()) {
    const uint32_t field = in.tag();
    if (in.wire_type() != Wire::length_delimited) {
      in.skip();
    } else if (take(field, text(in))) {
      continue;
    }
    rest.append(start, in.data().data());
  }
  return rest;
}

std::vector<std::string_view> fields_of(std::string_view message, uint32_t field) {
  std::vector<std::string_view> all;
  for (Reader in(message.data(), message.size()); in.next(field, Wire::length_delimited);)
    all.push_back(text(in));
  return all;
}

std::string text_of(std::string_view message, uint32_t field) {
  const auto all = fields_of(message, field);
  return std::string(all.empty() ? "" : all.back());
}

int64_t integer_of(std::string_view message, uint32_t field) {
  int64_t last = 0;
  for (Reader in(message.data(), message.size()); in.next(field, Wire::varint);)
    last = in.get_int64();
  return last;
}

Node read_node(std::string_view bytes) {
  Node node;
  node.other_fields = read_fields(bytes, [&](uint32_t field, std::string_view value) {
    switch (field) {
      case 1: node.inputs.emplace_back(value); return true;
      case 2: node.outputs.emplace_back(value); return true;
      case 3: node.name = value; return true;
      case 4: node.op_type = value; return true;
      case 5: node.attributes.emplace(text_of(value, 1), value); return true;
      case 7: node.domain = proto::is_standard(value) ? "" : value; return true;
      default: return false;
    }
  });
  return node;
}

void add(std::string& message, uint32_t field, std::string_view bytes) {
  if (message.size() + bytes.size() >= INT32_MAX) fail("the model is over ONNX's limit of 2 GB");
  Writer(message).add_bytes(field, bytes.data(), bytes.size());
}

std::string bytes_of(const Node& node) {
  std::string out = encode::node(node.name, node.op_type, node.inputs, node.outputs, {});
  for (const auto& [name, attribute] : node.attributes) add(out, 5, attribute);
  if (!node.domain.empty()) add(out, 7, node.domain);
  return out + node.other_fields;
}

std::string bytes_of(const std::string& name, const Weight& weight) {
  std::string out;
  for (const int64_t extent : weight.value.shape()) Writer(out).add_int64(1, extent);
  Writer(out).add_int64(2, weight.type);
  add(out, 8, name);
  return out + encode::elements(as_stored(weight.value, {.data_type = weight.type}), nullptr);
}

std::string attribute_of(const std::string& name, const encode::Attribute& value) {
  return text_of(encode::node("", "", {}, {}, {{name, value}}), 5);
}

Graph exported(const Graph& graph) {
  const std::string model = exported_bytes(module_of(graph));
  return read_model(std::as_bytes(std::span(model)), std::nullopt);
}

}  // namespace

int64_t Node::integer(const std::string& attribute, int64_t otherwise) const {
  return attributes.contains(attribute) ? integer_of(attributes.at(attribute), 3) : otherwise;
}

double Node::number(const std::string& attribute, double otherwise) const {
  if (!attributes.contains(attribute)) return otherwise;
  Reader in(attributes.at(attribute));
  return in.next(2, Wire::fixed32) ? in.get_float() : 0;
}

Ints Node::integers(const std::string& attribute) const {
  Ints values;
  if (!attributes.contains(attribute)) return values;
  for (Reader in(attributes.at(attribute)); in.next(8);) {
    if (in.wire_type() == Wire::varint) {
      values.push_back(in.get_int64());
    } else if (in.wire_type() == Wire::length_delimited) {
      for (const int64_t value : in.get_packed_int64()) values.push_back(value);
    } else {
      in.skip();
    }
  }
  return values;
}

Node& Node::set(const std::string& attribute, int64_t value) {
  attributes[attribute] = attribute_of(attribute, value);
  return *this;
}

Node& Node::set(const std::string& attribute, const Ints& values) {
  attributes[attribute] = attribute_of(attribute, values);
  return *this;
}

void for_each_inner_node(const Node& node, const std::function<void(const Node&)>& visit) {
  for (const auto& [name, attribute] : node.attributes) {
    for (const std::string_view graph : fields_of(attribute, 6)) {
      for (const std::string_view bytes : fields_of(graph, 1)) {
        const Node inner = read_node(bytes);
        visit(inner);
        for_each_inner_node(inner, visit);
      }
      visit({.inputs = map_each(fields_of(graph, 12),
                                [](std::string_view port) { return text_of(port, 1); })});
    }
  }
}

Model::Model(const Graph& graph, int64_t least_opset) {
  if (onnx_source_of(graph)) {
    if (onnx_source_of(graph)->open) fail("{}", onnx_source_of(graph)->open->refusal);
    read(graph);
    if (!upgrade(least_opset)) return;
  }
  read(exported(graph));
  if (const auto obstacle = upgrade(least_opset))
    fail("cannot write {} in opset {}", *obstacle, least_opset);
}

void Model::read(const Graph& graph) {
  const std::string& skeleton = onnx_source_of(graph)->skeleton;
  ir_version_ = integer_of(skeleton, 1);
  has_functions_ = !fields_of(skeleton, 25).empty();
  other_model_fields_ = read_fields(skeleton, [&](uint32_t field, std::string_view value) {
    const bool is_opset = field == 8 && proto::is_standard(text_of(value, 1));
    if (is_opset) opset_ = integer_of(value, 2);
    if (field == 7) read_graph(value, graph);
    return is_opset || field == 7;
  });
  // Such a model had to list its weights among its inputs.
  if (ir_version_ < 4)
    std::erase_if(inputs, [&](const Port& port) { return weights.contains(port.name); });

  taken_.clear();
  const auto take = [&](const Node& node) {
    taken_.insert(node.outputs.begin(), node.outputs.end());
  };
  for (const auto& [name, count] : uses()) taken_.insert(name);
  for (const Port& port : inputs) taken_.insert(port.name);
  for (const auto& [name, weight] : weights) taken_.insert(name);
  std::set<std::string> node_names;
  for (Node& node : nodes) {
    take(node);
    for_each_inner_node(node, take);
    while (!node_names.insert(node.name).second) node.name += "_";
  }
  taken_.merge(node_names);
}

void Model::read_graph(std::string_view bytes, const Graph& graph) {
  nodes.clear();
  weights.clear();
  inputs.clear();
  outputs.clear();
  std::map<std::string, Tensor> held;
  for (const ir::Input& input : module_of(graph).inputs) {
    if (input.weight) held.emplace(input.name, *input.weight);
  }
  size_t position = 0;
  const auto add_node = [&](Node node) {
    node.name = source_of({.name = node.name, .op_type = node.op_type}, position++);
    if (!node.is("Constant") || !node.attributes.contains("value") || node.outputs.size() != 1) {
      nodes.push_back(std::move(node));
      return;
    }
    const std::string value = text_of(node.attributes.at("value"), 5);
    const proto::Tensor message = proto::parse_tensor(value);
    weights[node.outputs[0]] = {to_tensor(message, std::nullopt), message.data_type, true};
  };
  const auto add_initializer = [&](const proto::Tensor& message) {
    const std::string name(message.name);
    if (held.contains(name)) weights[name] = {held.at(name), message.data_type};
  };
  other_graph_fields_ = read_fields(bytes, [&](uint32_t field, std::string_view value) {
    switch (field) {
      case 1: add_node(read_node(value)); return true;
      case 5: add_initializer(proto::parse_tensor(value)); return true;
      case 11: inputs.push_back({text_of(value, 1), std::string(value)}); return true;
      case 12: outputs.push_back({text_of(value, 1), std::string(value)}); return true;
      default: return field == 13;  // the types of values, which edits may change
    }
  });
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

void Model::add_flag_input(const std::string& name) {
  inputs.push_back({name, encode::value_info(name, DataType::Bool, {})});
}

void Model::add_output(const std::string& name) {
  if (std::ranges::count(outputs, name, &Port::name) != 0) return;
  add(outputs.emplace_back(Port{name}).message, 1, name);
}

void Model::remove_unread(std::initializer_list<std::string_view> ops) {
  for (size_t removed = 1; removed != 0;) {
    const auto counts = uses();
    removed = std::erase_if(nodes, [&](const Node& node) {
      return node.domain.empty() && contains(ops, node.op_type) &&
             !counts.contains(node.outputs.at(0));
    });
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
  std::string graph = other_graph_fields_;
  for (const auto& [name, weight] : weights) {
    if (!counts.contains(name)) continue;
    const std::string tensor = bytes_of(name, weight);
    if (weight.is_node) {
      add(graph, 1,
          encode::node("", "Constant", {}, {name}, {{"value", encode::TensorBytes{tensor}}}));
    } else {
      add(graph, 5, tensor);
    }
  }
  for (const Node& node : nodes) add(graph, 1, bytes_of(node));
  for (const Port& port : inputs) {
    if (counts.contains(port.name) || !weights.contains(port.name)) add(graph, 11, port.message);
  }
  for (const Port& port : outputs) add(graph, 12, port.message);

  // Of two values for a field, the later counts.
  std::string model = other_model_fields_;
  std::string opset;
  Writer(opset).add_int64(2, opset_);
  Writer(model).add_int64(1, std::max<int64_t>(ir_version_, 4));
  add(model, 8, opset);
  add(model, 7, graph);
  return model;
}

Graph Model::graph() const {
  const std::string model = bytes();
  return read_model(std::as_bytes(std::span(model)), std::nullopt);
}

}  // namespace minitvm::onnx::edit
