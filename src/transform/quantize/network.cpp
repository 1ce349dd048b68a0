#include "transform/quantize/network.h"

#include <variant>

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/model/source.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "transform/precision/config.h"
#include "transform/precision/operations.h"
#include "transform/quantize/attention.h"
#include "transform/quantize/masks.h"
#include "transform/quantize/prepare.h"

namespace minitvm::quantize {
namespace {

/// A layer, or else the reason why a node that multiplies is none.
using Finding = std::variant<Layer, std::string>;

/// Null unless the node is a transpose, by itself or as all that an imported node does.
const ir::Transpose* transpose_of(const ir::Node* node) {
  if (node != nullptr && is_tagged(*node, "onnx.Transpose")) node = &node->regions[0].nodes.at(0);
  return node != nullptr ? node->as<ir::Transpose>() : nullptr;
}

bool multiplies(const ir::Node& node) {
  if (!node.is<ir::Composite>()) return node.is<ir::Contract, ir::Conv>();
  return !optimize::is_container(node) && any_node(node.regions[0], [](const ir::Node& inner) {
    return inner.is<ir::Contract, ir::Conv>();
  });
}

class LayerFinder {
 public:
  LayerFinder(const ir::Function& function, const optimize::UseDef& use_def,
              precision::QuantizationMode mode)
      : function_(function), use_def_(use_def), mode_(mode) {}

  /// Gives nothing for a node that neither multiplies nor looks up rows of a large table.
  std::optional<Finding> find(const ir::Node& node) const {
    std::optional<Finding> found = multiplies(node) ? product(node) : table(node);
    // A scale that reached the mask would leave no steps for the other values.
    const auto* layer = found ? std::get_if<Layer>(&*found) : nullptr;
    if (layer == nullptr || layer->is_attention() || !holds_mask(layer->weights)) return found;
    return "its weights hold a mask, or are not finite";
  }

 private:
  std::optional<Finding> table(const ir::Node& node) const {
    constexpr int64_t kLeastSize = 4096;
    constexpr int64_t kLeastRow = 16;  // With shorter rows, the scales outweigh what is saved.
    if (!is_tagged(node, "onnx.Gather") || node.operands.empty() || input_position(node, 0) != 0)
      return std::nullopt;
    Layer layer{.node = &node, .input = node.operands.back()};
    if (!find_weights(node.operands[0], layer) || layer.order.size() != 2 ||
        setting_or<int64_t>(node, "axis", 0) != 0 || layer.weights.size() < kLeastSize ||
        layer.weights.shape()[layer.order[1]] < kLeastRow) {
      return std::nullopt;
    }
    layer.output_axis = layer.order[0];
    layer.input_axis = layer.order[1];
    return layer;
  }

