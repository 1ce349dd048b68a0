"""The functions of `minitvm.linalg`, which convert their arguments and call the C++ ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from minitvm import _ops
from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Symmetry, Value
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import FLOAT, Axes, Tracer, as_int, promote, trace_array


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _floats(a: Any) -> tuple[Value, bool]:
    (value,), weak = promote([a], to_float=True)
    return value, weak


def _wrapped(values: Sequence[Value], weak: bool) -> list[Tracer]:
    return [Tracer(value, weak) for value in values]


def _choice(name: str, given: Any, known: dict[Any, Any]) -> Any:
    if given not in list(known):
        raise Error(f"{name} must be one of {', '.join(map(repr, known))}, not {given!r}")
    return known[given]


def _cutoff(**given: Any) -> Value | None:
    """Takes the one tolerance that is given, under any of its names."""
    present = [value for value in given.values() if value is not None]
    if len(present) > 1:
        raise Error(f"{' and '.join(given)} cannot both be given")
    return trace_array(present[0], FLOAT)._native() if present else None


# ---- Solving


@operation
def solve(a: Any, b: Any) -> Tracer:
    """The x for which a @ x = b. If b has one axis, it is a vector."""
    (matrix, right), weak = promote([a, b], to_float=True)
    return Tracer(native.solve(matrix, right), weak)


@operation
def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Tracer:
    """Solves with one triangle of a, or with its transpose if `trans` is 1 or "T"."""
    turned = _choice("trans", trans, {0: False, 1: True, 2: True, "N": False, "T": True, "C": True})
    (matrix, right), weak = promote([a, b], to_float=True)
    solution = native.solve_triangular(matrix, right, bool(lower), turned, bool(unit_diagonal))
    return Tracer(solution, weak)


@operation
def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Tracer:
    """Solves with a matrix, given its Cholesky factor and whether that is the lower one."""
    if not isinstance(c_and_lower, tuple) or len(c_and_lower) != 2:
        raise Error("cho_solve takes a pair: the factor, and whether it is lower triangular")
    (factor, right), weak = promote([c_and_lower[0], b], to_float=True)
    return Tracer(native.cho_solve(factor, right, bool(c_and_lower[1])), weak)


@operation
def inv(a: Any) -> Tracer:
    matrix, weak = _floats(a)
    return Tracer(native.inv(matrix), weak)


@operation
def matrix_power(a: Any, n: int) -> Tracer:
    (matrix,), weak = promote([a], to_float=as_int(n) < 0)
    return Tracer(native.matrix_power(matrix, as_int(n)), weak)


@operation
def det(a: Any) -> Tracer:
    matrix, weak = _floats(a)
    return Tracer(native.det(matrix), weak)


@operation
def slogdet(a: Any) -> Any:
    """The determinant's sign, and the logarithm of its absolute value."""
    matrix, weak = _floats(a)
    return SlogdetResult(*_wrapped(native.slogdet(matrix), weak))


# ---- Factorizations


@operation
def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Tracer:
    """The factor L for which a = L @ L.T, or its transpose. It is NaN if there is none."""
    matrix, weak = _floats(a)
    triangle = Symmetry.Upper if upper else Symmetry.Lower
    factor = Tracer(native.cholesky(matrix, Symmetry.Mean if symmetrize_input else triangle), weak)
    return trace_array(_ops.swapaxes(factor, -1, -2)) if upper else factor


@operation
def lu(a: Any) -> Any:
    """The permutation matrix and the triangular factors for which a square a = P @ L @ U."""
    matrix, weak = _floats(a)
    return tuple(_wrapped(native.lu(matrix), weak))


@operation
def qr(a: Any, mode: str = "reduced") -> Any:
    complete = _choice("mode", mode, {"reduced": False, "complete": True, "r": False})
    matrix, weak = _floats(a)
    factors = QRResult(*_wrapped(native.qr(matrix, complete), weak))
    return factors.R if mode == "r" else factors


@operation
def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = True) -> Any:  # noqa: N803
    """The eigenvalues of a symmetric matrix in ascending order, and its eigenvectors as columns."""
    triangle = _choice("UPLO", UPLO or "L", {"L": Symmetry.Lower, "U": Symmetry.Upper})
    matrix, weak = _floats(a)
    parts = native.eigh(matrix, Symmetry.Mean if symmetrize_input else triangle)
    return EighResult(*_wrapped(parts, weak))


