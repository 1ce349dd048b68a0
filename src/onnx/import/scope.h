#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "graph/model/source.h"
#include "graph/nn/array.h"
#include "onnx/import/known.h"
#include "onnx/proto.h"
#include "onnx/small_types.h"

namespace minitvm::onnx {

/// Random numbers are derived from these seeds. Each is a uint64 scalar.
struct Seeds {
  /// This is all of `minitvm.seed`, whose high half differs from one session to the next.
  nn::Array whole;
  /// This is its low half, in which a session counts its runs.
  nn::Array run;
};

/// The state that all the graphs of one model share while it is imported.
struct Context {
  const proto::Model& model;
  int64_t opset = 0;
  std::optional<std::filesystem::path> model_path;
  ir::Builder builder;
  std::vector<ir::Input> inputs;
  /// These are set if the model draws random numbers.
  std::optional<Seeds> seeds;
  /// These inputs of the model have sizes that are not fixed.
  std::set<std::string> dynamic_inputs;
  /// These are the sizes of the model's inputs.
  SymbolSet input_sizes;
  /// These inputs are short enough to be axes or flags, and their values are not fixed.
  std::set<std::string> control_inputs;
  /// This is set just before throwing an Error that knowing more of the inputs would avoid.
  NeededInputs needs;
  /// Nested loops build their bodies many times, so the number of nodes built is limited.
  int64_t builds_left = 0;

  /// Whether a size follows from the sizes of the model's inputs.
  bool follows_from_inputs(const Dim& size) const;
};

/// A binding is what a tensor's name in the model stands for.
struct Binding {
  ir::Type type;
  /// There is no value if the contents are fully known. Nodes are then added only where the tensor
  /// is needed as a tensor.
  std::optional<ir::Value> value;
  Contents contents;
  /// The contents were computed from these weights, by position in Context::inputs. A weight may be
  /// overridden or trained until an operator reads the contents.
  std::set<size_t> weights;
  /// Knowing the values of these inputs of the model would make the contents known.
  std::set<std::string> origins;
  /// This is the small type that the tensor's bytes encode, or null.
  const SmallType* small = nullptr;
  /// Whether it depends on the elements of large inputs, which no import can know.
  bool is_data = false;
};

/// Gives the node's name, or else its operator and its position in its graph.
std::string source_of(const proto::Node& node, size_t position);

/// Gives the node's operator, after its domain unless that is the standard one.
std::string full_name(const proto::Node& node);

/// A scope binds the tensor names of one graph, and also sees those of the graphs around it.
class Scope {
 public:
  explicit Scope(Context& context) : context_(context) {}

  Context& context() const { return context_; }

  void define(std::string_view name, Binding binding);
  /// Defines an initializer as a constant, which cannot be overridden or trained.
  void define_constant(const proto::Tensor& initializer);
  const Binding& find(std::string_view name) const;

  nn::Array array_of(const Binding& binding) const;
  /// Gives the graph whose nodes are being added.
  const proto::Graph& graph() const { return *graph_; }

  /// Adds the graph's nodes. Its inputs and initializers are defined already.
  void import_nodes(const proto::Graph& graph);
  /// Builds a graph that is nested in this one on `arguments`, and gives its outputs.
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
  /// This goes before the names of a function's nodes.
  std::string prefix_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

}  // namespace minitvm::onnx