  std::optional<Finding> product(const ir::Node& node) const {
    using enum Layer::Kind;
    static const std::map<std::string, Layer::Kind> kKinds{
        {"onnx.Conv", Conv},     {"onnx.ConvTranspose", ConvTranspose},
        {"onnx.Gemm", Gemm},     {"onnx.MatMul", MatMul},
        {"onnx.GRU", Recurrent}, {"onnx.LSTM", Recurrent},
        {"onnx.RNN", Recurrent}, {"onnx.Attention", Attention},
        {"attention", Attention}};
    const auto kind = kKinds.find(name_of(node.op));
    if (!node.is<ir::Composite>()) return "it is no plain product or convolution of float32";
    if (kind == kKinds.end()) return precision::operation_of(node) + " is not quantized";

    Layer layer{.node = &node, .kind = kind->second, .input = node.operands.at(0)};
    if (layer.kind == Attention) return attention(layer, 2);
    if (!find_weights(node.operands.at(1), layer)) {
      if (use_def_.tensor(layer.weight) != nullptr) return "its weights are not float32";
      const size_t rank = function_.type(layer.input).rank();
      if (layer.kind == MatMul && takes_softmax(use_def_, node, rank)) layer.kind = Context;
      if (layer.kind == MatMul && gives_scores(use_def_, node)) layer.kind = Scores;
      if (layer.kind == Scores || layer.kind == Context) return attention(layer, 1);
      return "its second operand is no weight";
    }
    if (layer.weights.size() == 0) return "its weights are empty";
    if (layer.kind == Recurrent) return recurrent(layer);
    if (!layer.is_conv() && layer.order.size() != 2) return "its weights are no matrix";
    if (setting_or<int64_t>(node, "transA", 0) != 0 || setting_or(node, "alpha", 1.0) != 1 ||
        setting_or(node, "beta", 1.0) != 1) {
      return "it has transA, alpha or beta";
    }
    const bool is_by_output = layer.kind == Conv || setting_or<int64_t>(node, "transB", 0) != 0;
    layer.output_axis = layer.order[is_by_output ? 0 : 1];
    layer.input_axis = layer.order[is_by_output ? 1 : 0];
    layer.groups = setting_or<int64_t>(node, "group", 1);
    // One scale along the filter's second axis would have to serve a channel of every group.
    if (layer.kind == ConvTranspose && layer.groups != 1) return "it has groups";
    if (node.operands.size() == 2) return layer;

    const Tensor* bias = floats_of(use_def_, node.operands[2]);
    const int64_t outputs = layer.output_channels();
    if (bias == nullptr || bias->size() != outputs ||
        (outputs > 1 && bias->shape().back() != outputs)) {
      return "its bias is no constant for each channel";
    }
    layer.bias = *bias;
    layer.is_masked = holds_mask(*bias);
    return layer;
  }

  /// The queries are followed by `count` operands that are keys or values.
  Finding attention(Layer layer, size_t count) const {
    using enum precision::QuantizationMode;
    if (mode_ == WeightOnly) return "it has no weights";
    if (mode_ == Dynamic && layer.kind == Layer::Kind::Attention)
      return "it can take only static scales";
    const ir::Node& node = *layer.node;
    const auto is_float_matrix = [](const ir::Type& type) {
      return precision::is_float32(type) && type.rank() >= 2;
    };
    const ir::Values factors = part(node.operands, 0, 1 + count);
    if (factors.size() <= count || input_position(node, count) != static_cast<int64_t>(count) ||
        !std::ranges::all_of(function_.types_of(factors), is_float_matrix)) {
      return "its operands are no matrices of float32";
    }
    layer.keys_and_values = part(factors, 1);
    if (node.results.size() > 1 || is_cache(use_def_, factors[1])) {
      return "it reads a cache, which every step would have to round again";
    }
    return layer;
  }

  /// Both sets of weights are [directions, gates * width, inputs].
  Finding recurrent(Layer layer) const {
    layer.output_axis = 1;
    layer.input_axis = 2;
    Layer state = layer;
    const ir::Node& node = *layer.node;
    if (node.operands.size() < 3 || input_position(node, 2) != 2 ||
        !find_weights(node.operands[2], state) || state.weights.size() == 0 ||
        holds_mask(state.weights) || layer.order != Ints{0, 1, 2} || state.order != layer.order) {
      return "its recurrent weights are no finite float32 constant";
    }
    layer.recurrence = {state};
    return layer;
  }

  /// Looks through transposes for stored float32 weights, and says whether it found them.
  bool find_weights(ir::Value value, Layer& layer) const {
    layer.weight = use_def_.origin(value);
    const ir::Node* producer = use_def_.producer(layer.weight);
    if (const ir::Transpose* transpose = transpose_of(producer)) {
      if (!find_weights(producer->operands[0], layer)) return false;
      layer.order = pick(layer.order, transpose->order);
      return true;
    }
    const Tensor* weights = floats_of(use_def_, layer.weight);
    if (weights == nullptr) return false;
    const ir::Input* input = use_def_.input(layer.weight);
    layer.weights = *weights;
    layer.weight_name = input != nullptr ? input->name : "weight";
    layer.order = sequence(0, weights->shape().size());
    return true;
  }

