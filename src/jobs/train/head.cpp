#include "jobs/train/head.h"

#include <regex>

#include "jobs/train/random.h"
#include "jobs/train/sequences.h"
#include "onnx/edit.h"
#include "support/base/error.h"
#include "support/base/tensor.h"

namespace minitvm::training {
namespace {

namespace edit = onnx::edit;

bool is_one_of(const edit::Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && contains(ops, node.op_type);
}

edit::Node* producer_of(edit::Model& model, const std::string& value) {
  const auto node = std::ranges::find_if(
      model.nodes, [&](const edit::Node& each) { return contains(each.outputs, value); });
  return node == model.nodes.end() ? nullptr : &*node;
}

/// The nodes from the first output back to the last layer, or to one that cannot follow a layer.
std::vector<edit::Node*> tail_of(edit::Model& model) {
  std::vector<edit::Node*> tail;
  for (std::string value = model.outputs.at(0).name;;) {
    edit::Node* node = producer_of(model, value);
    if (node == nullptr) return tail;
    tail.push_back(node);
    if (is_one_of(*node, {"Gemm", "MatMul", "Conv"})) return tail;
    if (node->is("Add") && model.floats(node->inputs.at(0)) != nullptr) {
      std::swap(node->inputs[0], node->inputs.at(1));
    }
    const bool is_bias = node->is("Add") && model.floats(node->inputs.at(1)) != nullptr;
    if (!is_bias && !is_one_of(*node, {"Softmax", "LogSoftmax", "Sigmoid", "Relu", "Identity",
                                       "Dropout", "Flatten", "Squeeze", "Reshape",
                                       "GlobalAveragePool", "AveragePool", "ReduceMean"})) {
      return tail;
    }
    value = node->inputs.at(0);
  }
}

/// Whether the model ends as a classifier does, even if its last layer is quantized or has another
/// type. Its answers are no features for a new layer to learn from.
bool gives_scores(edit::Model& model, const std::vector<edit::Node*>& tail) {
  static const std::regex kScores(".*(MatMul|Gemm|Conv|Softmax|Sigmoid).*");
  const auto scores = [](const edit::Node* node) {
    return std::regex_match(node->op_type, kScores);
  };
  if (std::ranges::any_of(tail, scores)) return true;
  const edit::Node* node = tail.empty() ? nullptr : tail.back();
  while (node != nullptr &&
         is_one_of(*node, {"Cast", "Add", "Mul", "QuantizeLinear", "DequantizeLinear"})) {
    const bool is_second = node->has_input(1) && model.weights.contains(node->inputs[0]);
    node = producer_of(model, node->inputs.at(is_second ? 1 : 0));
  }
  return node != nullptr && scores(node);
}

bool is_replaceable(const edit::Model& model, const edit::Node& node) {
  if (!is_one_of(node, {"Gemm", "MatMul", "Conv"})) return false;
  const Tensor* weights = model.floats(node.inputs.at(1));
  return weights != nullptr && weights->shape().size() >= 2 && node.integer("group", 1) == 1;
}

std::string add_matrix(edit::Model& model, const Shape& shape, int64_t classes, uint64_t seed) {
  const int64_t inputs = Tensor(DataType::Float32, shape).size() / classes;
  return model.add_weight("new_head.weight",
                          {initial_weights(shape, inputs, derived_key(seed, 1))});
}

void replace_layer(edit::Model& model, const std::vector<edit::Node*>& tail, int64_t classes,
                   uint64_t seed) {
  edit::Node& layer = *tail.back();
  const Tensor* old_weights = model.floats(layer.inputs.at(1));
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

  layer.inputs = {layer.inputs[0], add_matrix(model, shape, classes, seed)};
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
}

/// Adds the nodes of a head, after the model's own.
class HeadWriter {
 public:
  explicit HeadWriter(edit::Model& model) : model_(model) {}

  edit::Node& add(const std::string& op, const edit::Names& inputs) {
    return model_.add_node(op, inputs, "/new_head/" + op);
  }

  std::string as_float(const std::string& x, DataType dtype) {
    if (dtype == DataType::Float32) return x;
    return add("Cast", {x}).set("to", static_cast<int64_t>(DataType::Float32)).name;
  }

  std::string first_token(const std::string& tokens) {
    return add("Gather", {tokens, constant(Tensor(DataType::Int64, {}))}).set("axis", 1).name;
  }

  std::string mean(const std::string& tokens) { return over_tokens("ReduceMean", tokens); }

