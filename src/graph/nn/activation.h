#pragma once

#include "graph/nn/array.h"

namespace minitvm::nn {

Array relu(const Array& x);
/// `slope` scales the negative part, and broadcasts.
Array leaky_relu(const Array& x, const Array& slope);
Array elu(const Array& x, double alpha = 1);
Array selu(const Array& x, double alpha, double gamma);
Array celu(const Array& x, double alpha);
Array sigmoid(const Array& x);
Array hard_sigmoid(const Array& x, double slope, double offset);
/// Gives x * sigmoid(alpha * x).
Array swish(const Array& x, double alpha = 1);
Array hard_swish(const Array& x);
Array softplus(const Array& x);
Array softsign(const Array& x);
Array mish(const Array& x);
Array gelu(const Array& x);
/// This is the approximation of GELU by tanh.
Array gelu_tanh(const Array& x);

/// All of `axes` are normalised together.
Array softmax(const Array& x, const Ints& axes);
Array log_softmax(const Array& x, const Ints& axes);

}  // namespace minitvm::nn
