#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "nn/array.h"
#include "onnx/known.h"
#include "onnx/proto.h"

namespace minitvm::onnx {

/// What all the graphs of one model share.
struct Context {
  int64_t opset = 0;
  std::optional<std::filesystem::path> folder;
  ir::Builder builder;
  std::vector<ir::Input> inputs;
};

/// What a name in the model stands for.
struct Binding {
  ir::Type type;
  /// Absent if the contents say it all: nodes are then added only where the tensor is needed.
  std::optional<ir::Value> value;
  Contents contents;
  /// The inputs whose defaults the contents come from, and that may be overridden or trained.
  std::set<size_t> weights;
};

/// The node's name, or else its operator and its position in its graph.
std::string source_of(const proto::Node& node, size_t position);

/// The names of one graph, which also sees those of the graphs around it.
class Scope {
 public:
  explicit Scope(Context& context, const Scope* outer = nullptr)
      : context_(context), outer_(outer) {}

  Context& context() const { return context_; }

  void define(std::string_view name, Binding binding);
  const Binding& find(std::string_view name) const;

  /// Adds the graph's nodes and gives its outputs. Its inputs and initializers are defined already.
  nn::Arrays import_nodes(const proto::Graph& graph);
  /// The same for a graph inside this one, applied to `arguments`.
  nn::Arrays import_subgraph(const proto::Graph& graph, const nn::Arrays& arguments) const;

 private:
  void import_node(const proto::Node& node);
  ir::Value value_of(const Binding& binding) const;

  Context& context_;
  const Scope* outer_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

}  // namespace minitvm::onnx
