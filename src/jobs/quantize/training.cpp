#include "jobs/quantize/training.h"

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "graph/nn/movement.h"
#include "jobs/quantize/channels.h"
#include "jobs/quantize/integer_operators.h"
#include "jobs/quantize/qdq.h"
#include "jobs/quantize/settings.h"
#include "jobs/train/data.h"
#include "jobs/train/fit.h"
#include "jobs/train/trainer.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::quantize {
namespace {

using edit::Node;

nn::Array without_gradient(const nn::Array& x) {
  return nn::composite({std::string(ir::kStopGradient)}, {x},
                       [](const nn::Arrays& same) { return same[0]; });
}

/// A value that is quantized and dequantized gets the gradient of the result, unless it saturated.
ir::Module with_straight_through(const ir::Module& module) {
  return optimize::rewrite_each(module, [](const ir::Function&) {
    return [sources = std::map<ir::Value, ir::Value>()](ir::Rewriter& rewriter,
                                                        const ir::Node& node, const ir::Op& op,
                                                        ir::Values operands) mutable {
      ir::Builder& builder = rewriter.builder();
      if (is_tagged(node, "onnx.QuantizeLinear")) {
        const ir::Value x =
            std::exchange(operands[0], without_gradient({builder, operands[0]}).value());
        const ir::Values results = rewriter.copy(node, op, operands);
        sources.emplace(results[0], x);
        return results;
      }
      ir::Values results = rewriter.copy(node, op, operands);
      if (is_tagged(node, "onnx.Clip") && sources.contains(operands[0]))
        sources.emplace(results[0], sources.at(operands[0]));
      if (!is_tagged(node, "onnx.DequantizeLinear") || !sources.contains(operands[0]))
        return results;
      const nn::Array x(builder, sources.at(operands[0]));
      const nn::Array rounded(builder, results[0]);
      nn::Array scale(builder, operands.at(1));
      if (product(scale.shape()) != 1) {
        const ir::Settings& settings = node.as<ir::Composite>()->settings;
        if (scale.rank() != 1 || settings.contains("block_size")) return results;
        scale = along(scale, settings.contains("axis") ? std::get<int64_t>(settings.at("axis")) : 1,
                      x.rank());
      }
      const nn::Array fixed = without_gradient(x);
      return ir::Values{(rounded + where(less(abs(fixed - rounded), scale), x - fixed, 0)).value()};
    };
  });
}

/// The grid of a QuantizeLinear that rounds a weight to bytes.
std::optional<Grid> grid_of_weight(const edit::Model& model, const Node& node) {
  if (!node.is("QuantizeLinear") || !node.has_input(2) || node.integer("block_size", 0) != 0 ||
      model.floats(node.inputs[0]) == nullptr || model.floats(node.inputs[1]) == nullptr ||
      !model.weights.contains(node.inputs[2]))
    return std::nullopt;
  const Grid grid{model.weights.at(node.inputs[2]).value.dtype()};
  const bool is_byte = is_integer(grid.dtype) && size_of(grid.dtype) == 1 &&
                       model.weights.at(node.inputs[2]).type == stored_type(grid);
  return is_byte ? std::optional(grid) : std::nullopt;
}

/// The grid of fewer bits that a Clip of bytes keeps to.
std::optional<Grid> narrowed(const edit::Model& model, const Node& clip, Grid grid) {
  const auto is_bound = [&](size_t input, int64_t bound) {
    const auto found =
        clip.has_input(input) ? model.weights.find(clip.inputs[input]) : model.weights.end();
    return found != model.weights.end() && element(found->second.value, 0).to_int() == bound;
  };
  while (--grid.bits > 0) {
    if (is_bound(1, grid.least()) && is_bound(2, grid.most())) return grid;
  }
  return std::nullopt;
}

edit::Weight rounded_weight(const edit::Model& model, const Node& quantizer, const Grid& grid) {
  const Tensor& reals = *model.floats(quantizer.inputs[0]);
  const std::span scales = model.floats(quantizer.inputs[1])->values<float>();
  const Tensor& zeros = model.weights.at(quantizer.inputs[2]).value;
  Cursor channels = scales.size() == 1
                        ? Cursor({1}, 0)
                        : Cursor(reals.shape(),
                                 nn::wrap_axis(quantizer.integer("axis", 1), reals.shape().size()));
  Tensor integers(grid.dtype, reals.shape());
  auto* next = static_cast<uint8_t*>(integers.data());
  for (const float x : reals.values<float>()) {
    const int64_t c = channels.next();
    const int64_t zero = element(zeros, c % zeros.size()).to_int();
    *next++ = static_cast<uint8_t>(grid.round(x, scales[c], zero));
  }
  return {integers, stored_type(grid)};
}

}  // namespace

Graph trainable_model(const Plan& plan, const Chosen& chosen) {
  const Graph graph = model_with_float_weights(plan, chosen).graph();
  return graph_of(with_straight_through(module_of(graph)), onnx_source_of(graph));
}

edit::Model with_integer_weights(const Graph& graph) {
  if (!onnx_source_of(graph)) fail("the model was not prepared for quantization-aware training");
  edit::Model model(graph, 0);
  const auto uses = model.uses();
  std::set<std::string> folded;
  for (const Node& node : model.nodes) {
    std::optional<Grid> grid = grid_of_weight(model, node);
    if (!grid) continue;
    std::string output = node.outputs.at(0);
    const auto clip = std::ranges::find_if(model.nodes, [&](const Node& reader) {
      return reader.is("Clip") && reader.inputs.at(0) == output && uses.at(output) == 1;
    });
    if (const auto fewer =
            clip == model.nodes.end() ? std::nullopt : narrowed(model, *clip, *grid)) {
      grid = fewer;
      output = clip->outputs.at(0);
      folded.insert(clip->name);
    }
    model.weights[output] = rounded_weight(model, node, *grid);
    model.weights.at(node.inputs[2]).type = stored_type(*grid);
    folded.insert(node.name);
  }
  if (folded.empty()) fail("the model was not prepared for quantization-aware training");
  std::erase_if(model.nodes, [&](const Node& node) { return folded.contains(node.name); });
  for (auto& [name, weight] : model.weights) weight.is_node = false;
  return with_integer_operators(std::move(model));
}

edit::Model trained_model(const Plan& plan, const Chosen& chosen, const Data& data,
                          const Ints& samples) {
  const QuantizationConfig& config = plan.config;
  TrainOptions options = config.train;
  options.compile = config.compile;
  FitOptions fit = config.fit;
  fit.progress = [&](const History& history) {
    if (config.fit.progress) config.fit.progress(history);
    report_progress(config, "training", history.losses.size(), history.batches);
  };
  Trainer trainer(trainable_model(plan, chosen), options);
  training::fit(trainer, training::open_data(data, state_of(trainer).recipe, fit).only(samples),
                fit);
  return with_integer_weights(trainer.graph());
}

}  // namespace minitvm::quantize
