#include "onnx/integer_operators.h"

#include <algorithm>
#include <cmath>

#include "support/base/conversion.h"
#include "support/base/scalar.h"
#include "transform/optimize/integer_products.h"
#include "transform/quantize/masks.h"
#include "transform/quantize/ranges.h"

namespace minitvm::onnx {
namespace {

class IntegerOperators {
 public:
  IntegerOperators(edit::Model& model, const std::map<std::string, int>& uses,
                   std::vector<edit::Node> nodes)
      : model_(model), uses_(uses), nodes_(std::move(nodes)) {
    for (const edit::Node& node : nodes_) {
      for (const std::string& output : node.outputs) producers_[output] = &node;
      for (const std::string& input : node.inputs) readers_[input] = &node;
    }
  }

  /// Rewrites the nodes of one graph. For a subgraph, `outer` collects the nodes that must go at
  /// the start of the main graph.
  std::vector<edit::Node> run(std::vector<edit::Node>* outer) && {
    for (const edit::Node& node : nodes_) {
      const std::optional<Operands> found = operands_of(node);
      if (found && !is_matched(node, *found)) {
        write(node, *found);
      } else {
        written_.push_back(outer != nullptr ? with_outer_weights(node, *outer) : node);
      }
    }
    return std::move(written_);
  }

 private:
  struct Operands {
    /// The DequantizeLinear nodes that give the input and the weights.
    const edit::Node* input;
    const edit::Node* weights;
    /// The Transpose of the dequantized weights, if there is one.
    const edit::Node* transpose;
    /// The order of the stored weights' axes that the integer operator takes.
    Ints order;
  };

  const edit::Node* producer(const std::string& name, std::string_view op) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && found->second->is(op) ? found->second : nullptr;
  }

  const edit::Node* only_reader(const edit::Node& node) const {
    const std::string& output = node.outputs.at(0);
    return readers_.contains(output) && uses_.at(output) == 1 ? readers_.at(output) : nullptr;
  }

  const Tensor& constant(const edit::Node& node, size_t input) const {
    return model_.weights.at(node.inputs[input]).value;
  }

  /// Whether a QuantizeLinear or DequantizeLinear has 8-bit integers, and a constant scale and zero
  /// point.
  bool is_of_bytes(const edit::Node* node) const {
    if (node == nullptr || !node->has_input(2) || model_.floats(node->inputs[1]) == nullptr ||
        !model_.weights.contains(node->inputs[2]) || node->integer("block_size", 0) != 0)
      return false;
    const int64_t type = model_.weights.at(node->inputs[2]).type;
    return type == static_cast<int64_t>(DataType::Int8) ||
           type == static_cast<int64_t>(DataType::UInt8);
  }

  bool is_integer_bias(const std::string& name) const {
    const edit::Node* node = producer(name, "DequantizeLinear");
    return node != nullptr && model_.weights.contains(node->inputs.at(0)) &&
           constant(*node, 0).dtype() == DataType::Int32 &&
           model_.floats(node->inputs.at(1)) != nullptr;
  }

  /// ONNX Runtime refuses a model in which a subgraph dequantizes weights of the main graph and
  /// multiplies floats by them. This moves that DequantizeLinear to the main graph.
  edit::Node with_outer_weights(edit::Node node, std::vector<edit::Node>& outer) {
    if (!(node.is("MatMul") || node.is("Gemm")) ||
        producer(node.inputs.at(0), "DequantizeLinear")) {
      return node;
    }
    const edit::Node* weights = producer(node.inputs.at(1), "DequantizeLinear");
    const auto is_weight = [&](const std::string& name) { return model_.weights.contains(name); };
    if (weights == nullptr || !std::ranges::all_of(weights->inputs, is_weight)) return node;
    edit::Node& moved = outer.emplace_back(*weights);
    node.inputs[1] = moved.outputs[0] = moved.name = model_.fresh_name(weights->name);
    return node;
  }

