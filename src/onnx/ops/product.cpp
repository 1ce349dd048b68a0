#include "graph/nn/product.h"

#include <cmath>

#include "graph/nn/broadcast.h"
#include "graph/nn/determinant.h"
#include "graph/nn/movement.h"
#include "onnx/ops/table.h"
#include "onnx/ops/window.h"

namespace minitvm::onnx {
namespace {

Array scaled(const Array& x, double factor) {
  if (!is_float(x.dtype()) && factor != std::floor(factor)) {
    fail("scaling integers by {} is not supported", factor);
  }
  return factor == 1 ? x : x * factor;
}

}  // namespace

Array gemm(const Node& n) {
  const DataType dtype = n[0].dtype();
  if (n[1].rank() != 2 || n[1].dtype() != dtype) {
    fail("B is {}, not a {} matrix", to_string(n[1].type()), name_of(dtype));
  }
  const Array a = n.flag("transA") && n[0].rank() >= 2 ? move_axis(n[0], -1, -2) : n[0];
  const Array b = n.flag("transB") ? transpose(n[1], {1, 0}) : n[1];
  const Array result = scaled(matmul(a, b, widened(dtype)), n.number("alpha", 1));
  const double beta = n.number("beta", 1);
  if (!n.has_input(2) || beta == 0) return cast(result, dtype);
  return cast(result + broadcast_to(scaled(widen(n[2]), beta), result.shape()), dtype);
}

Operators product_operators() {
  return {
      {"Det", 1, "", [](const Node& n) { return determinant(n[0]); }},
      {"Einsum", kVariadic, "equation",
       [](const Node& n) { return nn::einsum(n.get<std::string_view>("equation"), n.inputs()); }},
      {"Gemm", 3, "alpha beta broadcast transA transB", gemm},
      {"MatMul", 2, "", [](const Node& n) { return matmul(n[0], n[1]); }},
  };
}

}  // namespace minitvm::onnx
