#include "jobs/quantize/integer_operators.h"

#include <algorithm>
#include <cmath>

#include "jobs/quantize/ranges.h"
#include "jobs/train/constants.h"
#include "support/base/conversion.h"
#include "support/base/scalar.h"
#include "transform/optimize/integer_products.h"

namespace minitvm::quantize {
namespace {

using edit::Node;

class IntegerOperators {
 public:
  explicit IntegerOperators(edit::Model model)
      : model_(std::move(model)), uses_(model_.uses()), nodes_(std::exchange(model_.nodes, {})) {
    for (const Node& node : nodes_) {
      for (const std::string& output : node.outputs) producers_[output] = &node;
      for (const std::string& input : node.inputs) readers_[input] = &node;
    }
  }

  edit::Model run() && {
    for (const Node& node : nodes_) {
      const std::optional<Operands> found = operands_of(node);
      if (found && !is_matched(node, *found)) {
        write(node, *found);
      } else {
        model_.nodes.push_back(node);
      }
    }
    model_.remove_unread({"DequantizeLinear", "Transpose"});
    return std::move(model_);
  }

 private:
  struct Operands {
    /// The DequantizeLinear nodes.
    const Node* input;
    const Node* weights;
    /// The Transpose after the second, if there is one.
    const Node* transpose;
    /// The order of the stored weights' axes that the integer operator takes.
    Ints order;
  };

  const Node* producer(const std::string& name, std::string_view op) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && found->second->is(op) ? found->second : nullptr;
  }

  const Node* only_reader(const Node& node) const {
    const std::string& output = node.outputs.at(0);
    return readers_.contains(output) && uses_.at(output) == 1 ? readers_.at(output) : nullptr;
  }

  const Tensor& constant(const Node& node, size_t input) const {
    return model_.weights.at(node.inputs[input]).value;
  }

  /// Whether a QuantizeLinear or DequantizeLinear is of bytes, by a constant scale and zero point.
  bool is_of_bytes(const Node* node) const {
    if (node == nullptr || !node->has_input(2) || model_.floats(node->inputs[1]) == nullptr ||
        !model_.weights.contains(node->inputs[2]) || node->integer("block_size", 0) != 0)
      return false;
    const int64_t type = model_.weights.at(node->inputs[2]).type;
    return type == static_cast<int64_t>(DataType::Int8) ||
           type == static_cast<int64_t>(DataType::UInt8);
  }

  bool is_integer_bias(const std::string& name) const {
    const Node* node = producer(name, "DequantizeLinear");
    return node != nullptr && model_.weights.contains(node->inputs.at(0)) &&
           constant(*node, 0).dtype() == DataType::Int32 &&
           model_.floats(node->inputs.at(1)) != nullptr;
  }

