#include "transform/quantize/linear.h"

#include "graph/ir/markers.h"
#include "graph/nn/movement.h"
#include "graph/nn/quantize.h"

namespace minitvm::quantize {
namespace {

using nn::Array;
using nn::Arrays;

Array without_gradient(const Array& x) {
  return nn::composite({std::string(ir::kStopGradient)}, {x},
                       [](const Arrays& same) { return same[0]; });
}

/// A scale or a zero point, shaped to broadcast against x.
Array spread(const Array& parameter, const Array& x, int64_t axis) {
  return product(parameter.shape()) == 1 ? reshape(parameter, {})
                                         : along(parameter, axis, x.rank());
}

Arrays operands_of(const Array& x, const Scaling& scaling) {
  Arrays operands{x, scaling.scale};
  if (scaling.zero_point) operands.push_back(*scaling.zero_point);
  return operands;
}

ir::Settings attributes_of(const Scaling& scaling) {
  ir::Settings attributes;
  if (scaling.scale.rank() != 0) attributes["axis"] = scaling.axis;
  if (scaling.block != 0) attributes["block_size"] = scaling.block;
  return attributes;
}

}  // namespace

Array quantize_linear(Editor& editor, const Array& x, const Scaling& scaling, bool is_trainable) {
  const auto formula = [&](const Arrays& params) {
    return nn::quantize(is_trainable ? without_gradient(params[0]) : params[0],
                        spread(params[1], x, scaling.axis), spread(params.at(2), x, scaling.axis));
  };
  return editor.add("QuantizeLinear", operands_of(x, scaling), formula, attributes_of(scaling));
}

Array dequantize_linear(Editor& editor, const Array& x, const Scaling& scaling,
                        const Dequantizing& how) {
  const auto formula = [&](const Arrays& params) {
    const Array zero = scaling.zero_point ? params[2] : nn::scalar(x.builder(), 0, x.dtype());
    if (scaling.block != 0) {
      return nn::dequantize_blocks(params[0], params[1], zero, {scaling.axis, scaling.block});
    }
    const Array scale = spread(params[1], x, scaling.axis);
    const Array rounded = nn::dequantize(params[0], scale, spread(zero, x, scaling.axis));
    if (!how.original) return rounded;
    const Array fixed = without_gradient(*how.original);
    return rounded + where(less(abs(fixed - rounded), scale), *how.original - fixed, 0);
  };
  ir::Settings attributes = attributes_of(scaling);
  if (how.is_four_bits) attributes[kFourBits] = int64_t{1};
  return editor.add("DequantizeLinear", operands_of(x, scaling), formula, attributes);
}

}  // namespace minitvm::quantize
