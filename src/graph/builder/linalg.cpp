// The public functions of linear algebra. Each checks its values, and calls graph/linalg.

#include <minitvm/linalg.h>

#include "graph/builder/frame.h"
#include "graph/linalg/linalg.h"
#include "graph/linalg/matrix.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::linalg {
namespace {

namespace inner = nn::linalg;
using nn::Array;

/// One call of a public function. It widens the operands, and gives the results the type of the
/// first.
class Call {
 public:
  explicit Call(const Value& first) : frame_(*state_of(first).frame), dtype_(first.dtype()) {}

  Array any(const Value& x) const {
    if (x.dtype() != dtype_) fail("expected {}, not {}", name_of(dtype_), name_of(x.dtype()));
    return nn::widen({frame_.builder, frame_.unwrap(x)});
  }

  Array floats(const Value& x) const {
    if (!is_float(dtype_)) fail("linear algebra does not apply to {}", name_of(dtype_));
    return any(x);
  }

  Array matrix(const Value& x) const {
    const Array array = floats(x);
    if (array.rank() < 2) fail("expected a matrix, not {}", to_string(array.type()));
    return array;
  }

  Array symmetric(const Value& x, Symmetry symmetry) const {
    const Array a = inner::as_square(matrix(x));
    if (symmetry == Symmetry::Mean) return inner::symmetrized(a);
    const Array is_lower = less(inner::column_numbers(a), inner::row_numbers(a));
    const Array other = inner::transposed(a);
    return symmetry == Symmetry::Lower ? where(is_lower, a, other) : where(is_lower, other, a);
  }

  Array right_side(const Value& b) const {
    return b.shape().size() == 1 ? unsqueeze(floats(b), {1}) : matrix(b);
  }

  Array cutoff(const std::optional<Value>& given, const Array& usual) const {
    return given ? nn::cast({frame_.builder, frame_.unwrap(*given)}, usual.dtype()) : usual;
  }

  Value result(const Array& x) const {
    return frame_.wrap((is_float(x.dtype()) ? nn::cast(x, dtype_) : x).value());
  }

  /// A solution is a vector if the right-hand side was.
  Value solution(const Array& x, const Value& b) const {
    return result(b.shape().size() == 1 ? squeeze(x, {-1}) : x);
  }

 private:
  builder::Frame& frame_;
  DataType dtype_;
};

/// Adds the columns that make a square orthogonal matrix of orthonormal ones.
Array completed(const Array& columns) {
  const Dim& m = inner::height(columns);
  if (inner::width(columns) == m) return columns;
  const Array rest = inner::qr(columns, true).complement;
  return nn::reshape(nn::concat({columns, rest}, -1), joined(inner::batch_of(columns), {m, m}));
}

Array rank_of(const Array& singular_values, const Array& cutoff) {
  return sum(cast(inner::is_significant(singular_values, cutoff), DataType::Int64), {-1});
}

}  // namespace

Value solve(const Value& a, const Value& b) {
  const Call call(a);
  return call.solution(inner::solve(inner::factored(call.matrix(a)), call.right_side(b)), b);
}

Value inv(const Value& a) {
  const Call call(a);
  return call.result(inner::inverse(inner::factored(call.matrix(a))));
}

Value matrix_power(const Value& a, int64_t exponent) {
  const Call call(a);
  return call.result(inner::matrix_power(exponent < 0 ? call.matrix(a) : call.any(a), exponent));
}

Value solve_triangular(const Value& a, const Value& b, const TriangularOptions& options) {
  const Call call(a);
  const Array t = options.transposed ? inner::transposed(call.matrix(a)) : call.matrix(a);
  const inner::Triangle triangle{options.lower != options.transposed, options.unit_diagonal};
  return call.solution(inner::solve_triangular(t, call.right_side(b), triangle), b);
}

