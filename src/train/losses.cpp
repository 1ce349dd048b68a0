#include "train/losses.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/graph.h"
#include "graph/markers.h"
#include "io/data_set.h"
#include "nn/activation.h"
#include "nn/loss.h"
#include "nn/movement.h"
#include "nn/reduction.h"
#include "symbolic/axes.h"

namespace minitvm::training {
namespace {

using nn::Array;

bool only_reshapes(const ir::Node& node) {
  if (!node.is<ir::Composite>()) return node.is<ir::Reshape, ir::Cast, ir::Require>();
  return node.operands.size() == 1 && std::ranges::all_of(node.regions[0].nodes, only_reshapes);
}

/// The node itself, or the one that an imported node consists of.
const ir::Node& unwrapped(const ir::Node& node) {
  const bool wraps = name_of(node.op).starts_with("onnx.") && node.regions[0].nodes.size() == 1;
  return wraps ? node.regions[0].nodes[0] : node;
}

[[noreturn]] void misfit(const Array& labels, const Array& output, std::string_view wanted) {
  fail("the labels of a batch are {} and the model's output is {}; the loss takes {}",
       to_string(labels.type()), to_string(output.type()), wanted);
}

Score cross_entropy(const Array& output, const Array& labels, const Head& head) {
  constexpr std::string_view kWanted =
      "integers without the axis of classes, or probabilities in the output's shape";
  if (output.rank() < 2) misfit(labels, output, "an output with an axis of classes");
  const bool is_soft = is_float(labels.dtype());
  const auto without = [&](int64_t axis) {
    return pick(output.shape(), complement({output.axis(axis)}, output.rank()));
  };
  const auto fits = [&](int64_t axis) {
    return is_soft ? labels.shape() == output.shape()
                   : differ_by_unit_axes(labels.shape(), without(axis));
  };
  const int64_t axis = head.axis.value_or(fits(-1) ? -1 : 1);
  if (!fits(axis)) misfit(labels, output, kWanted);
  if (output.extent(axis) == 1) {
    fail("with one class the cross-entropy is always 0; binary-cross-entropy or mse may be meant");
  }

  const Array logits = nn::move_axis(output, axis, -1);
  const auto best = [](const Array& x) { return nn::arg_extreme(ScalarOp::Max, x, -1); };
  const Array targets = is_soft ? cast(nn::move_axis(labels, axis, -1), logits.dtype())
                                : cast(nn::reshape(labels, without(axis)), DataType::Int64);
  const Array is_right = equal(best(logits), is_soft ? best(targets) : targets);
  return {mean_of(nn::cross_entropy(logits, targets)), mean_of(cast(is_right, DataType::Float32)),
          is_soft ? 1 : (logits.extent(-1) - 1).as_constant()};
}

}  // namespace

std::optional<BuiltIn> parse_built_in(std::string_view name) {
  using enum BuiltIn;
  static const std::map<std::string, BuiltIn> kNames{
      {"cross-entropy", CrossEntropy}, {"binary-cross-entropy", BinaryCrossEntropy},
      {"bce", BinaryCrossEntropy},     {"mean-squared-error", MeanSquaredError},
      {"mse", MeanSquaredError},       {"ce", CrossEntropy}};
  std::string spelled(name);
  std::ranges::replace(spelled, '_', '-');
  const auto found = kNames.find(spelled);
  return found == kNames.end() ? std::nullopt : std::optional(found->second);
}

std::optional<BuiltIn> built_in(const Loss& loss) {
  const auto* name = std::get_if<std::string>(&loss);
  return name != nullptr ? parse_built_in(*name) : std::nullopt;
}

Ints outputs_in_loss(const Graph& model, const Loss& loss) {
  const std::vector<std::string>& outputs = module_of(model).outputs;
  const std::string listed = "'" + join(outputs, "', '") + "'";
  if (outputs.empty()) fail("the model has no output");
  Ints positions;
  const auto add = [&](const std::string& name) {
    if (contains(outputs, name)) positions.push_back(static_cast<int64_t>(index_of(outputs, name)));
  };
  if (const auto* graph = std::get_if<Graph>(&loss)) {
    for (const TensorInfo& input : graph->inputs()) add(input.name);
    if (positions.empty()) fail("no input of the loss is named after an output: {}", listed);
  } else if (const auto* name = std::get_if<std::string>(&loss);
             name != nullptr && !built_in(loss)) {
    add(*name);
    if (positions.empty()) {
      fail(
          "there is no loss '{}'; there are cross-entropy, binary-cross-entropy, mse, and the "
          "model's outputs: {}",
          *name, listed);
    }
  } else {
    add(outputs[0]);
  }
  return positions;
}

std::vector<std::string> arrays_in_loss(const Graph& model, const Loss& loss) {
  if (built_in(loss) || std::holds_alternative<LossFunction>(loss)) return {io::kLabels};
  const auto* graph = std::get_if<Graph>(&loss);
  if (graph == nullptr) return {};
  auto names = map_each(graph->inputs(), std::mem_fn(&TensorInfo::name));
  std::erase_if(names, [&](const auto& name) { return contains(module_of(model).outputs, name); });
  return names;
}

Head head_of(const ir::Module& module, const Loss& loss) {
  const ir::Function& entry = module.entry();
  ir::Value value = entry.body.results[0];
  const Dims& shape = entry.type(value).shape;
  for (auto node = entry.body.nodes.rbegin(); node != entry.body.nodes.rend(); ++node) {
    if (!contains(node->results, value)) continue;
    const ir::Node& inner = unwrapped(*node);
    if (built_in(loss) == BuiltIn::BinaryCrossEntropy && is_tagged(inner, "sigmoid"))
      return {&*node};
    if (built_in(loss) == BuiltIn::CrossEntropy &&
        (is_tagged(inner, "softmax") || is_tagged(inner, "log_softmax"))) {
      const auto& axes = std::get<Ints>(inner.as<ir::Composite>()->settings.at("axes"));
      const bool tells = axes.size() == 1 && entry.type(value).shape == shape;
      return {&*node, tells ? std::optional(axes[0]) : std::nullopt};
    }
    if (!only_reshapes(*node)) break;
    value = node->operands[0];
  }
  return {};
}

Score score(BuiltIn loss, const Array& result, const Array& labels, const Head& head) {
  const Array output = widen(result);
  if (loss == BuiltIn::CrossEntropy) return cross_entropy(output, labels, head);
  if (!differ_by_unit_axes(labels.shape(), output.shape())) {
    misfit(labels, output, "a label for each element");
  }
  const Array targets = cast(nn::reshape(labels, output.shape()), output.dtype());
  if (loss == BuiltIn::MeanSquaredError) return {mean_of((output - targets) * (output - targets))};
  const Array is_right = equal(greater(output, 0), greater(targets, 0.5));
  return {mean_of(nn::softplus(output) - output * targets),
          mean_of(cast(is_right, DataType::Float32)), 1};
}

Array mean_of(const Array& x) { return nn::mean(widen(x), sequence(0, x.rank())); }

}  // namespace minitvm::training