  /// Gives nothing unless an integer operator can do the node's work.
  std::optional<Operands> operands_of(const Node& node) const {
    if (!(node.is("Conv") || node.is("Gemm") || node.is("MatMul")) ||
        node.integer("transA", 0) != 0 || node.number("alpha", 1) != 1 ||
        node.number("beta", 1) != 1)
      return std::nullopt;
    const Node* transpose = producer(node.inputs.at(1), "Transpose");
    const Node* input = producer(node.inputs[0], "DequantizeLinear");
    const Node* weights = producer(transpose != nullptr ? transpose->inputs.at(0) : node.inputs[1],
                                   "DequantizeLinear");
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

  std::optional<int64_t> common_zero_point(const Node& dequantize) const {
    const Tensor& zeros = constant(dequantize, 2);
    for (int64_t i = 1; i < zeros.size(); ++i) {
      if (element(zeros, i) != element(zeros, 0)) return std::nullopt;
    }
    return element(zeros, 0).to_int();
  }

  bool is_matched(const Node& node, const Operands& operands) const {
    if (operands.transpose != nullptr) return false;
    // QLinearConv gives bytes. ONNX Runtime rounds a float bias for it, which a mask would not fit.
    if (node.is("Conv")) return gives_bytes(node) && !has_mask(node);
    if (node.is("Gemm") && node.has_input(2) && !is_integer_bias(node.inputs[2])) return false;
    // A MatMul and an Add are first made into a Gemm.
    const Node* last = &node;
    if (const Node* next = only_reader(node);
        node.is("MatMul") && next != nullptr && next->is("Add")) {
      if (!is_integer_bias(next->inputs.at(1))) return false;
      last = next;
    }
    // A product may give floats, but a Relu or Clip after it is taken for a part of the pattern.
    return !is_clip(only_reader(*last)) || gives_bytes(*last);
  }

  static bool is_clip(const Node* node) {
    return node != nullptr && (node->is("Relu") || node->is("Clip"));
  }

  bool has_mask(const Node& node) const {
    const Tensor* bias = node.has_input(2) ? model_.floats(node.inputs[2]) : nullptr;
    return bias != nullptr && training::holds_mask(*bias);
  }

  /// Whether the result is only quantized, perhaps after a Relu or Clip that saturating does too.
  bool gives_bytes(const Node& node) const {
    const Node* next = only_reader(node);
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
    const Grid grid{constant(*next, 2).dtype()};
    const auto real = [&](int64_t integer) {
      return static_cast<float>(integer - element(constant(*next, 2), 0).to_int()) *
             constant(*next, 1).values<float>()[0];
    };
    return real(grid.least()) >= low && real(grid.most()) <= high;
  }

  /// The node's output has its name.
  Node& append_node(const std::string& op, const edit::Names& inputs, const std::string& wish) {
    const std::string name = model_.fresh_name(wish);
    return model_.nodes.emplace_back(Node{op, inputs, {name}, name});
  }

  /// The weights and their zero point. ONNX Runtime's ConvInteger is fast and exact when they have
  /// the input's type.
  edit::Names integer_weights(const Node& node, const Operands& operands) {
    edit::Names names{operands.weights->inputs[0], operands.weights->inputs[2]};
    if (node.is("Conv")) {
      const DataType dtype = constant(*operands.input, 2).dtype();
      const Tensor& old = constant(*operands.weights, 0);
      const int64_t shift = Grid{dtype}.least() - Grid{old.dtype()}.least();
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

  void write(const Node& node, const Operands& operands) {
    const edit::Names weights = integer_weights(node, operands);
    Node product = node;
    product.op_type = node.is("Conv") ? "ConvInteger" : "MatMulInteger";
    if (node.is("Gemm")) product.attributes.clear();
    product.inputs = {operands.input->inputs[0], weights[0], operands.input->inputs[2], weights[1]};
    product.outputs = {model_.fresh_name(node.name + "_sums")};
    model_.nodes.push_back(product);
    append_node("Cast", product.outputs, node.name + "_reals")
        .set("to", static_cast<int64_t>(DataType::Float32));

    // Each of these has an element for each output channel, or one for all.
    const auto apply = [&](const std::string& op, const Tensor& values, const std::string& wish) {
      const Shape shape = joined({values.size()}, Shape(operands.order.size() - 2, 1));
      append_node(op, {model_.nodes.back().name, model_.add_weight(wish, {values.reshaped(shape)})},
                  wish + "_applied");
    };
    apply("Mul", times(constant(*operands.weights, 1), constant(*operands.input, 1)),
          node.name + "_scale");
    if (node.has_input(2)) {
      const Node* rounded = producer(node.inputs[2], "DequantizeLinear");
      apply("Add",
            rounded != nullptr ? times(constant(*rounded, 0), constant(*rounded, 1))
                               : constant(node, 2),
            node.name + "_bias");
    }
    model_.nodes.back().outputs = node.outputs;
  }

  /// `scales` has one element, or as many as `values`.
  static Tensor times(const Tensor& values, const Tensor& scales) {
    Tensor products = converted(values, DataType::Float32);
    for (int64_t i = 0; float& x : products.values<float>())
      x *= scales.values<float>()[i++ % scales.size()];
    return products;
  }

  edit::Model model_;
  std::map<std::string, int> uses_;
  std::vector<Node> nodes_;
  std::map<std::string, const Node*> producers_;
  /// The last node that reads each tensor.
  std::map<std::string, const Node*> readers_;
  /// The weights that have been stored in the other type of byte.
  std::map<std::string, std::string> shifted_;
};

}  // namespace

edit::Model with_integer_operators(edit::Model model) {
  return IntegerOperators(std::move(model)).run();
}

}  // namespace minitvm::quantize