Value cho_solve(const Value& factor, const Value& b, bool lower) {
  const Call call(factor);
  const Array l = lower ? call.matrix(factor) : inner::transposed(call.matrix(factor));
  const Array half = inner::solve_triangular(l, call.right_side(b), inner::kLower);
  return call.solution(inner::solve_triangular(inner::transposed(l), half, inner::kUpper), b);
}

Value det(const Value& a) {
  const Call call(a);
  return call.result(inner::determinant(call.matrix(a)));
}

LogDeterminant slogdet(const Value& a) {
  const Call call(a);
  const inner::Factored factored = inner::factored(call.matrix(a));
  return {call.result(inner::determinant_sign(factored)),
          call.result(inner::log_determinant(factored))};
}

Value cholesky(const Value& a, Symmetry symmetry) {
  const Call call(a);
  return call.result(inner::cholesky(call.symmetric(a, symmetry)));
}

Lu lu(const Value& a) {
  const Call call(a);
  const auto [both, order] = inner::lu(call.matrix(a));
  const Array ones = inner::identity(both, inner::height(both), inner::height(both));
  const Array p = cast(equal(inner::row_numbers(both), inner::transposed(order)), both.dtype());
  return {call.result(p), call.result(inner::lower_part(both, true) + ones),
          call.result(inner::upper_part(both))};
}

Qr qr(const Value& a, bool complete) {
  const Call call(a);
  const auto [q, r, complement] = inner::qr(call.matrix(a), complete);
  const Dim columns = inner::width(q) + inner::width(complement);
  return {call.result(complete ? nn::concat({q, complement}, -1) : q),
          call.result(inner::resized(r, columns, inner::width(r)))};
}

Eigh eigh(const Value& a, Symmetry symmetry) {
  const Call call(a);
  const auto [values, vectors] = inner::eigh(call.symmetric(a, symmetry));
  return {call.result(values), call.result(vectors)};
}

Svd svd(const Value& a, bool complete) {
  const Call call(a);
  const auto [u, values, v] = inner::svd(call.matrix(a));
  return {call.result(complete ? completed(u) : u), call.result(values),
          call.result(inner::transposed(complete ? completed(v) : v))};
}

LeastSquares lstsq(const Value& a, const Value& b, const std::optional<Value>& cutoff) {
  const Call call(a);
  const nn::Arrays system = inner::as_system({call.matrix(a), call.right_side(b)});
  const Array matrix = call.matrix(a);
  const Array least = call.cutoff(cutoff, inner::usual_cutoff(matrix));
  const inner::Svd factors = inner::svd(matrix);
  const Array x = inner::least_squares(inner::pseudoinverse(matrix, factors, least), system[1]);
  const Array residual = inner::minus_product(system[1], system[0], x);
  return {call.solution(x, b), call.result(sum(residual * residual, {-2})),
          call.result(rank_of(factors.values, least)), call.result(factors.values)};
}

Value pinv(const Value& a, const std::optional<Value>& cutoff) {
  const Call call(a);
  const Array matrix = call.matrix(a);
  const Array least = call.cutoff(cutoff, 10 * inner::usual_cutoff(matrix));
  return call.result(inner::as_matrix(inner::pseudoinverse(matrix, inner::svd(matrix), least)));
}

Value matrix_rank(const Value& a, const std::optional<Value>& cutoff) {
  const Call call(a);
  const Array matrix = call.matrix(a);
  return call.result(
      rank_of(inner::svd(matrix).values, call.cutoff(cutoff, inner::usual_cutoff(matrix))));
}

Value vector_norm(const Value& x, const std::vector<int64_t>& axes, double order, bool keep_axes) {
  const Call call(x);
  const Array norm = inner::vector_norm(call.floats(x), axes, order);
  return call.result(keep_axes ? norm : squeeze(norm, axes));
}

Value matrix_norm(const Value& a, double order) {
  const Call call(a);
  return call.result(inner::matrix_norm(call.matrix(a), order));
}

}  // namespace minitvm::linalg
