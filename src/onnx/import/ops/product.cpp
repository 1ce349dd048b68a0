#include "graph/nn/product.h"

#include <cmath>

#include "graph/linalg/linalg.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/ops/window.h"

namespace minitvm::onnx {
namespace {

Array scaled(const Array& x, double factor) {
  if (!is_float(x.dtype()) && factor != std::floor(factor)) {
    refuse("scaling integers by {} is not supported", factor);
  }
  return factor == 1 ? x : x * factor;
}

Array inverse(const Node& n) {
  return cast(nn::linalg::inverse(nn::linalg::factored(widen(n["X"]))), n["X"].dtype());
}

}  // namespace

Array gemm(const Node& n) {
  const DataType dtype = n["A"].dtype();
  if (n["B"].rank() != 2 || n["B"].dtype() != dtype) {
    fail("B is {}, not a {} matrix", to_string(n["B"].type()), name_of(dtype));
  }
  const Array a = n.flag("transA") && n["A"].rank() >= 2 ? move_axis(n["A"], -1, -2) : n["A"];
  const Array b = n.flag("transB") ? transpose(n["B"], {1, 0}) : n["B"];
  const Array result = scaled(matmul(a, b, widened(dtype)), n.number("alpha", 1));
  const double beta = n.number("beta", 1);
  if (!n.has_input("C") || beta == 0) return cast(result, dtype);
  return cast(result + broadcast_to(scaled(widen(n["C"]), beta), result.shape()), dtype);
}

Operators product_operators() {
  return {
      {"Det", "X", "", [](const Node& n) { return nn::linalg::determinant(n["X"]); }},
      {"Einsum", "inputs...", "equation",
       [](const Node& n) { return nn::einsum(n.get<std::string_view>("equation"), n.inputs()); }},
      {"Gemm", "A B C", "alpha beta broadcast transA transB", gemm},
      {"com.microsoft.Inverse", "X", "", inverse},
      {"MatMul", "A B", "", [](const Node& n) { return matmul(n["A"], n["B"]); }},
  };
}

}  // namespace minitvm::onnx
