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
