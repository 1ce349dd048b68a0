#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "graph/model/source.h"
#include "graph/nn/array.h"
#include "onnx/known.h"
#include "onnx/proto.h"
#include "onnx/small_types.h"

namespace minitvm::onnx {

/// What random numbers are derived from. Each is a uint64 scalar.
struct Seeds {
  /// All of `minitvm.seed`, whose high half differs from one session to the next.
  nn::Array whole;
  /// Its low half, in which a session counts its runs.
  nn::Array run;
};

/// What all the graphs of one model share.
struct Context {
  const proto::Model& model;
  int64_t opset = 0;
  std::optional<std::filesystem::path> model_path;
  ir::Builder builder;
  std::vector<ir::Input> inputs;
  /// These are set if the model draws random numbers.
  std::optional<Seeds> seeds;
  /// The inputs with sizes that are not fixed.
  std::set<std::string> unshaped;
  /// Those that are short enough to be axes or flags, and whose values are not fixed.
  std::set<std::string> settings;
  /// Set before an Error is thrown that knowing more of the inputs would avoid.
  NeededInputs needs;
  int64_t builds_left = 0;
};

/// What a name in the model stands for.
struct Binding {
  ir::Type type;
  /// Absent if the contents say it all: nodes are then added only where the tensor is needed.
  std::optional<ir::Value> value;
  Contents contents;
  /// The inputs whose defaults the contents come from, and that may be overridden or trained.
  std::set<size_t> weights;
  /// The model's inputs whose values would make the contents known, if there are such.
  std::set<std::string> origins;
  /// What the bytes stand for, if not for themselves.
  const SmallType* small = nullptr;
};

/// The node's name, or else its operator and its position in its graph.
std::string source_of(const proto::Node& node, size_t position);

/// The node's operator, after its domain unless that is the standard one.
std::string full_name(const proto::Node& node);

/// The names of one graph, which also sees those of the graphs around it.
class Scope {
 public:
  explicit Scope(Context& context) : context_(context) {}

  Context& context() const { return context_; }

  void define(std::string_view name, Binding binding);
  const Binding& find(std::string_view name) const;

  nn::Array array_of(const Binding& binding) const;
  /// The graph whose nodes are being added.
  const proto::Graph& graph() const { return *graph_; }

  /// Adds the graph's nodes. Its inputs and initializers are defined already.
  void import_nodes(const proto::Graph& graph);
  /// The outputs of a graph inside this one, applied to `arguments`.
  nn::Arrays import_subgraph(const proto::Graph& graph, const nn::Arrays& arguments) const;

 private:
  void import_node(const proto::Node& node);
  void import_call(const proto::Node& node, const proto::Function& function);
  Scope inner_scope() const;

  Context& context_;
  const Scope* outer_ = nullptr;
  const proto::Graph* graph_ = nullptr;
  /// Whether every run gets here.
  bool is_certain_ = true;
  int depth_ = 0;
  /// Goes before the names of a function's nodes.
  std::string prefix_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

}  // namespace minitvm::onnx