  const ir::Function& function_;
  const optimize::UseDef& use_def_;
  precision::QuantizationMode mode_;
};

/// Whether a node has the name, or comes from a function that a node of that name calls.
bool goes_by(const ir::Node& node, const std::string& name) {
  return node.source == name || node.source.starts_with(name + "/");
}

std::shared_ptr<OnnxSource> copy_of_source(const Graph& graph) {
  return onnx_source_of(graph) ? std::make_shared<OnnxSource>(*onnx_source_of(graph)) : nullptr;
}

ir::Module prepared_module(const Graph& graph, OnnxSource* source) {
  expect_not_open(graph);
  std::map<std::string, int64_t> unsaved;
  return prepared(module_of(graph), source != nullptr ? source->folded : unsaved);
}

}  // namespace

Network::Network(const Graph& graph, const precision::QuantizationConfig& config)
    : source_(copy_of_source(graph)),
      module(prepared_module(graph, source_.get())),
      use_def(module, module.entry()),
      decoder(state::DecoderInputs::of(module)) {
  for (const std::string& name : config.keep_float) {
    bool is_found = false;
    for_each_node(module.entry().body,
                  [&](const ir::Node& node) { is_found |= goes_by(node, name); });
    if (!is_found) precision::expect_node(module_of(graph), name);
  }
  const LayerFinder finder(module.entry(), use_def, config.mode);
  precision::Plan others;
  // All that multiplies in a region stays float if there is a `refusal`.
  using Search = std::function<void(const ir::Function&, const ir::Region&, const char* refusal)>;
  const Search search = [&](const auto& function, const auto& region, const char* refusal) {
    for (const ir::Node& node : region.nodes) {
      const auto names_it = [&](const std::string& name) { return goes_by(node, name); };
      const char* reason = std::ranges::any_of(config.keep_float, names_it) ? "asked for" : refusal;
      if (refusal == nullptr) nodes.push_back(&node);
      for (size_t i = 0; optimize::is_container(node) && i < node.regions.size(); ++i) {
        const bool is_test = node.is<ir::While>() && i == 0;
        search(function, node.regions[i], is_test ? "it is in the test of a loop" : reason);
      }
      const bool is_entry = &function == &module.entry();
      std::optional<Finding> found = is_entry ? finder.find(node) : std::nullopt;
      if (reason != nullptr && (found || multiplies(node))) found = reason;
      if (!found) continue;
      precision::Choice choice{{node.source, precision::operation_of(node)}, &function, &node};
      if (const auto* layer = std::get_if<Layer>(&*found)) {
        layers.emplace_back(*layer).region = &region;
        float_plan.push_back(choice);
      } else {
        choice.reason = std::get<std::string>(*found);
        others.push_back(choice);
      }
    }
  };
  for (const ir::Function& function : module.functions) {
    search(function, function.body,
           &function == &module.entry() ? nullptr : "it is in a function that is not inlined");
  }
  append(float_plan, others);
}

Chosen Network::all_layers() const {
  const Ints all = sequence(0, layers.size());
  return {all.begin(), all.end()};
}

Chosen Network::chosen_by(const precision::Plan& plan) const {
  Chosen chosen;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (is_integer(plan.at(i).weights)) chosen.insert(i);
  }
  return chosen;
}

Graph Network::graph_of(ir::Module rewritten) const {
  if (!source_) return minitvm::graph_of(std::move(rewritten));
  std::set<std::string_view> names;
  for (const ir::Input& input : rewritten.inputs) {
    if (input.overridable) names.insert(input.name);
  }
  const auto source = std::make_shared<OnnxSource>(*source_);
  std::erase_if(source->inputs, [&](const OnnxSource::Port& port) {
    return port.has_default && !names.contains(port.name);
  });
  return minitvm::graph_of(std::move(rewritten), source);
}

bool is_one_of(const ir::Node& node, std::initializer_list<std::string_view> operations) {
  const std::string own = precision::canonical(precision::operation_of(node));
  return std::ranges::any_of(
      operations, [&](std::string_view name) { return precision::canonical(name) == own; });
}

const Tensor* floats_of(const optimize::UseDef& use_def, ir::Value value) {
  const Tensor* tensor = use_def.tensor(value);
  return tensor != nullptr && tensor->dtype() == DataType::Float32 ? tensor : nullptr;
}

}  // namespace minitvm::quantize
