#include "graph/nn/quantize.h"

#include "graph/ir/markers.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"

namespace minitvm::nn {

Array quantize(const Array& x, const Array& scale, const Array& zero_point) {
  return composite({std::string(kQuantize)}, {x, scale, zero_point}, [&](const Arrays& params) {
    const Array steps = round(widen(params[0] / broadcast_to(params[1], x.shape())));
    const Array offset = broadcast_to(cast(params[2], steps.dtype()), x.shape());
    return cast(steps + offset, zero_point.dtype());
  });
}

Array dequantize(const Array& x, const Array& scale, const Array& zero_point) {
  return composite({std::string(kDequantize)}, {x, scale, zero_point}, [&](const Arrays& params) {
    const auto real = [&](const Array& operand) {
      return broadcast_to(cast(operand, widened(scale.dtype())), x.shape());
    };
    const Arrays reals = map_each(params, real);
    return cast((reals[0] - reals[2]) * reals[1], scale.dtype());
  });
}

ir::Composite Blocks::op() const {
  ir::Composite op{std::string(kDequantizeBlocks),
                   {{"axis", axis}, {"block", length}, {"bits", bits}}};
  if (activation_bits != 0) op.settings.emplace("activation_bits", activation_bits);
  return op;
}

Blocks Blocks::of(const ir::Node& node) {
  const ir::Settings& settings = node.as<ir::Composite>()->settings;
  const auto setting = [&](const char* name) {
    return settings.contains(name) ? std::get<int64_t>(settings.at(name)) : 0;
  };
  return {setting("axis"), setting("block"), setting("bits"), setting("activation_bits")};
}

Array dequantize_blocks(const Array& x, const Array& scale, const Array& zero_point,
                        Blocks blocks) {
  const int64_t axis = blocks.axis = x.axis(blocks.axis);
  return composite(blocks.op(), {x, scale, zero_point}, [&](const Arrays& params) {
    const auto spread = [&](const Array& parameter) {
      return slice(repeat(broadcast_to(parameter, scale.shape()), axis, blocks.length), axis, 0,
                   x.extent(axis));
    };
    return dequantize(params[0], spread(params[1]), spread(params[2]));
  });
}

Array unpacked(const Array& bytes, const Dims& rows, int64_t bits, const Dim& count) {
  const Dim length = ceildiv(count * bits, 8);
  const Array shifts = cast(iota(bytes.builder(), 8 / bits) * bits, DataType::UInt8);
  const Array shifted =
      map(ScalarOp::ShiftRight, {reshape(bytes, joined(rows, {length, 1})), shifts});
  return slice(reshape(shifted & ((1 << bits) - 1), joined(rows, {length * (8 / bits)})), -1, 0,
               count);
}

Array dequantize_packed(const Array& bytes, const Array& scales,
                        const std::optional<Array>& zero_points, const Dims& shape,
                        const Blocks& blocks) {
  const Dims groups{shape[0], ceildiv(shape[1], blocks.length)};
  Array zero = scalar(bytes.builder(), 1 << (blocks.bits - 1), DataType::UInt8);
  if (zero_points) {
    zero = is_float(zero_points->dtype())
               ? reshape(*zero_points, groups)
               : unpacked(*zero_points, {shape[0]}, blocks.bits, groups[1]);
  }
  const Array integers = unpacked(bytes, {shape[0]}, blocks.bits, groups[1] * blocks.length);
  return dequantize_blocks(slice(integers, 1, 0, shape[1]), widen(reshape(scales, groups)), zero,
                           blocks);
}

Array centre(const Array& x, const Array& zero_point) {
  return composite({std::string(kCentre)}, {x, zero_point}, [&](const Arrays& params) {
    return cast(params[0], DataType::Int16) -
           broadcast_to(cast(params[1], DataType::Int16), x.shape());
  });
}

bool is_quantization(const ir::Node& node) {
  return is_tagged(node, kQuantize) || is_tagged(node, kDequantize) ||
         is_tagged(node, kDequantizeBlocks) || is_tagged(node, kCentre);
}

}  // namespace minitvm::nn
