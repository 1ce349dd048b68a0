#include "graph/nn/activation.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

/// Before opset 13, a softmax worked on every axis from the given one on.
Ints softmax_axes(const Node& n) {
  if (n.opset() >= 13) return {n["X"].axis(n.integer("axis", -1))};
  return sequence(n["X"].axis(n.integer("axis", 1)), n["X"].rank());
}

Array hardmax(const Node& n) {
  const Dims& shape = n["X"].shape();
  const Ints axes = softmax_axes(n);
  const Dim length = product(pick(shape, axes));
  const Array x = reshape(n["X"], {product(part(shape, 0, axes.front())), length,
                                   product(part(shape, axes.back() + 1))});
  const Array best = unsqueeze(arg_extreme(ScalarOp::Max, x, 1), {1});
  const Array is_best = equal(best, along(nn::iota(n.builder(), length), 1, 3));
  return reshape(cast(is_best, x.dtype()), shape);
}

Array leaky(const Node& n) {
  const Scalar slope = Scalar::from_double(n["X"].dtype(), n.number("alpha", 0.01));
  return leaky_relu(n["X"], nn::scalar(n.builder(), slope));
}

Array gaussian(const Node& n) {
  return n.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(n["X"]) : gelu(n["X"]);
}

Array scaled_elu(const Node& n) {
  return selu(n["X"], n.number("alpha", 1.6732632423543772), n.number("gamma", 1.0507009873554805));
}

Array shrink(const Node& n) {
  const Array x =
      cast(n["X"], is_float(n["X"].dtype()) ? widened(n["X"].dtype()) : DataType::Float64);
  const double bias = n.number("bias", 0);
  const double limit = n.number("lambd", 0.5);
  return cast(where(less(x, -limit), x + bias, where(greater(x, limit), x - bias, 0)),
              n["X"].dtype());
}

Array parametric_relu(const Node& n) {
  const bool is_per_channel = n.opset() < 7 && n["slope"].rank() == 1 && n["X"].rank() > 1;
  return leaky_relu(n["X"],
                    broadcast_to(is_per_channel ? along(n["slope"], 1, n["X"].rank()) : n["slope"],
                                 n["X"].shape()));
}

}  // namespace

Operators activation_operators() {
  return {
      {"Celu", "X", "alpha", [](const Node& n) { return celu(n["X"], n.number("alpha", 1)); }},
      {"Elu", "X", "alpha", [](const Node& n) { return elu(n["X"], n.number("alpha", 1)); }},
      {"Gelu", "X", "approximate", gaussian},
      {"HardSigmoid", "X", "alpha beta",
       [](const Node& n) {
         return hard_sigmoid(n["X"], n.number("alpha", 0.2), n.number("beta", 0.5));
       }},
      {"HardSwish", "X", "", [](const Node& n) { return hard_swish(n["X"]); }},
      {"Hardmax", "X", "axis", hardmax},
      {"LeakyRelu", "X", "alpha", leaky},
      {"LogSoftmax", "X", "axis",
       [](const Node& n) { return log_softmax(n["X"], softmax_axes(n)); }},
      {"Mish", "X", "", [](const Node& n) { return mish(n["X"]); }},
      {"PRelu", "X slope", "", parametric_relu},
      {"Relu", "X", "", [](const Node& n) { return relu(n["X"]); }},
      {"Selu", "X", "alpha gamma", scaled_elu},
      {"Shrink", "X", "bias lambd", shrink},
      {"Sigmoid", "X", "", [](const Node& n) { return sigmoid(n["X"]); }},
      {"Softmax", "X", "axis", [](const Node& n) { return softmax(n["X"], softmax_axes(n)); }},
      {"Softplus", "X", "", [](const Node& n) { return softplus(n["X"]); }},
      {"Softsign", "X", "", [](const Node& n) { return softsign(n["X"]); }},
      {"Swish", "X", "alpha", [](const Node& n) { return swish(n["X"], n.number("alpha", 1)); }},
      {"ThresholdedRelu", "X", "alpha",
       [](const Node& n) { return where(greater(n["X"], n.number("alpha", 1)), n["X"], 0); }},
  };
}

}  // namespace minitvm::onnx
