#pragma once

// Linear algebra on the matrices in the last two axes of float tensors. Any other axes are a batch,
// and the batches of two operands broadcast. 16-bit floats are computed in float32. A right-hand
// side `b` is a matrix, unless it has rank 1. docs/linalg.md describes the methods and derivatives.

#include <minitvm/value.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace minitvm::linalg {

// ---- Solving. A singular matrix gives infinities or NaN.

Value solve(const Value& a, const Value& b);
Value inv(const Value& a);
/// Integers are accepted too, unless the exponent is negative.
Value matrix_power(const Value& a, int64_t exponent);

struct TriangularOptions {
  /// Only this triangle of the matrix is read.
  bool lower = false;
  /// Solves with the transpose.
  bool transposed = false;
  /// The diagonal is taken to be ones.
  bool unit_diagonal = false;
};

Value solve_triangular(const Value& a, const Value& b, const TriangularOptions& options = {});
/// Solves with the matrix that has this lower or upper Cholesky factor.
Value cho_solve(const Value& factor, const Value& b, bool lower = true);

// ---- Determinants

Value det(const Value& a);

struct LogDeterminant {
  Value sign;
  Value log_abs;
};

LogDeterminant slogdet(const Value& a);

// ---- Factorizations

/// How a symmetric matrix is read: as the mean of it and its transpose, or from one triangle.
enum class Symmetry : uint8_t { Mean, Lower, Upper };

/// Gives the lower factor, which is NaN unless the matrix is positive definite.
Value cholesky(const Value& a, Symmetry symmetry = Symmetry::Mean);

/// A square matrix is p l u, where p is a permutation matrix and l has ones on its diagonal.
struct Lu {
  Value p;
  Value l;
  Value u;
};

Lu lu(const Value& a);

struct Qr {
  Value q;
  Value r;
};

/// For an m by n matrix, q has min(m, n) columns, or m if it is complete.
Qr qr(const Value& a, bool complete = false);

/// The values ascend, and the vectors are columns. Vectors that are not used are not computed.
struct Eigh {
  Value values;
  Value vectors;
};

Eigh eigh(const Value& a, Symmetry symmetry = Symmetry::Mean);

/// The matrix is u diag(s) vh, and s descends. Vectors that are not used are not computed.
struct Svd {
  Value u;
  Value s;
  Value vh;
};

/// With `complete`, u and vh are square.
Svd svd(const Value& a, bool complete = false);

// ---- Rank and least squares. Singular values up to `cutoff` times the largest count as zero. For
// an m by n matrix it is by default max(m, n) times the type's epsilon, and ten times that for
// `pinv`.

struct LeastSquares {
  /// The shortest x among those that bring a x closest to b.
  Value x;
  /// The squared length of each column of b - a x.
  Value residuals;
  Value rank;
  Value singular_values;
};

LeastSquares lstsq(const Value& a, const Value& b, const std::optional<Value>& cutoff = {});
Value pinv(const Value& a, const std::optional<Value>& cutoff = {});
Value matrix_rank(const Value& a, const std::optional<Value>& cutoff = {});

// ---- Norms

/// The order 0 counts the elements that are not zero. The order 2 over two axes is Frobenius' norm.
Value vector_norm(const Value& x, const std::vector<int64_t>& axes, double order = 2,
                  bool keep_axes = false);
/// The order is 1, 2 or infinity, or the negative of one of those, as in NumPy.
Value matrix_norm(const Value& a, double order);

}  // namespace minitvm::linalg