  /// Finds a layer's quantized operands, if an integer operator can do its work.
  std::optional<Operands> operands_of(const edit::Node& node) const {
    if (!(node.is("Conv") || node.is("Gemm") || node.is("MatMul")) ||
        node.integer("transA", 0) != 0 || node.number("alpha", 1) != 1 ||
        node.number("beta", 1) != 1)
      return std::nullopt;
    const edit::Node* transpose = producer(node.inputs.at(1), "Transpose");
    const edit::Node* input = producer(node.inputs[0], "DequantizeLinear");
    const edit::Node* weights = producer(
        transpose != nullptr ? transpose->inputs.at(0) : node.inputs[1], "DequantizeLinear");
    if (!is_of_bytes(input) || !is_of_bytes(weights) || constant(*input, 1).size() != 1 ||
        !model_.weights.contains(weights->inputs[0]))
      return std::nullopt;

    if (node.has_input(2) && model_.floats(node.inputs[2]) == nullptr &&
        !is_integer_bias(node.inputs[2]))
      return std::nullopt;

    const Tensor& integers = constant(*weights, 0);
    Ints order = sequence(0, integers.shape().size());
    if (transpose != nullptr) order = transpose->integers("perm");
    if (order.size() < 2 || integers.size() == 0 || (!node.is("Conv") && order.size() > 2))
      return std::nullopt;
    if (node.integer("transB", 0) != 0) std::ranges::reverse(order);
    const int64_t output_axis = order[node.is("Conv") ? 0 : 1];
    const bool is_scaled_by_output =
        constant(*weights, 1).size() == 1 || weights->integer("axis", 1) == output_axis;
    // ONNX Runtime's ConvInteger takes one zero point for all channels.
    const std::optional<int64_t> zero = common_zero_point(*weights);
    const int64_t middle = integers.dtype() == DataType::Int8 ? 0 : 128;
    if (!is_scaled_by_output || (node.is("Conv") && !zero) ||
        integers.size() / integers.shape()[output_axis] >
            optimize::longest_integer_sum(zero != middle))
      return std::nullopt;
    return Operands{input, weights, transpose, order};
  }

  std::optional<int64_t> common_zero_point(const edit::Node& dequantize) const {
    const Tensor& zeros = constant(dequantize, 2);
    for (int64_t i = 1; i < zeros.size(); ++i) {
      if (element(zeros, i) != element(zeros, 0)) return std::nullopt;
    }
    return element(zeros, 0).to_int();
  }

  /// Whether one of ONNX Runtime's own patterns matches the layer, so that it can stay as it is.
  bool is_matched(const edit::Node& node, const Operands& operands) const {
    if (operands.transpose != nullptr) return false;
    // QLinearConv needs a quantized result. ONNX Runtime also rounds a float bias to int32 for it,
    // and a bias that holds a huge mask value would not fit.
    if (node.is("Conv")) return gives_bytes(node) && !has_mask(node);
    if (node.is("Gemm") && node.has_input(2) && !is_integer_bias(node.inputs[2])) return false;
    // ONNX Runtime first fuses a MatMul and an Add into a Gemm.
    const edit::Node* last = &node;
    if (const edit::Node* next = only_reader(node);
        node.is("MatMul") && next != nullptr && next->is("Add")) {
      if (!is_integer_bias(next->inputs.at(1))) return false;
      last = next;
    }
    // A product may give floats, but a Relu or Clip after it is taken for a part of the pattern.
    return !is_clip(only_reader(*last)) || gives_bytes(*last);
  }

  static bool is_clip(const edit::Node* node) {
    return node != nullptr && (node->is("Relu") || node->is("Clip"));
  }

  bool has_mask(const edit::Node& node) const {
    const Tensor* bias = node.has_input(2) ? model_.floats(node.inputs[2]) : nullptr;
    return bias != nullptr && quantize::holds_mask(*bias);
  }

  /// Whether the result's only use is to be quantized. A Relu or Clip may come between, if the
  /// quantization's own saturation makes it redundant.
  bool gives_bytes(const edit::Node& node) const {
    const edit::Node* next = only_reader(node);
    float low = -INFINITY;
    float high = INFINITY;
    if (is_clip(next)) {
      const auto bound = [&](size_t input, float otherwise) {
        if (!next->has_input(input)) return otherwise;
        const Tensor* given = model_.floats(next->inputs[input]);
        return given != nullptr ? given->values<float>()[0] : NAN;
      };
      low = bound(1, next->is("Relu") ? 0 : low);
      high = bound(2, high);
      next = only_reader(*next);
    }
    if (next == nullptr || !next->is("QuantizeLinear") || !is_of_bytes(next)) return false;
    const quantize::Grid grid{constant(*next, 2).dtype()};
    const auto real = [&](int64_t integer) {
      return static_cast<float>(integer - element(constant(*next, 2), 0).to_int()) *
             constant(*next, 1).values<float>()[0];
    };
    return real(grid.least()) >= low && real(grid.most()) <= high;
  }

