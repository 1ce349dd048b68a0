#include "graph/nn/activation.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/ops/table.h"

namespace minitvm::onnx {
namespace {

/// Before opset 13 they are every axis from the given one on.
Ints softmax_axes(const Node& n) {
  if (n.opset() >= 13) return {n[0].axis(n.integer("axis", -1))};
  return sequence(n[0].axis(n.integer("axis", 1)), n[0].rank());
}

Array hardmax(const Node& n) {
  const Dims& shape = n[0].shape();
  const Ints axes = softmax_axes(n);
  const Dim length = product(pick(shape, axes));
  const Array x = reshape(
      n[0], {product(part(shape, 0, axes.front())), length, product(part(shape, axes.back() + 1))});
  const Array best = unsqueeze(arg_extreme(ScalarOp::Max, x, 1), {1});
  const Array is_best = equal(best, along(nn::iota(n.builder(), length), 1, 3));
  return reshape(cast(is_best, x.dtype()), shape);
}

Array leaky(const Node& n) {
  const Scalar slope = Scalar::from_double(n[0].dtype(), n.number("alpha", 0.01));
  return leaky_relu(n[0], nn::scalar(n.builder(), slope));
}

Array gaussian(const Node& n) {
  return n.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(n[0]) : gelu(n[0]);
}

Array scaled_elu(const Node& n) {
  return selu(n[0], n.number("alpha", 1.6732632423543772), n.number("gamma", 1.0507009873554805));
}

Array shrink(const Node& n) {
  const Array x = cast(n[0], is_float(n[0].dtype()) ? widened(n[0].dtype()) : DataType::Float64);
  const double bias = n.number("bias", 0);
  const double limit = n.number("lambd", 0.5);
  return cast(where(less(x, -limit), x + bias, where(greater(x, limit), x - bias, 0)),
              n[0].dtype());
}

Array parametric_relu(const Node& n) {
  const bool is_per_channel = n.opset() < 7 && n[1].rank() == 1 && n[0].rank() > 1;
  return leaky_relu(
      n[0], broadcast_to(is_per_channel ? along(n[1], 1, n[0].rank()) : n[1], n[0].shape()));
}

}  // namespace

Operators activation_operators() {
  return {
      {"Celu", 1, "alpha", [](const Node& n) { return celu(n[0], n.number("alpha", 1)); }},
      {"Elu", 1, "alpha", [](const Node& n) { return elu(n[0], n.number("alpha", 1)); }},
      {"Gelu", 1, "approximate", gaussian},
      {"HardSigmoid", 1, "alpha beta",
       [](const Node& n) {
         return hard_sigmoid(n[0], n.number("alpha", 0.2), n.number("beta", 0.5));
       }},
      {"HardSwish", 1, "", [](const Node& n) { return hard_swish(n[0]); }},
      {"Hardmax", 1, "axis", hardmax},
      {"LeakyRelu", 1, "alpha", leaky},
      {"LogSoftmax", 1, "axis", [](const Node& n) { return log_softmax(n[0], softmax_axes(n)); }},
      {"Mish", 1, "", [](const Node& n) { return mish(n[0]); }},
      {"PRelu", 2, "", parametric_relu},
      {"Relu", 1, "", [](const Node& n) { return relu(n[0]); }},
      {"Selu", 1, "alpha gamma", scaled_elu},
      {"Shrink", 1, "bias lambd", shrink},
      {"Sigmoid", 1, "", [](const Node& n) { return sigmoid(n[0]); }},
      {"Softmax", 1, "axis", [](const Node& n) { return softmax(n[0], softmax_axes(n)); }},
      {"Softplus", 1, "", [](const Node& n) { return softplus(n[0]); }},
      {"Softsign", 1, "", [](const Node& n) { return softsign(n[0]); }},
      {"Swish", 1, "alpha", [](const Node& n) { return swish(n[0], n.number("alpha", 1)); }},
      {"ThresholdedRelu", 1, "alpha",
       [](const Node& n) { return where(greater(n[0], n.number("alpha", 1)), n[0], 0); }},
  };
}

}  // namespace minitvm::onnx
