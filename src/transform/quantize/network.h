// What can be quantized in a model.

#pragma once

#include <minitvm/graph.h>
#include <minitvm/quantization.h>

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/base/containers.h"
#include "transform/optimize/use_def.h"
#include "transform/precision/plan.h"
#include "transform/state/decoder_inputs.h"

namespace minitvm {
struct OnnxSource;
}

namespace minitvm::quantize {

/// A node that can work on integers.
struct Layer {
  enum class Kind : uint8_t {
    /// A Gather from a large table.
    Table,
    // These multiply an activation by constant weights.
    Conv,
    ConvTranspose,
    Gemm,
    MatMul,
    Recurrent,
    // These are the two products of attention, and an operator that does both. They have no
    // weights.
    Scores,
    Context,
    Attention,
  };

  const ir::Node* node = nullptr;
  /// The function's body, or the branch or loop, that the node is in.
  const ir::Region* region = nullptr;
  Kind kind = Kind::Table;
  /// The activation, or a table's indices.
  ir::Value input{};
  /// Attention's keys and values, which take the place of weights.
  ir::Values keys_and_values;
  /// The weights as they are stored. Layers with tied weights have the same value.
  ir::Value weight{};
  Tensor weights;
  std::string weight_name;
  /// The order in which the node takes the axes of the stored weights.
  Ints order;
  /// The axes of the stored weights that run over the output and the input channels.
  int64_t output_axis = 0;
  int64_t input_axis = 1;
  int64_t groups = 1;
  std::optional<Tensor> bias;
  /// Whether the bias holds a mask, and so is added in floats.
  bool is_masked = false;
  /// A recurrent layer's product with its own state, which is the one element here.
  std::vector<Layer> recurrence;

  bool is_table() const { return kind == Kind::Table; }
  bool is_conv() const { return kind == Kind::Conv || kind == Kind::ConvTranspose; }
  bool is_dense() const { return kind == Kind::Gemm || kind == Kind::MatMul; }
  bool is_attention() const { return !keys_and_values.empty(); }
  /// The activations that the layer reads as integers with a calibrated scale. The weights of a
  /// softmax are not among them, since each row of those is scaled by its largest.
  ir::Values calibrated_inputs() const {
    return is_table() || kind == Kind::Context ? keys_and_values : joined({input}, keys_and_values);
  }
  /// The axis of the activation's channels.
  int64_t channel_axis() const { return is_conv() ? 1 : -1; }
  int64_t input_channels() const { return weights.shape()[input_axis] * groups; }
  int64_t output_channels() const { return weights.shape()[output_axis]; }
  ir::Value result() const { return node->results[0]; }
};

/// Positions among a network's layers.
using Chosen = std::set<size_t>;

/// A float model with its batch norms folded, and the layers that were found in it.
class Network {
  std::shared_ptr<OnnxSource> source_;

 public:
  Network(const Graph& graph, const precision::QuantizationConfig& config);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  const std::string& name(size_t layer) const { return layers[layer].node->source; }
  Chosen all_layers() const;
  /// The layers whose weights are integers in the plan.
  Chosen chosen_by(const precision::Plan& plan) const;
  /// A rewrite of the module as a graph, which still knows the file that the model came from.
  Graph graph_of(ir::Module rewritten) const;

  const ir::Module module;
  const optimize::UseDef use_def;
  /// This is given if the model is a language model's decoder.
  const std::optional<state::DecoderInputs> decoder;
  /// The entry's nodes in order, with those inside branches and loops.
  std::vector<const ir::Node*> nodes;
  std::vector<Layer> layers;
  /// A plan that leaves everything in float32. It starts with a choice for each layer. The other
  /// nodes that multiply follow, each with the reason why it cannot be quantized.
  precision::Plan float_plan;
};

/// Whether the node is one of these operations, by ONNX's name or MiniTVM's.
bool is_one_of(const ir::Node& node, std::initializer_list<std::string_view> operations);

/// Null unless the value is a float32 weight or constant.
const Tensor* floats_of(const optimize::UseDef& use_def, ir::Value value);

}  // namespace minitvm::quantize