  /// Appends a node with one output. Both get the same fresh name.
  edit::Node& append_node(const std::string& op, const edit::Names& inputs,
                          const std::string& wish) {
    const std::string name = model_.fresh_name(wish);
    return written_.emplace_back(edit::Node{op, inputs, {name}, name});
  }

  /// The names of the weights and their zero point, as the integer operator takes them. ONNX
  /// Runtime's ConvInteger is fast and exact when they have the input's type, so they are converted
  /// to it.
  edit::Names integer_weights(const edit::Node& node, const Operands& operands) {
    edit::Names names{operands.weights->inputs[0], operands.weights->inputs[2]};
    if (node.is("Conv")) {
      const DataType dtype = constant(*operands.input, 2).dtype();
      const Tensor& old = constant(*operands.weights, 0);
      const int64_t shift = quantize::Grid{dtype}.least() - quantize::Grid{old.dtype()}.least();
      const int64_t zero = common_zero_point(*operands.weights).value() + shift;
      names[1] = model_.add_weight(names[1], {filled({}, Scalar::from_int(dtype, zero))});
      if (shift != 0 && !shifted_.contains(names[0])) {
        Tensor integers(dtype, old.shape());
        std::ranges::transform(std::span(static_cast<const uint8_t*>(old.data()), old.size()),
                               static_cast<uint8_t*>(integers.data()),
                               [&](uint8_t byte) { return static_cast<uint8_t>(byte + shift); });
        shifted_[names[0]] = model_.add_weight(names[0], {integers});
      }
      if (shift != 0) names[0] = shifted_.at(names[0]);
    }
    if (!std::ranges::is_sorted(operands.order)) {
      names[0] = append_node("Transpose", {names[0]}, names[0] + "_transposed")
                     .set("perm", operands.order)
                     .name;
    }
    return names;
  }

  void write(const edit::Node& node, const Operands& operands) {
    const edit::Names weights = integer_weights(node, operands);
    edit::Node product = node;
    product.op_type = node.is("Conv") ? "ConvInteger" : "MatMulInteger";
    if (node.is("Gemm")) product.attributes.clear();
    product.inputs = {operands.input->inputs[0], weights[0], operands.input->inputs[2], weights[1]};
    product.outputs = {model_.fresh_name(node.name + "_sums")};
    written_.push_back(product);
    append_node("Cast", product.outputs, node.name + "_reals")
        .set("to", static_cast<int64_t>(DataType::Float32));

    // The scale and the bias have an element for each output channel, or one for all.
    const auto apply = [&](const std::string& op, const Tensor& values, const std::string& wish) {
      const Shape shape = joined({values.size()}, Shape(operands.order.size() - 2, 1));
      append_node(op, {written_.back().name, model_.add_weight(wish, {values.reshaped(shape)})},
                  wish + "_applied");
    };
    apply("Mul", times(constant(*operands.weights, 1), constant(*operands.input, 1)),
          node.name + "_scale");
    if (node.has_input(2)) {
      const edit::Node* rounded = producer(node.inputs[2], "DequantizeLinear");
      apply("Add",
            rounded != nullptr ? times(constant(*rounded, 0), constant(*rounded, 1))
                               : constant(node, 2),
            node.name + "_bias");
    }
    written_.back().outputs = node.outputs;
  }

  /// Multiplies values by `scales`, which has one element or as many as `values`.
  static Tensor times(const Tensor& values, const Tensor& scales) {
    Tensor products = converted(values, DataType::Float32);
    for (int64_t i = 0; float& x : products.values<float>())
      x *= scales.values<float>()[i++ % scales.size()];
    return products;
  }

  edit::Model& model_;
  const std::map<std::string, int>& uses_;
  std::vector<edit::Node> written_;
  std::vector<edit::Node> nodes_;
  std::map<std::string, const edit::Node*> producers_;
  /// The last node that reads each tensor.
  std::map<std::string, const edit::Node*> readers_;
  /// For weights that were converted between int8 and uint8, the name of the converted copy.
  std::map<std::string, std::string> shifted_;
};

}  // namespace

edit::Model with_integer_operators(edit::Model model) {
  const std::map<std::string, int> uses = model.uses();
  std::vector<edit::Node> outer;
  model.edit_graphs([&](std::vector<edit::Node>& nodes) {
    const bool is_inner = &nodes != &model.nodes;
    nodes = IntegerOperators(model, uses, std::move(nodes)).run(is_inner ? &outer : nullptr);
  });
  model.nodes = joined(outer, model.nodes);
  model.remove_unread();
  return model;
}

}  // namespace minitvm::onnx
