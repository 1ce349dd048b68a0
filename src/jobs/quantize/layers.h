#pragma once

// What can be quantized in a model, and which tensors are then held as integers.

#include <minitvm/quantization.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "onnx/edit.h"

namespace minitvm::quantize {

namespace edit = onnx::edit;

/// A Conv, Gemm or MatMul with constant weights, or a Gather from a large table.
struct Layer {
  size_t node = 0;
  /// The activation, and its axis of channels. A table has none.
  std::string input;
  int64_t channel_axis = -1;
  /// The weight as it is stored, and the order of its axes that the node takes.
  std::string weight;
  Ints order;
  /// Of the stored weight.
  int64_t output_axis = 0;
  int64_t input_axis = 1;
  /// Empty if there is none.
  std::string bias;
  /// Whether the bias holds a mask, and so is added in floats.
  bool is_masked = false;

  bool is_table() const { return input.empty(); }
  bool is_conv() const { return channel_axis == 1; }
};

/// A float model with its batch norms folded.
struct Network {
  Network(const Graph& graph, const precision::QuantizationConfig& config);

  const edit::Node& node(const Layer& layer) const { return model.nodes[layer.node]; }
  const std::string& name(size_t layer) const { return node(layers[layer]).name; }

  edit::Model model;
  std::vector<Layer> layers;
  /// The other nodes that multiply, each with the reason why it stays float32.
  std::vector<precision::QuantizedLayer> left_out;
};

/// Positions among a network's layers.
using Chosen = std::set<size_t>;

Chosen all_layers(const Network& network);

/// Where activations are integers, in static quantization.
struct Placement {
  Placement(const Network& network, const Chosen& chosen);

  /// The tensors that something reads through a QuantizeLinear.
  std::set<std::string> quantized;
  /// The pools, sums and moves between convolutions that do so.
  std::set<size_t> carriers;
  /// The results of convolutions that all their readers get rounded, since runtimes are fast only
  /// with a convolution that gives bytes. None reaches an output or a float layer by any other way
  /// than through an integer layer.
  std::set<std::string> rounded_results;
  /// The tensors that carriers could read, or that they or a convolution give.
  std::set<std::string> around_convolutions;
};

/// How many of a carrier's first inputs are activations.
size_t carried_inputs(const edit::Node& node);
/// Whether its output's elements are among its input's, so that one scale serves for both.
bool keeps_scale(const edit::Node& node);

}  // namespace minitvm::quantize
