#include "nn/quantize.h"

#include "nn/broadcast.h"

namespace minitvm::nn {

Array quantize(const Array& x, const Array& scale, const Array& zero_point) {
  return composite({"quantize"}, {x, scale, zero_point}, [&](const Arrays& params) {
    const Array steps = round(widen(params[0] / broadcast_to(params[1], x.shape())));
    const Array offset = broadcast_to(cast(params[2], steps.dtype()), x.shape());
    return cast(steps + offset, zero_point.dtype());
  });
}

Array dequantize(const Array& x, const Array& scale, const Array& zero_point) {
  return composite({"dequantize"}, {x, scale, zero_point}, [&](const Arrays& params) {
    const auto real = [&](const Array& operand) {
      return broadcast_to(cast(operand, widened(scale.dtype())), x.shape());
    };
    const Arrays reals = map_each(params, real);
    return cast((reals[0] - reals[2]) * reals[1], scale.dtype());
  });
}

}  // namespace minitvm::nn