@operation
def eigvalsh(a: Any, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Tracer:  # noqa: N803
    return trace_array(eigh(a, UPLO, symmetrize_input).eigenvalues)


@operation
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """The U, S and Vh for which a = U @ diag(S) @ Vh. `hermitian` is a hint that is not needed."""
    del hermitian
    matrix, weak = _floats(a)
    factors = SVDResult(*_wrapped(native.svd(matrix, bool(full_matrices and compute_uv)), weak))
    return factors if compute_uv else factors.S


def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


# ---- Rank and least squares


@operation
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """The shortest x that brings a @ x closest to b, the residuals, the rank and a's svdvals."""
    (matrix, right), weak = promote([a, b], to_float=True)
    if isinstance(rcond, int | float) and rcond < 0:  # This is NumPy's way to ask for epsilon.
        rcond = 2.0**-52 if matrix.dtype == "float64" else 2.0**-23
    return tuple(_wrapped(native.lstsq(matrix, right, _cutoff(rcond=rcond)), weak))


@operation
def pinv(a: Any, rtol: Any = None, hermitian: bool = False, *, rcond: Any = None) -> Tracer:
    del hermitian
    matrix, weak = _floats(a)
    return Tracer(native.pinv(matrix, _cutoff(rtol=rtol, rcond=rcond)), weak)


@operation
def matrix_rank(a: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tracer:
    """Counts the singular values above `tol`, or above `rtol` times the largest."""
    del hermitian
    cutoff, x = _cutoff(tol=tol, rtol=rtol), trace_array(a)
    if x.ndim < 2:
        x = x.reshape(1, -1)
    if tol is not None:
        return trace_array(_ops.sum(svdvals(x) > _ops.expand_dims(tol, -1), -1))
    return Tracer(native.matrix_rank(_floats(x)[0], cutoff))


# ---- Norms


def _as_axes(axis: Axes, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    return [as_int(each) for each in (axis if isinstance(axis, Sequence) else [axis])]


@operation
def vector_norm(x: Any, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tracer:
    if isinstance(ord, str | Tracer):
        raise Error(f"the order of a vector's norm must be a Python number, not {ord!r}")
    value, weak = _floats(x)
    axes = _as_axes(axis, len(value.shape))
    return Tracer(native.vector_norm(value, axes, float(ord), bool(keepdims)), weak)


@operation
def matrix_norm(x: Any, *, keepdims: bool = False, ord: float | str = "fro") -> Tracer:
    if ord == "fro":
        found = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        found = _ops.sum(svdvals(x), -1)
    elif isinstance(ord, str | Tracer):
        raise Error(f"a matrix has no norm of order {ord!r}")
    else:
        matrix, weak = _floats(x)
        found = Tracer(native.matrix_norm(matrix, float(ord)), weak)
    return trace_array(found[..., None, None] if keepdims else found)


@operation
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tracer:
    """A vector's norm over one axis, or a matrix's over two. By default it is that of x.ravel()."""
    array = trace_array(x)
    axes = _as_axes(axis, array.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise Error(f"a norm takes one axis or two, not {len(axes)}")
    if ord is None or len(axes) == 1:
        order = 2 if ord is None else ord
        return trace_array(vector_norm(array, axis=axes, keepdims=keepdims, ord=order))
    others = [i for i in range(array.ndim) if i not in axes and i - array.ndim not in axes]
    found = matrix_norm(_ops.transpose(array, others + axes), ord=ord)
    return trace_array(_ops.expand_dims(found, axes) if keepdims else found)


# ---- These differ from the main namespace's functions by working on the last axes.


def diagonal(x: Any, *, offset: int = 0) -> Any:
    return _ops.diagonal(x, offset, -2, -1)


def trace(x: Any, *, offset: int = 0, dtype: DTypeLike | None = None) -> Any:
    return _ops.trace(x, offset, -2, -1, dtype)


def cross(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    return _ops.cross(x1, x2, axis=axis)
