#include "transform/quantize/prepare.h"

#include "graph/ir/debugging.h"
#include "graph/ir/markers.h"
#include "graph/nn/movement.h"
#include "support/base/containers.h"
#include "transform/optimize/fold_scales.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::quantize {
namespace {

using nn::Array;
using nn::Arrays;

/// A transpose that is merged with the one before it, so that two which undo each other vanish.
Array transposed(const Array& x, const Ints& order) {
  const ir::Node* inner = optimize::defined_by<ir::Transpose>(x.builder(), x.value());
  if (inner == nullptr) return transpose(x, order);
  return transpose(Array(x.builder(), inner->operands[0]),
                   pick(inner->as<ir::Transpose>()->order, order));
}

/// The primitive has its channels last, and ONNX's Conv has them first.
Array as_onnx_conv(Editor& editor, const ir::Conv& op, const Ints& pads, const Arrays& operands) {
  const int64_t rank = std::ssize(op.strides);
  const Ints channels_first = joined({0, rank + 1}, sequence(1, rank + 1));
  const Ints channels_last = inverse_permutation(channels_first);
  const Ints filters_first = joined({rank + 1, rank}, sequence(0, rank));
  const auto formula = [&](const Arrays& x) {
    const Array filter = transpose(x[1], inverse_permutation(filters_first));
    return transpose(nn::emit(op, {transpose(x[0], channels_last), filter}), channels_first);
  };
  const Array result = editor.add(
      "Conv", {transposed(operands[0], channels_first), transposed(operands[1], filters_first)},
      formula,
      {{"strides", op.strides}, {"dilations", op.dilations}, {"pads", pads}, {"group", op.groups}});
  return transpose(result, channels_last);
}

/// A traced function has primitives where an imported model has a Conv or a MatMul.
ir::Module with_onnx_layers(const ir::Module& module) {
  int64_t count = 0;
  std::map<const ir::Node*, std::string> names;
  optimize::for_each_layer(module.entry().body, [&](const ir::Node& node) {
    if (!node.is<ir::Conv, ir::Contract>()) return;
    if (!node.source.empty() && !ir::is_line_of_program(node.source)) return;
    names[&node] = fmt::format("{}_{}", node.is<ir::Conv>() ? "Conv" : "MatMul", count++);
  });
  Editor editor(module, [&](const ir::Node& node, const Arrays& x) -> Arrays {
    if (const auto* op = node.as<ir::Transpose>()) return {transposed(x[0], op->order)};
    if (names.contains(&node)) editor.builder().source = names.at(&node);
    if (!node.is<ir::Conv, ir::Contract>() || x[0].dtype() != DataType::Float32 ||
        module.entry().type(node.results[0]).dtype != DataType::Float32) {
      return editor.copy();
    }
    const ir::Op op = editor.op();
    if (const auto* conv = std::get_if<ir::Conv>(&op)) {
      const auto pads = as_constants(joined(conv->low, conv->high));
      if (pads && !pads->empty() && std::ranges::min(*pads) >= 0 &&
          conv->input_dilations == Ints(conv->strides.size(), 1)) {
        return {as_onnx_conv(editor, *conv, *pads, x)};
      }
    } else if (op == ir::Op(ir::Contract()) && x[1].rank() == 2) {
      return {editor.add("MatMul", x, [&](const Arrays& params) { return nn::emit(op, params); })};
    }
    return editor.copy();
  });
  return editor.run();
}

/// Folding changes weights in place. So a convolution that has something to fold first gets a
/// filter and a bias that are weights of the model, and that no other node reads.
ir::Module with_own_weights(const ir::Module& module) {
  const optimize::UseDef use_def(module, module.entry());
  Editor editor(module, [&](const ir::Node& node, const Arrays& x) -> Arrays {
    if (!is_tagged(node, "onnx.Conv")) return editor.copy();
    const ir::Node* next = use_def.only_reader(node.results[0]);
    const auto is_constant = [&](ir::Value value) { return use_def.tensor(value) != nullptr; };
    if (next == nullptr || !optimize::channel_map(module.entry(), use_def, *next) ||
        !std::ranges::all_of(part(node.operands, 1), is_constant)) {
      return editor.copy();
    }
    const auto own = [&](size_t i, const std::string& wish) {
      const Tensor& filter = *use_def.tensor(node.operands[1]);
      if (i == x.size()) return editor.weight(wish, Tensor(filter.dtype(), {filter.shape()[0]}));
      const ir::Value value = node.operands[i];
      const bool is_own = use_def.input(value) != nullptr && use_def.uses(value) == 1;
      return is_own ? x[i] : editor.weight(wish, *use_def.tensor(value));
    };
    const Arrays operands{x[0], own(1, node.source + "_weight"), own(2, node.source + "_bias")};
    return {with_layer_operands(editor, node, operands)};
  });
  return editor.run();
}

}  // namespace

ir::Module prepared(const ir::Module& module, std::map<std::string, int64_t>& folded) {
  // A layer is quantized even if callers could replace its weights, so those are folded too.
  ir::Module fixed = optimize::inline_calls_keeping(module, [](const ir::Node&) { return true; });
  for (ir::Input& input : fixed.inputs) input.overridable = false;
  const ir::Module unfolded = with_own_weights(with_onnx_layers(fixed));

  // An addition that is left over could not be saved. A scale after a product costs nothing.
  const auto is_chosen = [&](const ir::Node& node, const optimize::ChannelMap& map, bool has_bias) {
    const size_t rank = unfolded.entry().type(node.results[0]).rank();
    const bool folds = has_bias && (map.is_batch_norm || std::cmp_less(map.axis + 1, rank));
    if (folds && optimize::is_imported(node))
      folded[node.source] = input_position(node, map.operand);
    return folds;
  };
  ir::Module result = optimize::without_spent_weights(
      unfolded, optimize::remove_dead_code(optimize::fold_chosen_scales(unfolded, is_chosen)));

  // A weight may still be replaced if it is unchanged, and none of its uses was folded.
  const optimize::UseDef was(fixed, fixed.entry());
  const optimize::UseDef is(result, result.entry());
  std::map<std::string_view, std::pair<const void*, int>> replaceable;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const auto& [name, weight, overridable] = module.inputs[i];
    if (overridable)
      replaceable[name] = {weight.value().data(), was.uses(fixed.entry().body.params[i])};
  }
  for (size_t i = 0; i < result.inputs.size(); ++i) {
    auto& [name, weight, overridable] = result.inputs[i];
    overridable = replaceable.contains(name) &&
                  replaceable.at(name).first == weight.value().data() &&
                  replaceable.at(name).second == is.uses(result.entry().body.params[i]);
  }
  return result;
}

Array with_layer_operands(Editor& editor, const ir::Node& node, const Arrays& operands) {
  return editor.with_operands(operands, [&](const Arrays& x, const nn::Formula& old_body) {
    if (node.operands.size() == 2) {
      const Array result = old_body(part(x, 0, 2));
      return x.size() == 2 ? result : result + along(x[2], 1, result.rank());
    }
    // Adding minus zero changes no number.
    const Dims& shape = editor.rewriter().from().type(node.operands[2]).shape;
    const Scalar nothing = Scalar::from_double(x[0].dtype(), -0.0);
    return old_body(
        {x[0], x[1],
         x.size() == 3 ? reshape(x[2], shape) : nn::full(editor.builder(), shape, nothing)});
  });
}

}  // namespace minitvm::quantize
