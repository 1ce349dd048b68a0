#include "transform/quantize/n_bits.h"

#include <bit>

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/quantize.h"
#include "support/base/checked.h"
#include "support/base/conversion.h"
#include "transform/quantize/channels.h"

namespace minitvm::quantize {
namespace {

using nn::Array;
using nn::Arrays;

int64_t stored_bits(const RoundedWeights& rounded) { return rounded.grid.bits <= 4 ? 4 : 8; }

/// Calls `visit(position, output, input)` for each element of a matrix that lies as the layer's
/// weights do.
void for_each_element(const Tensor& matrix, const Layer& layer, const auto& visit) {
  Cursor outputs(matrix.shape(), layer.output_axis);
  Cursor inputs(matrix.shape(), layer.input_axis);
  for (int64_t i = 0; i < matrix.size(); ++i) visit(i, outputs.next(), inputs.next());
}

/// Gives a row of `count` numbers for each output. They are unsigned, with a symmetric grid's zero
/// point in the middle, and the first of a byte has the low bits.
Tensor packed(const Tensor& integers, const Layer& layer, const RoundedWeights& rounded,
              int64_t count) {
  const int64_t bits = stored_bits(rounded);
  const Grid& grid = rounded.grid;
  const int64_t shift = (1 << (bits - 1)) - (1 << (grid.bits - 1)) - grid.least();
  const int64_t width = ceil_div(count * bits, 8);
  Tensor bytes(DataType::UInt8, {layer.output_channels(), width});
  const std::span to = bytes.values<uint8_t>();
  const auto* from = static_cast<const uint8_t*>(integers.data());
  for_each_element(integers, layer, [&](int64_t i, int64_t output, int64_t input) {
    to[(output * width) + (input * bits / 8)] |= static_cast<uint8_t>(from[i] + shift)
                                                 << (input * bits % 8);
  });
  return bytes;
}

/// The operators want float32 scales beside float32 activations, so narrow ones go through a Cast.
Array stored_scales(Editor& editor, const Layer& layer, const RoundedWeights& rounded) {
  const int64_t blocks = rounded.scales.shape()[layer.input_axis];
  Tensor scales(DataType::Float32, {layer.output_channels(), blocks});
  const std::span to = scales.values<float>();
  const std::span from = rounded.scales.values<float>();
  for_each_element(rounded.scales, layer, [&](int64_t i, int64_t output, int64_t block) {
    to[(output * blocks) + block] = from[i];
  });
  const std::string name = layer.weight_name + "_scales";
  const Tensor narrow = converted(scales, DataType::Float16);
  if (converted(narrow, DataType::Float32) != scales) return editor.weight(name, scales);
  return editor.add("Cast", {editor.weight(name, narrow)},
                    [](const Arrays& x) { return cast(x[0], DataType::Float32); },
                    {{"to", static_cast<int64_t>(DataType::Float32)}});
}

/// Gives the integers as [outputs, blocks, bytes], the scales, and the zero points if they vary.
Arrays stored_operands(Editor& editor, const Layer& layer, const RoundedWeights& rounded) {
  const int64_t blocks = rounded.scales.shape()[layer.input_axis];
  const Tensor integers = packed(rounded.integers, layer, rounded, blocks * rounded.block);
  const Shape shape{layer.output_channels(), blocks, rounded.block * stored_bits(rounded) / 8};
  Arrays operands{editor.weight(layer.weight_name + "_quantized", integers.reshaped(shape)),
                  stored_scales(editor, layer, rounded)};
  if (rounded.grid.is_symmetric) return operands;
  return joined(operands, {editor.weight(layer.weight_name + "_zero_points",
                                         packed(rounded.zero_points, layer, rounded, blocks))});
}

Array dequantized(const Arrays& stored, const Layer& layer, const RoundedWeights& rounded) {
  return nn::dequantize_packed(stored[0], stored[1],
                               stored.size() > 2 ? std::optional(stored[2]) : std::nullopt,
                               {layer.output_channels(), layer.input_channels()},
                               {1, rounded.block, stored_bits(rounded), 8});
}

}  // namespace

bool suits_n_bits(int64_t block) {
  return block >= 16 && block <= 256 && std::has_single_bit(static_cast<uint64_t>(block));
}

Array matmul_n_bits(Editor& editor, const Array& x, const Layer& owner,
                    const RoundedWeights& rounded) {
  constexpr int64_t kInt8Activations = 4;
  const auto formula = [&](const Arrays& y) {
    return matmul(y[0], transpose(dequantized(part(y, 1), owner, rounded), {1, 0}));
  };
  return editor.add("com.microsoft.MatMulNBits",
                    joined({x}, stored_operands(editor, owner, rounded)), formula,
                    {{"K", owner.input_channels()},
                     {"N", owner.output_channels()},
                     {"accuracy_level", kInt8Activations},
                     {"bits", stored_bits(rounded)},
                     {"block_size", rounded.block}});
}

Array gather_n_bits(Editor& editor, const Array& indices, const Layer& owner,
                    const RoundedWeights& rounded) {
  Arrays operands = stored_operands(editor, owner, rounded);
  const Ints matrix{owner.output_channels(), owner.input_channels() * stored_bits(rounded) / 8};
  operands[0] =
      editor.add("Reshape", {operands[0], nn::constant(editor.builder(), Tensor::of({2}, matrix))},
                 [&](const Arrays& x) { return reshape(x[0], to_dims(matrix)); });
  operands.insert(operands.begin() + 1, indices);
  const auto formula = [&](const Arrays& x) {
    return take(dequantized(joined({x[0]}, part(x, 2)), owner, rounded),
                checked_indices(x[1], matrix[0]), 0);
  };
  return editor.add("com.microsoft.GatherBlockQuantized", operands, formula,
                    {{"bits", stored_bits(rounded)}, {"block_size", rounded.block}});
}

}  // namespace minitvm::quantize
