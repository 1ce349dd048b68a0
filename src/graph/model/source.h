#pragma once

#include <minitvm/graph.h>
#include <minitvm/tensor.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace minitvm {

/// What is known of a model's inputs, by name, beyond what it declares.
struct FixedInputs {
  /// In a shape, an extent that stays as the model declares it.
  static constexpr int64_t kUnknown = -1;

  std::map<std::string, size_t> ranks;
  std::map<std::string, Shape> shapes;
  std::map<std::string, Tensor> values;

  bool operator==(const FixedInputs&) const = default;
};

/// The inputs of which more must be known before a model can be built.
struct NeededInputs {
  std::set<std::string> ranks;
  std::set<std::string> shapes;
  std::set<std::string> values;

  bool empty() const { return ranks.empty() && shapes.empty() && values.empty(); }
  /// Throws Error if one is missing.
  FixedInputs found_in(const std::map<std::string, Tensor>& inputs) const;
};

/// The ONNX model that a graph was read from. It needs no other file.
struct OnnxSource {
  /// An input or output as the file declares it.
  struct Port {
    std::string name;
    /// Such as "tensor(float)" or "seq(tensor(int64))".
    std::string type;
    /// An extent that has no name has an empty one.
    std::optional<std::vector<Extent>> shape;
    bool has_default = false;
  };

  /// A model in which a rank or an axis depends on the inputs. Its graph only stands in for it.
  struct Open {
    NeededInputs needs;
    /// Why it cannot be compiled ahead of time, and what to do.
    std::string refusal;
    /// The model for such inputs, which may be open still.
    std::function<Graph(const FixedInputs&)> specialize;
  };

  /// A serialised ModelProto, without the elements of the initializers that the graph holds. It is
  /// empty for an open model that is transformed once it is settled.
  std::string skeleton;
  /// Those of them whose elements were in files of their own.
  std::set<std::string> external;
  /// The float initializers that no node names. The graph leaves them out, but a gradient may still
  /// be asked for.
  std::map<std::string, Tensor> unused_weights;

  /// The nodes that quantization has folded into the weights before them, each with the position
  /// of the input that takes its place when the model is saved.
  std::map<std::string, int64_t> folded;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Such as "producer_name", and the model's own entries.
  std::map<std::string, std::string> description;
  std::map<std::string, std::string> metadata;

  /// Whether it draws random numbers, from a weight named "minitvm.seed".
  bool is_random = false;
  std::optional<Open> open;
};

}  // namespace minitvm
