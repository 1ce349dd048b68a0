#pragma once

// Linear algebra on the matrices in the last two axes of float32 or float64 arrays.
//
// Each factorization and solver is a composite whose tag starts with "linalg.". All its operands
// and results have the same leading batch axes, however many, and its settings mention no axis. It
// has a derivative rule that is written with these same functions, so derivatives of every order
// exist, and none goes through a factorization's loops.

#include <string_view>

#include "graph/nn/array.h"

namespace minitvm::nn::linalg {

inline constexpr std::string_view kCholesky = "linalg.cholesky";
inline constexpr std::string_view kDeterminant = "linalg.det";
inline constexpr std::string_view kEigh = "linalg.eigh";
inline constexpr std::string_view kLeastSquares = "linalg.lstsq";
inline constexpr std::string_view kLogDeterminant = "linalg.logdet";
inline constexpr std::string_view kLu = "linalg.lu";
inline constexpr std::string_view kQr = "linalg.qr";
inline constexpr std::string_view kSolve = "linalg.solve";
inline constexpr std::string_view kSolveTriangular = "linalg.solve_triangular";
inline constexpr std::string_view kSvd = "linalg.svd";

// ---- Triangular matrices

/// The part of a square matrix that is read.
struct Triangle {
  bool is_lower = true;
  /// The diagonal is taken to be ones.
  bool is_unit = false;

  Triangle transposed() const { return {!is_lower, is_unit}; }
};

inline constexpr Triangle kLower{true, false};
inline constexpr Triangle kUnitLower{true, true};
inline constexpr Triangle kUpper{false, false};

/// Gives the x for which t x = b.
Array solve_triangular(const Array& t, const Array& b, Triangle triangle);

/// Gives the lower triangular factor of a matrix that must be symmetric. It is NaN unless the
/// matrix is positive definite.
Array cholesky(const Array& a);

// ---- Square matrices

/// Row i of L U is row order[i] of the matrix.
struct Lu {
  /// This has U on and above its diagonal, and L below, whose own diagonal is ones.
  Array factors;
  /// This is a column of int64.
  Array order;
};

Lu lu(const Array& a);

/// A square matrix with its factors, so that any number of solves and all their derivatives share
/// one factorization. Derivatives are taken with respect to the matrix, and never reach the
/// factors.
struct Factored {
  Array matrix;
  Lu lu;
};

Factored factored(const Array& a);
/// Gives the x for which a x = b, or for which transpose(a) x = b.
Array solve(const Factored& a, const Array& b, bool is_transposed = false);
Array inverse(const Factored& a);
Array matrix_power(const Array& a, int64_t exponent);

/// This also accepts 16-bit floats.
Array determinant(const Array& a);
/// Gives the derivative of the determinant by each element, for singular matrices too.
Array cofactors(const Array& a);
Array determinant_sign(const Factored& a);
/// Gives the logarithm of the determinant's absolute value.
Array log_determinant(const Factored& a);

// ---- Orthogonal factorizations. For an m by n matrix, k is min(m, n).

struct Qr {
  /// These are m by k, and k by n.
  Array q;
  Array r;
  /// These m - k columns complete q to an orthogonal matrix. There are none unless they are asked
  /// for.
  Array complement;
};

Qr qr(const Array& a, bool with_complement = false);

struct Eigh {
  /// These ascend.
  Array values;
  /// These are the columns.
  Array vectors;
};

/// The matrix must be symmetric.
Eigh eigh(const Array& a);

/// The matrix is u diag(values) transpose(v). The k values descend.
struct Svd {
  Array u;
  Array values;
  Array v;
};

Svd svd(const Array& a);

// ---- Least squares

/// A matrix with the factors of its pseudoinverse, which is v diag(inverses) transpose(u). As with
/// `Factored`, derivatives never reach the factors.
struct Pseudoinverse {
  Array matrix;
  Array u;
  /// This is a column, with 0 for each singular value that is taken to be zero.
  Array inverses;
  Array v;

  Pseudoinverse transposed() const;
};

/// Singular values up to `cutoff` times the largest are taken to be zero. The cutoff broadcasts to
/// the batch.
Array is_significant(const Array& singular_values, const Array& cutoff);
/// Gives the cutoff that allows for the rounding errors in a matrix of this size and type.
Array usual_cutoff(const Array& a);
Pseudoinverse pseudoinverse(const Array& a, const Svd& factors, const Array& cutoff);
/// Gives the shortest x among those that bring a x closest to b.
Array least_squares(const Pseudoinverse& a, const Array& b);
Array as_matrix(const Pseudoinverse& a);

// ---- Norms

/// Gives the p-norm over the axes, which stay with an extent of 1. No power of an element overflows
/// or underflows unless the norm does.
Array vector_norm(const Array& x, const Ints& axes, double p);
/// Gives NumPy's norm of this order: 1, 2 or infinity, or the negative of one of those.
Array matrix_norm(const Array& a, double order);

}  // namespace minitvm::nn::linalg
