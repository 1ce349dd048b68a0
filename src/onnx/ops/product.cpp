#include "nn/product.h"

#include <cmath>

#include "nn/broadcast.h"
#include "nn/indexing.h"
#include "nn/movement.h"
#include "nn/reduction.h"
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

/// By Gaussian elimination, a column in each step, with the largest pivot.
Array determinant(const Node& n) {
  ir::Builder& builder = n.builder();
  const Dim& size = n[0].extent(-1);
  builder.require({equal(n[0].extent(-2), size),
                   "a matrix of {} by {} is not square",
                   {n[0].extent(-2), size}});
  const Dims batch = part(n[0].shape(), 0, n[0].rank() - 2);
  const Dims shape{product(batch), size, size};
  const auto eliminate = [&](const Arrays& now) {
    const Array &matrix = now[0], &total = now[1], &k = now[2];
    const Array which = nn::coordinate(builder, part(shape, 0, 2), 0);
    const Array row = nn::iota(builder, size);
    const Array sizes = where(less(row, k), -1, abs(take(matrix, k, 2)));
    const Array best = unsqueeze(arg_extreme(ScalarOp::Max, sizes, 1), {1});
    const Array swapped =
        gather(matrix, {which, where(equal(row, k), best, where(equal(row, best), k, row))});
    const Array top = take(swapped, k, 1);
    const Array pivot = unsqueeze(take(top, k, 1), {1});
    const Array factors =
        where(greater(row, k), take(swapped, k, 2) / where(equal(pivot, 0), 1, pivot), 0);
    return Arrays{swapped - unsqueeze(factors, {2}) * unsqueeze(top, {1}),
                  total * where(equal(best, k), pivot, -pivot)};
  };
  const Array x = reshape(widen(n[0]), shape);
  const Arrays operands{x, nn::full(builder, {shape[0], 1}, Scalar::from_int(x.dtype(), 1)),
                        nn::iota(builder, size)};
  if (size == 0) return cast(reshape(operands[1], batch), n[0].dtype());
  return cast(reshape(nn::scan({2, size}, operands, eliminate)[1], batch), n[0].dtype());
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
      {"Det", 1, "", determinant},
      {"Einsum", kVariadic, "equation",
       [](const Node& n) { return nn::einsum(n.get<std::string_view>("equation"), n.inputs()); }},
      {"Gemm", 3, "alpha beta broadcast transA transB", gemm},
      {"MatMul", 2, "", [](const Node& n) { return matmul(n[0], n[1]); }},
  };
}

}  // namespace minitvm::onnx
