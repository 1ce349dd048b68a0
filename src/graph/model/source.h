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
  /// Whether axes that have one name may differ all the same. Only the first then keeps the name.
  bool has_sizes_apart = false;

  bool operator==(const FixedInputs&) const = default;
};

/// The inputs whose rank, shape or value must be known before a model's graph can be built.
struct NeededInputs {
  std::set<std::string> ranks;
  std::set<std::string> shapes;
  std::set<std::string> values;

  bool empty() const { return ranks.empty() && shapes.empty() && values.empty(); }
  /// Takes those facts from a run's inputs. Throws Error if a needed input is missing.
  FixedInputs found_in(const std::map<std::string, Tensor>& inputs) const;
};

/// The ONNX model that a graph was read from. It needs no other file.
struct OnnxSource {
  /// An input or output as the file declares it.
  struct Port {
    std::string name;
    /// The type is written as ONNX Runtime writes it, such as "tensor(float)" or
    /// "seq(tensor(int64))".
    std::string type;
    /// An extent that has no name has an empty one.
    std::optional<std::vector<Extent>> shape;
    bool has_default = false;
  };

  /// A model is open if its inputs decide some tensor's rank or some operator's axis, as in
  /// ReduceSum(x, axes) with `axes` for an input. The IR needs both to be fixed, so an open model
  /// has only a placeholder for a graph. Specializing it imports it again, with more known about
  /// its inputs. The manual calls it a model that is compiled at first use.
  struct Open {
    NeededInputs needs;
    /// Why it cannot be compiled ahead of time, and what to do.
    std::string refusal;
    /// Imports the model for such inputs. The result may still be open.
    std::function<Graph(const FixedInputs&)> specialize;
  };

  /// The skeleton is the serialised ModelProto without the elements of the initializers that the
  /// graph holds. Saving puts the graph's weights back into it. It is empty for an open model that
  /// has a transformation waiting for it to be specialized.
  std::string skeleton;
  /// The names of the initializers whose elements were in files of their own.
  std::set<std::string> external;
  /// The float initializers that no node names. The graph leaves them out, but a gradient may still
  /// be asked for.
  std::map<std::string, Tensor> unused_weights;

  /// The nodes that quantization has folded into the weights before them, each with the position
  /// of the input that takes its place when the model is saved.
  std::map<std::string, int64_t> folded;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The description has ONNX's own fields, such as "producer_name". The metadata has the entries
  /// that the model's author added.
  std::map<std::string, std::string> description;
  std::map<std::string, std::string> metadata;
  /// What PyTorch's exporter has recorded: the module of each product or convolution, by the node's
  /// name, and the names of the tensors that are not parameters.
  std::map<std::string, std::string> layers;
  std::set<std::string> buffers;

  /// Whether it draws random numbers, from a weight named "minitvm.seed".
  bool is_random = false;
  std::optional<Open> open;
};

}  // namespace minitvm