  std::string masked_mean(const std::string& tokens, const TensorInfo& mask) {
    const std::string flags = along("Unsqueeze", as_float(mask.name, mask.dtype), 2).name;
    const std::string sum = over_tokens("ReduceSum", add("Mul", {tokens, flags}).name);
    const std::string count = over_tokens("ReduceSum", flags);
    return add("Div", {sum, add("Max", {count, constant(Tensor::of<float>({}, {1}))}).name}).name;
  }

 private:
  std::string constant(const Tensor& value) {
    return model_.add_weight("/new_head/Constant", {.value = value, .is_node = true});
  }

  edit::Node& along(const std::string& op, const std::string& x, int64_t axis) {
    const int64_t opset_with_input = op == "ReduceMean" ? 18 : 13;
    if (model_.opset() < opset_with_input) return add(op, {x}).set("axes", Ints{axis});
    return add(op, {x, constant(Tensor::of<int64_t>({1}, {axis}))});
  }

  std::string over_tokens(const std::string& op, const std::string& x) {
    return along(op, x, 1).set("keepdims", 0).name;
  }

  edit::Model& model_;
};

/// Gives the name of the pooled features, and words for them.
std::pair<std::string, std::string> pool(HeadWriter& head, const std::string& tokens,
                                         HeadPooling pooling,
                                         const std::vector<TensorInfo>& inputs) {
  if (pooling == HeadPooling::None) return {tokens, "each token"};
  if (pooling == HeadPooling::First) return {head.first_token(tokens), "the first token"};
  const std::string mask = attention_mask_of(inputs);
  for (const TensorInfo& input : inputs) {
    if (input.name == mask)
      return {head.masked_mean(tokens, input), "the mean of the tokens that '" + mask + "' shows"};
    if (mask.empty() && input.name.find("mask") != std::string::npos) {
      fail(
          "it is unclear which tokens '{}' hides from a new head's mean. If it is 1 at a token and "
          "0 at padding, name it 'attention_mask'; or let pooling be 'first'",
          input.name);
    }
  }
  return {head.mean(tokens), "the mean of the tokens"};
}

bool gives_features(const TensorInfo& output) {
  return is_float(output.dtype) && (output.shape.size() == 2 || output.shape.size() == 3) &&
         std::holds_alternative<int64_t>(output.shape.back()) && output.shape.back() != Extent(0);
}

/// Returns the note on the new layer.
std::string append_layer(edit::Model& model, const Graph& graph, const TrainOptions& options) {
  const TensorInfo output = graph.outputs()[0];
  const int64_t classes = options.classes.value();
  HeadWriter head(model);
  std::string features = head.as_float(model.outputs[0].name, output.dtype);
  std::string words = "the features";
  if (output.shape.size() == 3)
    std::tie(features, words) = pool(head, features, options.pooling, graph.inputs());
  const Shape shape{std::get<int64_t>(output.shape.back()), classes};
  const std::string sums =
      head.add("MatMul", {features, add_matrix(model, shape, classes, options.seed)}).name;
  const std::string bias =
      model.add_weight("new_head.bias", {Tensor(DataType::Float32, {classes})});
  const std::string logits = model.fresh_name("logits");
  head.add("Add", {sums, bias}).outputs = {logits};
  model.outputs[0] = edit::untyped_port(logits);
  return fmt::format("the new output '{}' reads {} in '{}'", logits, words, output.name);
}

}  // namespace

NewHead with_new_head(const Graph& graph, const TrainOptions& options) {
  if (graph.outputs().empty()) fail("the model has no output");
  edit::Model model(graph);
  const std::map<std::string, edit::Weight> old_weights = model.weights;
  const TensorInfo output = graph.outputs()[0];
  const bool is_auto = options.pooling == HeadPooling::Auto;
  if (!is_auto && (!gives_features(output) || output.shape.size() != 3))
    fail("pooling needs an output of the shape [batch, tokens, features], not {}",
         type_text(output));
  const std::vector<edit::Node*> tail = tail_of(model);
  std::string note;
  if (is_auto && !tail.empty() && is_replaceable(model, *tail.back())) {
    replace_layer(model, tail, options.classes.value(), options.seed);
  } else if (!is_auto || (gives_features(output) && !gives_scores(model, tail))) {
    note = append_layer(model, graph, options);
  } else if (tail.empty()) {
    fail("cannot replace the last layer: the model has none");
  } else {
    fail(
        "cannot replace the last layer: node '{}' ({}) is no product or convolution by a float32 "
        "weight, nor anything that may follow one",
        tail.back()->name, tail.back()->op_type);
  }
  model.declare_output(0, model.graph().outputs()[0]);
  std::vector<std::string> added;
  for (const auto& [name, weight] : model.weights) {
    if (!weight.is_node && !old_weights.contains(name)) added.push_back(name);
  }
  return {model.graph(), added, note};
}

}  // namespace minitvm::training
