#include "graph/nn/activation.h"

#include <cmath>
#include <numbers>

#include "graph/nn/reduction.h"

namespace minitvm::nn {
namespace {

// These stand in for the primitives expm1 and log1p, and are as accurate in the ranges that
// activations need.

Array expm1_of_negative(const Array& x) { return tanh(x * 0.5) * (exp(x) + 1); }

Array log1p_of_fraction(const Array& x) {
  const Array rounded = x + 1;
  return log(rounded) + (x - (rounded - 1)) / rounded;
}

Array below_maximum(const Array& x, const Ints& axes) {
  return x - reduce(ScalarOp::Max, x, axes, Keep::Axes);
}

}  // namespace

Array relu(const Array& x) {
  return composite({"relu"}, {x}, [](const Arrays& params) { return maximum(params[0], 0); });
}

Array leaky_relu(const Array& x, const Array& slope) {
  return composite({"leaky_relu"}, {x, slope}, [](const Arrays& params) {
    return where(greater(params[0], 0), params[0], params[0] * params[1]);
  });
}

Array elu(const Array& x, double alpha) {
  return float_composite({"elu", {{"alpha", alpha}}}, x, [&](const Array& x) {
    // The unused branch stays finite for the sake of other tools that differentiate an export.
    const Array is_positive = greater(x, 0);
    return where(is_positive, x, alpha * expm1_of_negative(where(is_positive, 0, x)));
  });
}

Array selu(const Array& x, double alpha, double gamma) {
  return float_composite({"selu", {{"alpha", alpha}, {"gamma", gamma}}}, x,
                         [&](const Array& x) { return gamma * elu(x, alpha); });
}

Array celu(const Array& x, double alpha) {
  return float_composite({"celu", {{"alpha", alpha}}}, x, [&](const Array& x) {
    const Array is_positive = greater(x, 0);
    return where(is_positive, x, alpha * expm1_of_negative(where(is_positive, 0, x) / alpha));
  });
}

Array sigmoid(const Array& x) {
  return float_composite({"sigmoid"}, x, [](const Array& x) { return 1 / (1 + exp(-x)); });
}

Array hard_sigmoid(const Array& x, double slope, double offset) {
  return float_composite({"hard_sigmoid", {{"slope", slope}, {"offset", offset}}}, x,
                         [&](const Array& x) { return clip(x * slope + offset, 0, 1); });
}

Array swish(const Array& x, double alpha) {
  return float_composite({"swish", {{"alpha", alpha}}}, x,
                         [&](const Array& x) { return x * sigmoid(alpha == 1 ? x : x * alpha); });
}

Array hard_swish(const Array& x) {
  return float_composite({"hard_swish"}, x,
                         [](const Array& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
}

Array softplus(const Array& x) {
  return float_composite({"softplus"}, x, [](const Array& x) {
    return maximum(x, 0) + log1p_of_fraction(exp(-abs(x)));
  });
}

Array softsign(const Array& x) {
  return float_composite({"softsign"}, x, [](const Array& x) { return x / (1 + abs(x)); });
}

Array mish(const Array& x) {
  return float_composite({"mish"}, x, [](const Array& x) { return x * tanh(softplus(x)); });
}

Array gelu(const Array& x) {
  return float_composite({"gelu"}, x, [](const Array& x) {
    return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
  });
}

Array gelu_tanh(const Array& x) {
  return float_composite({"gelu_tanh"}, x, [](const Array& x) {
    // (1 + tanh(y)) / 2 would cancel where y is far below 0.
    return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  });
}

Array softmax(const Array& x, const Ints& axes) {
  return float_composite({"softmax", {{"axes", x.axes(axes)}}}, x, [&](const Array& x) {
    const Array weights = exp(below_maximum(x, axes));
    return weights * (1 / sum(weights, axes, Keep::Axes));  // safe, as the sum is at least 1
  });
}

Array log_softmax(const Array& x, const Ints& axes) {
  return float_composite({"log_softmax", {{"axes", x.axes(axes)}}}, x, [&](const Array& x) {
    const Array shifted = below_maximum(x, axes);
    // The maximum's own 1 is kept out of the sum, where it would round small terms away.
    // A term's floor is 1 for it, and 0 for the others.
    const Array terms = exp(shifted);
    const Array ties = sum(floor(terms), axes, Keep::Axes) - 1;
    return shifted - log1p(sum(where(equal(terms, 1), 0, terms), axes, Keep::Axes) + ties);
  });
}

}  // namespace minitvm::nn
