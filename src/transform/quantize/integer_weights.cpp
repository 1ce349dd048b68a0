#include "transform/quantize/integer_weights.h"

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "transform/quantize/channels.h"
#include "transform/quantize/linear.h"

namespace minitvm::quantize {
namespace {

/// A weight that passes through a QuantizeLinear, and perhaps a Clip to fewer bits.
struct TrainedWeight {
  const ir::Node* quantizer;
  Grid grid;
};

/// The grid of fewer bits whose ends are a Clip's bounds.
std::optional<Grid> grid_of_clip(const optimize::UseDef& use_def, const ir::Node& clip, Grid grid) {
  const auto is_bound = [&](size_t i, int64_t bound) {
    const Tensor* given = use_def.tensor(clip.operands[i]);
    return given != nullptr && element(*given, 0).to_int() == bound;
  };
  while (clip.operands.size() == 3 && --grid.bits > 0) {
    if (is_bound(1, grid.least()) && is_bound(2, grid.most())) return grid;
  }
  return std::nullopt;
}

std::optional<TrainedWeight> trained_weight(const optimize::UseDef& use_def, ir::Value integers) {
  const ir::Node* node = use_def.producer(integers);
  if (node != nullptr && is_tagged(*node, "onnx.Clip")) {
    const auto bytes = trained_weight(use_def, node->operands[0]);
    const auto grid = bytes ? grid_of_clip(use_def, *node, bytes->grid) : std::nullopt;
    return grid ? std::optional(TrainedWeight{bytes->quantizer, *grid}) : std::nullopt;
  }
  // The body of a quantizer to a type of fewer bits goes on after the rounding.
  if (node == nullptr || !is_tagged(*node, "onnx.QuantizeLinear") || node->operands.size() != 3 ||
      !is_tagged(node->regions[0].nodes.back(), "quantize") ||
      setting_or<int64_t>(*node, "block_size", 0) != 0 ||
      floats_of(use_def, node->operands[0]) == nullptr ||
      floats_of(use_def, node->operands[1]) == nullptr) {
    return std::nullopt;
  }
  const Tensor* zeros = use_def.tensor(node->operands[2]);
  if (zeros == nullptr || size_of(zeros->dtype()) != 1) return std::nullopt;
  return TrainedWeight{node, {zeros->dtype()}};
}

Tensor integers_of(const optimize::UseDef& use_def, const TrainedWeight& weight) {
  const auto operand = [&](size_t i) -> const Tensor& {
    return *use_def.tensor(weight.quantizer->operands[i]);
  };
  const Shape& shape = operand(0).shape();
  const std::span scales = operand(1).values<float>();
  const int64_t axis = setting_or<int64_t>(*weight.quantizer, "axis", 1);
  Cursor channels =
      scales.size() == 1 ? Cursor({1}, 0) : Cursor(shape, nn::wrap_axis(axis, shape.size()));
  const Tensor& zeros = operand(2);
  Tensor integers(weight.grid.dtype, shape);
  auto* next = static_cast<uint8_t*>(integers.data());
  for (const float x : operand(0).values<float>()) {
    const int64_t c = channels.next();
    const int64_t zero = element(zeros, c % zeros.size()).to_int();
    *next++ = static_cast<uint8_t>(weight.grid.round(x, scales[c], zero));
  }
  return integers;
}

}  // namespace

Graph with_integer_weights(const Graph& graph) {
  const ir::Module& module = module_of(graph);
  const optimize::UseDef use_def(module, module.entry());
  bool has_found = false;
  Editor editor(module, [&](const ir::Node& node, nn::Arrays x) -> nn::Arrays {
    const bool quantizes = is_tagged(node, "onnx.QuantizeLinear");
    if ((!quantizes && !is_tagged(node, "onnx.DequantizeLinear")) || x.size() != 3) {
      return editor.copy();
    }
    const auto weight = quantizes ? std::nullopt : trained_weight(use_def, node.operands[0]);
    const bool is_added = is_marked(node) && setting_of<int64_t>(node, kFileOperands) == nullptr;
    if (!weight && !is_added) return editor.copy();

    // The nodes that round activations are made anew too, without their straight-through gradient.
    Dequantizing how{setting_of<int64_t>(node, kFourBits) != nullptr};
    if (weight) {
      const ir::Input* input = use_def.input(weight->quantizer->operands[0]);
      how.is_four_bits = weight->grid.bits <= 4;
      // A weight may be tied between layers of 4 and 8 bits, which cannot share a zero point.
      const std::string name =
          (input != nullptr ? input->name : node.source) + (how.is_four_bits ? "_int4" : "");
      x[0] = editor.weight(name + "_quantized", integers_of(use_def, *weight));
      x[2] = editor.weight(name + "_zero_point", *use_def.tensor(weight->quantizer->operands[2]));
      has_found = true;
    }
    const Scaling scaling{x[1], x[2], setting_or<int64_t>(node, "axis", 1),
                          setting_or<int64_t>(node, "block_size", 0)};
    return {quantizes ? quantize_linear(editor, x[0], scaling, false)
                      : dequantize_linear(editor, x[0], scaling, how)};
  });
  ir::Module converted = editor.run();
  if (!has_found) fail("the model was not prepared for quantization-aware training");
  return graph_of(std::move(converted), onnx_source_of(graph));
}

}  // namespace minitvm::quantize
