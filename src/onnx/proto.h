#pragma once

// The parts of ONNX's messages that the importer reads. Every view points into the file's bytes.

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "base/containers.h"

namespace minitvm::onnx::proto {

struct Tensor {
  std::string_view name;
  int64_t data_type = 0;
  Ints shape;
  std::optional<std::string_view> raw_data;
  /// Without raw data, the bits of each element.
  std::vector<uint64_t> elements;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
};

/// A number, a name, or an empty name for a size that has none.
using Extent = std::variant<std::string_view, int64_t>;

struct ValueInfo {
  std::string_view name;
  bool is_tensor = false;
  int64_t data_type = 0;
  std::optional<std::vector<Extent>> shape;
};

struct Node;

struct Graph {
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  bool has_sparse_initializers = false;
};

/// The first alternative stands for the kinds that no supported operator takes.
using Attribute = std::variant<std::monostate, int64_t, double, std::string_view, Ints,
                               std::vector<double>, Tensor, Graph>;

struct Node {
  std::string_view name;
  std::string_view domain;  // empty for the standard one
  std::string_view op_type;
  /// An empty name leaves an optional one out.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::map<std::string_view, Attribute> attributes;
};

struct Model {
  /// Of the standard domain.
  int64_t opset = 0;
  Graph graph;
};

/// These throw Error if the bytes are not such a message.
Model parse_model(std::string_view bytes);
Tensor parse_tensor(std::string_view bytes);

}  // namespace minitvm::onnx::proto
