#include "jobs/train/unrounding.h"

#include <regex>

#include "support/base/error.h"
#include "support/base/scalar.h"

namespace minitvm::training {
namespace {

namespace edit = onnx::edit;

class Unrounder {
 public:
  explicit Unrounder(edit::Model& model) : model_(model), nodes_(std::exchange(model.nodes, {})) {
    for (const edit::Node& node : nodes_) {
      for (const std::string& output : node.outputs) producers_[output] = &node;
    }
  }

  std::map<std::string, std::string> run() && {
    for (const edit::Node& node : nodes_) {
      if (!replace_dequantize(node) && !replace_integer_product(node)) model_.nodes.push_back(node);
    }
    model_.remove_unread();
    return std::move(inputs_);
  }

 private:
  const edit::Node* producer(const std::string& name, std::string_view op) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && found->second->is(op) ? found->second : nullptr;
  }

  /// The node that makes these integers from an activation with one scale, if there is one.
  const edit::Node* quantizer_of(const std::string& integers) const {
    if (const edit::Node* node = producer(integers, "DynamicQuantizeLinear")) return node;
    const edit::Node* node = producer(integers, "QuantizeLinear");
    if (node == nullptr || model_.weights.contains(node->inputs.at(0))) return nullptr;
    const Tensor* scale = model_.floats(node->inputs.at(1));
    if (scale == nullptr || scale->size() != 1) return nullptr;
    if (!node->has_input(2)) return node->attributes.contains("output_dtype") ? nullptr : node;
    const auto zero = model_.weights.find(node->inputs[2]);
    const bool is_plain = zero != model_.weights.end() &&
                          zero->second.type == static_cast<int64_t>(zero->second.value.dtype());
    return is_plain ? node : nullptr;
  }

  /// The clipping must stay, since a quantizer drops a Relu that it makes redundant.
  std::string clipped(const edit::Node& quantizer) {
    if (!quantizer.is("QuantizeLinear")) return quantizer.inputs[0];
    const Scalar zero = quantizer.has_input(2)
                            ? element(model_.weights.at(quantizer.inputs[2]).value, 0)
                            : Scalar::from_int(DataType::UInt8, 0);
    const float scale = model_.floats(quantizer.inputs[1])->values<float>()[0];
    const auto bound = [&](const char* op, const std::string& x, Scalar limit) {
      const Tensor real = Tensor::of<float>({}, {float(limit.to_int() - zero.to_int()) * scale});
      const std::string name = model_.add_weight(quantizer.name, {.value = real, .is_node = true});
      return model_.add_node(op, {x, name}, quantizer.name).name;
    };
    return bound("Min", bound("Max", quantizer.inputs[0], Scalar::lowest(zero.dtype())),
                 Scalar::highest(zero.dtype()));
  }

  bool replace_dequantize(const edit::Node& node) {
    const edit::Node* quantizer =
        node.is("DequantizeLinear") ? quantizer_of(node.inputs.at(0)) : nullptr;
    if (quantizer == nullptr) return false;
    model_.add_node("Identity", {clipped(*quantizer)}, node.name).outputs = node.outputs;
    return true;
  }

  /// Looks for Mul(Cast(MatMulInteger(integers, weights)), scale), where the scale is that of the
  /// integers times that of the weights.
  bool replace_integer_product(const edit::Node& node) {
    const edit::Node* cast = node.is("Mul") ? producer(node.inputs.at(0), "Cast") : nullptr;
    const edit::Node* product =
        cast != nullptr ? producer(cast->inputs.at(0), "MatMulInteger") : nullptr;
    const edit::Node* quantizer = product != nullptr ? quantizer_of(product->inputs[0]) : nullptr;
    if (quantizer == nullptr) return false;
    const auto add = [&](const char* op, const edit::Names& operands) -> edit::Node& {
      return model_.add_node(op, operands, product->name);
    };
    std::string scale;
    if (quantizer->is("QuantizeLinear")) {
      if (model_.floats(node.inputs[1]) == nullptr) return false;
      scale = add("Div", {node.inputs[1], quantizer->inputs[1]}).name;
    } else {
      const edit::Node* both = producer(node.inputs[1], "Mul");
      const size_t own = both != nullptr ? index_of(both->inputs, quantizer->outputs.at(1)) : 2;
      if (own > 1 || model_.floats(both->inputs[1 - own]) == nullptr) return false;
      scale = both->inputs[1 - own];
    }
    const auto real = [&](const std::string& integers) {
      return add("Cast", {integers}).set("to", static_cast<int64_t>(DataType::Float32)).name;
    };
    std::string matrix = real(product->inputs.at(1));
    if (product->has_input(3)) matrix = add("Sub", {matrix, real(product->inputs[3])}).name;
    matrix = add("Mul", {matrix, scale}).name;
    add("MatMul", {clipped(*quantizer), matrix}).outputs = node.outputs;
    inputs_[node.outputs.at(0)] = quantizer->inputs[0];
    return true;
  }

  edit::Model& model_;
  std::vector<edit::Node> nodes_;
  std::map<std::string, const edit::Node*> producers_;
  std::map<std::string, std::string> inputs_;
};

}  // namespace

std::map<std::string, std::string> unround_activations(edit::Model& model) {
  return Unrounder(model).run();
}

void expect_no_rounding_after(const edit::Model& model, std::set<std::string> tensors) {
  static const std::regex kRounds("QuantizeLinear|DynamicQuantize.*|Q[A-Z].*");
  const auto is_reached = [&](const std::string& name) { return tensors.contains(name); };
  for (const edit::Node& node : model.nodes) {
    if (node.is("Shape") || std::ranges::none_of(node.inputs, is_reached)) continue;
    if (std::regex_match(node.op_type, kRounds)) {
      fail(
          "no gradient passes through the integers of node '{}' ({}); train the float model, or "
          "freeze the layers before that node",
          node.name, node.op_type);
    }
    tensors.insert(node.outputs.begin(), node.outputs.end());
    tensors.erase("");
  }
}

}  // namespace minitvm::training
