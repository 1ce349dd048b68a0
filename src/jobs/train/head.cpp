#include "jobs/train/head.h"

#include <cmath>

#include "jobs/train/random.h"
#include "onnx/edit.h"
#include "support/base/error.h"

namespace minitvm::training {
namespace {

namespace edit = onnx::edit;

bool is_one_of(const edit::Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && contains(ops, node.op_type);
}

[[noreturn]] void cannot_replace(const edit::Node& node) {
  fail(
      "cannot replace the last layer: node '{}' ({}) is no product or convolution by a float32 "
      "weight, nor anything that may follow one",
      node.name, node.op_type);
}

/// The nodes from the first output back to the last layer.
std::vector<edit::Node*> tail_of(edit::Model& model) {
  std::vector<edit::Node*> tail;
  for (std::string value = model.outputs.at(0).name;;) {
    const auto node = std::ranges::find_if(
        model.nodes, [&](const edit::Node& each) { return contains(each.outputs, value); });
    if (node == model.nodes.end()) fail("cannot replace the last layer: the model has none");
    tail.push_back(&*node);
    if (is_one_of(*node, {"Gemm", "MatMul", "Conv"})) return tail;
    if (node->is("Add") && model.floats(node->inputs.at(0)) != nullptr) {
      std::swap(node->inputs[0], node->inputs.at(1));
    }
    const bool is_bias = node->is("Add") && model.floats(node->inputs.at(1)) != nullptr;
    if (!is_bias && !is_one_of(*node, {"Softmax", "LogSoftmax", "Sigmoid", "Relu", "Identity",
                                       "Dropout", "Flatten", "Squeeze", "Reshape",
                                       "GlobalAveragePool", "AveragePool", "ReduceMean"})) {
      cannot_replace(*node);
    }
    value = node->inputs.at(0);
  }
}

Tensor uniform_weights(const Shape& shape, int64_t classes, uint64_t seed) {
  Tensor weights(DataType::Float32, shape);
  const double bound = std::sqrt(double(classes) / double(weights.size()));
  const uint64_t key = derived_key(seed, 1);
  for (uint64_t i = 0; float& weight : weights.values<float>()) {
    weight = static_cast<float>(bound * (std::ldexp(double(derived_key(key, i++)), -63) - 1));
  }
  return weights;
}

}  // namespace

Graph with_new_head(const Graph& graph, int64_t classes, uint64_t seed) {
  edit::Model model(graph);
  const std::vector<edit::Node*> tail = tail_of(model);
  edit::Node& layer = *tail.back();
  const Tensor* old_weights = model.floats(layer.inputs.at(1));
  if (old_weights == nullptr || old_weights->shape().size() < 2 || layer.integer("group", 1) != 1) {
    cannot_replace(layer);
  }
  Shape shape = old_weights->shape();
  const bool is_by_output = layer.is("Conv") || layer.integer("transB", 0) != 0;
  const int64_t old_classes = std::exchange(is_by_output ? shape.front() : shape.back(), classes);
  const auto resized = [&](Ints extents) {
    // The search is from the last axis, since the batch comes first and may have the same extent.
    const auto axis = std::find(extents.rbegin(), extents.rend(), old_classes);
    if (axis != extents.rend()) *axis = classes;
    return extents;
  };
  const auto new_bias = [&](const Shape& its_shape) {
    return model.add_weight("new_head.bias", {Tensor(DataType::Float32, its_shape)});
  };

  layer.inputs = {layer.inputs[0],
                  model.add_weight("new_head.weight", {uniform_weights(shape, classes, seed)})};
  if (!layer.is("MatMul")) layer.inputs.push_back(new_bias({classes}));
  for (edit::Node* node : tail) {
    if (node->is("Add"))
      node->inputs[1] = new_bias(resized(model.floats(node->inputs[1])->shape()));
    if (!node->is("Reshape") || !node->has_input(1) || !model.weights.contains(node->inputs[1]))
      continue;
    const Tensor& target = model.weights.at(node->inputs[1]).value;
    const auto extents = target.values<int64_t>();
    const Tensor new_target = Tensor::of(target.shape(), resized({extents.begin(), extents.end()}));
    node->inputs[1] = model.add_weight("new_head.shape", {.value = new_target, .is_node = true});
  }
  model.declare_output(0, model.graph().outputs()[0]);
  return model.graph();
}

}  // namespace minitvm::training
