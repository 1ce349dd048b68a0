#pragma once

// The parts of ONNX's messages that the importer reads. Every view points into the file's bytes.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "onnx/schema.h"
#include "support/base/containers.h"

namespace minitvm::onnx::proto {

/// Nesting is limited because graphs and functions are read, checked and built by recursion.
inline constexpr int kMaxNesting = 32;

using Texts = std::vector<std::string_view>;

struct Tensor {
  std::string_view name;
  int64_t data_type = 0;
  Ints shape;
  std::optional<std::string_view> raw_data;
  /// These are the bits of each element, if the tensor has no raw data.
  std::vector<uint64_t> elements;
  Texts strings;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
};

/// An extent is a number or a name. The name is empty if the file gives neither.
using Extent = std::variant<std::string_view, int64_t>;

struct ValueInfo {
  std::string_view name;
  /// Whether the value is a tensor, or a sequence, map or optional that holds tensors.
  bool is_tensor = false;
  bool is_sequence = false;
  bool is_optional = false;
  int64_t data_type = 0;
  std::optional<std::vector<Extent>> shape;
  /// Only a map has this.
  std::optional<int64_t> key_type;
};

struct Node;

struct Graph {
  std::string_view name;
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  bool has_sparse_initializers = false;
};

/// Inside a function, a reference stands for an attribute of the node that calls it.
struct Reference {
  std::string_view name;
};

/// The first alternative stands for the kinds that no supported operator takes.
using Attribute = std::variant<std::monostate, int64_t, double, std::string_view, Ints,
                               std::vector<double>, Texts, Tensor, Graph, Reference>;
using Attributes = std::map<std::string_view, Attribute>;

struct Node {
  std::string_view name;
  std::string_view domain;  // empty for the standard one
  std::string_view op_type;
  std::string_view overload;
  /// An empty name stands for an optional input or output that is left out.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  Attributes attributes;
};

struct Function {
  /// This is the version of the standard operator set, if the function names one.
  std::optional<int64_t> opset;
  Graph graph;
  Attributes defaults;
};

struct FunctionKey {
  std::string_view domain;
  std::string_view name;
  std::string_view overload;

  auto operator<=>(const FunctionKey&) const = default;
};

struct Model {
  /// This is the version of the standard operator set.
  int64_t opset = 0;
  /// This is the version of ai.onnx.ml.
  int64_t ml_opset = 0;
  Graph graph;
  std::map<FunctionKey, Function> functions;
  std::map<std::string, std::string> description;
  std::map<std::string_view, std::string_view> metadata;
};

/// These throw Error if the bytes are not such a message.
Model parse_model(std::string_view bytes);
Tensor parse_tensor(std::string_view bytes);

}  // namespace minitvm::onnx::proto
