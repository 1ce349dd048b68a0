#pragma once

// An ONNX model whose nodes can be changed, and that keeps what it does not understand.

#include <minitvm/graph.h>
#include <minitvm/tensor.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/base/containers.h"

namespace minitvm::onnx::edit {

using Names = std::vector<std::string>;

struct Node {
  std::string op_type;
  Names inputs;
  Names outputs;
  /// No two nodes of a model have the same name.
  std::string name;
  std::string domain;
  /// Each attribute is held as its serialised AttributeProto, under its name.
  std::map<std::string, std::string> attributes;
  std::string other_fields;

  bool is(std::string_view op) const { return domain.empty() && op_type == op; }
  bool has_input(size_t i) const { return i < inputs.size() && !inputs[i].empty(); }
  int64_t integer(const std::string& attribute, int64_t otherwise) const;
  double number(const std::string& attribute, double otherwise) const;
  Ints integers(const std::string& attribute) const;
  Node& set(const std::string& attribute, int64_t value);
  Node& set(const std::string& attribute, const Ints& values);
};

struct Weight {
  Tensor value;
  /// This is ONNX's number for the type. `value` holds each 4-bit element in a byte.
  int64_t type = static_cast<int64_t>(value.dtype());
  /// Whether it is a Constant node, and so is never trained.
  bool is_node = false;
};

/// An input or output of the graph, with its serialised ValueInfoProto.
struct Port {
  std::string name;
  std::string message;
};

/// An output whose type the importer is to find.
Port untyped_port(const std::string& name);

class Model {
 public:
  /// The file that the graph came from, with what quantization has changed since. A graph is
  /// exported if it came from no file, or if the file cannot be patched. Throws Error for a model
  /// whose shapes are still open.
  explicit Model(const Graph& graph);

  int64_t opset() const { return opset_; }
  /// Counts how often each tensor is read: by nodes, by the graphs inside them, and as an output.
  std::map<std::string, int> uses() const;
  /// Gives the float32 weight of that name, or null if there is none.
  const Tensor* floats(const std::string& name) const;

  /// Gives `wish`, with a number after it if a tensor or node already has that name.
  std::string fresh_name(const std::string& wish);
  std::string add_weight(const std::string& wish, Weight weight);
  /// Appends a node with one output. Both get the same fresh name.
  Node& add_node(const std::string& op, const Names& operands, const std::string& wish);
  /// Lets `change` edit the nodes of each graph, inner graphs before the graph that holds them.
  void edit_graphs(const std::function<void(std::vector<Node>&)>& change);
  /// Removes the nodes, and the initializers of inner graphs, that nothing reads.
  void remove_unread();
  /// Lists version 1 of a domain among the model's opsets, unless the domain is there.
  void import_domain(const std::string& domain);
  /// Replaces what the model says of an output's type.
  void declare_output(size_t position, const TensorInfo& info);

  /// Serialises the model, leaving out the weights that nothing reads.
  std::string bytes() const;
  Graph graph() const;

  std::vector<Node> nodes;
  std::map<std::string, Weight> weights;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

 private:
  void read(const Graph& graph);
  void read_graph(std::string_view bytes, const Graph& graph);
  /// Says whether it could make the file match the graph. If not, the model is spoiled.
  bool patch(const Graph& graph);
  void read_exported(const Graph& graph);
  /// Gives the operator that stands in the way, if one does.
  std::optional<std::string> upgrade(int64_t opset);
  void upgrade(Node node, int64_t opset, const std::map<std::string, size_t>& ranks);

  int64_t opset_ = 0;
  int64_t ir_version_ = 0;
  bool has_functions_ = false;
  std::set<std::string> taken_;
  /// The initializers that the graph no longer holds. Zeros stand in for them.
  std::set<std::string> spent_;
  std::string other_model_fields_;
  std::string other_graph_fields_;
};

/// Whether quantization has changed the nodes of a graph.
bool is_edited(const Graph& graph);

/// Visits the nodes of the graphs inside a node, at any depth, and those graphs' outputs as the
/// inputs of a node without an operator.
void for_each_inner_node(const Node& node, const std::function<void(const Node&)>& visit);

}  // namespace minitvm::onnx::edit
