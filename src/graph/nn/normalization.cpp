#include "graph/nn/normalization.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn {
namespace {

Array standardize(const Array& x, const Ints& axes, double epsilon) {
  const Moments of_x = moments(x, axes);
  return of_x.centred * (1 / sqrt(of_x.variance + epsilon));
}

Array per_channel(const Array& vector, const Array& x) {
  return broadcast_to(along(vector, 1, x.rank()), x.shape());
}

}  // namespace

Moments moments(const Array& x, const Ints& axes) {
  const Array wide = widen(x);
  const Array centre = mean(wide, axes, Keep::Axes);
  const Array centred = wide - centre;
  return {centre, centred, mean(centred * centred, axes, Keep::Axes)};
}

Array layer_norm(const Array& x, const Ints& axes, double epsilon, const Array& scale,
                 const std::optional<Array>& bias) {
  const ir::Composite op{"layer_norm", {{"axes", x.axes(axes)}, {"epsilon", epsilon}}};
  const Arrays operands = bias ? Arrays{x, scale, *bias} : Arrays{x, scale};
  return float_composite(op, operands, [&](const Arrays& params) {
    const Array normal = standardize(params[0], axes, epsilon);
    const Array scaled = normal * broadcast_to(params[1], x.shape());
    return bias ? scaled + broadcast_to(params[2], x.shape()) : scaled;
  });
}

Array rms_norm(const Array& x, const Ints& axes, double epsilon, const Array& scale) {
  const ir::Composite op{"rms_norm", {{"axes", x.axes(axes)}, {"epsilon", epsilon}}};
  return float_composite(op, {x, scale}, [&](const Arrays& params) {
    const Array& x = params[0];
    const Array normal = x * (1 / sqrt(mean(x * x, axes, Keep::Axes) + epsilon));
    return normal * broadcast_to(params[1], x.shape());
  });
}

Array group_norm(const Array& x, const Dim& groups, double epsilon, const Array& scale,
                 const Array& bias) {
  const Dim members = groups == x.extent(1) ? 1 : floordiv(x.extent(1), groups);
  x.builder().require({equal(groups * members, x.extent(1)),
                       "{} channels do not form {} groups",
                       {x.extent(1), groups}});
  const Dims grouped = joined({x.extent(0), groups, members}, part(x.shape(), 2));
  const ir::Composite op{"group_norm", {{"epsilon", epsilon}}};
  return float_composite(op, {x, scale, bias}, [&](const Arrays& params) {
    const Array groupwise = members == 1 ? params[0] : reshape(params[0], grouped);
    const Array normal = standardize(groupwise, sequence(2, groupwise.rank()), epsilon);
    const Array scaled = reshape(normal, x.shape()) * per_channel(params[1], x);
    return scaled + per_channel(params[2], x);
  });
}

Array batch_norm(const Array& x, double epsilon, const Array& scale, const Array& bias,
                 const Array& mean, const Array& variance) {
  const ir::Composite op{"batch_norm", {{"epsilon", epsilon}}};
  return float_composite(op, {x, scale, bias, mean, variance}, [&](const Arrays& params) {
    // This is written as one product and one sum by vectors, so that it can fold into a convolution
    // that comes before.
    const Array factor = params[1] / sqrt(params[4] + epsilon);
    const Array shift = params[2] - params[3] * factor;
    const Array scaled = params[0] * per_channel(factor, x);
    return scaled + per_channel(shift, x);
  });
}

}  // namespace minitvm::nn
