"""Reductions over axes, and their running forms."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops import elementwise
from minitvm._ops.arguments import as_axes, as_axis, size_of
from minitvm._ops.creation import full_like
from minitvm._ops.elementwise import equal, exp, log, maximum, minimum, not_equal, sqrt
from minitvm._ops.floats import as_floats, isclose, isfinite, isnan
from minitvm._ops.joining import concatenate
from minitvm._ops.shapes import asarray, broadcast_arrays, broadcast_to, expand_dims, ravel
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import BOOL, INT, Axes, Tracer, as_int, is_float, trace_array

__all__ = [
    "all", "allclose", "amax", "amin", "any", "argmax", "argmin", "array_equal", "count_nonzero",
    "cummax", "cummin", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "logsumexp",
    "max", "mean", "min", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip


def _summable(a: Any, dtype: DTypeLike | None) -> Any:
    """Widens bools and short integers to 64 bits, as NumPy does before it adds them."""
    x = asarray(a, dtype)
    if dtype is not None or is_float(x.dtype) or x.dtype.itemsize == 8:
        return x
    return x.astype(np.uint64 if x.dtype.kind == "u" else INT)


def _masked(x: Any, where: Any, neutral: Any) -> Any:
    if where is None:
        return x
    return elementwise.where(broadcast_to(where, x.shape), x, full_like(x, neutral))


def _reduce(name: str, x: Tracer, axis: Axes, keepdims: bool) -> Any:
    if x.dtype == BOOL:
        extreme = {"sum": "max", "prod": "min"}.get(name, name)
        return _reduce(extreme, x.astype(np.uint8), axis, keepdims).astype(BOOL)
    return x._like(native.reduce(name, x._native(), as_axes(axis, x.ndim), bool(keepdims)))


@operation
def sum(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    total = _reduce("sum", _masked(_summable(a, dtype), where, 0), axis, keepdims)
    return total if initial is None else total + full_like(total, initial)


@operation
def prod(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    total = _reduce("prod", _masked(_summable(a, dtype), where, 1), axis, keepdims)
    return total if initial is None else total * full_like(total, initial)


def _count(x: Any, axis: Axes, keepdims: bool, where: Any) -> Any:
    """Counts the elements that are reduced, as a weak integer."""
    if where is None:
        return asarray(size_of([x.shape[i] for i in as_axes(axis, x.ndim)]))
    return Tracer(
        count_nonzero(broadcast_to(where, x.shape), axis, keepdims=keepdims)._native(), True
    )


def _mean(x: Any, axis: Axes, keepdims: bool, where: Any, lost: Any = 0) -> Any:
    """Divides the sum by the count, less `lost`."""
    if where is None and isinstance(lost, int | float) and lost == 0:
        return _reduce("mean", x, axis, keepdims)
    # The sum and the count may overflow a float of 16 bits.
    wide = x.astype(np.float32) if x.dtype.itemsize == 2 else x
    count = maximum(_count(x, axis, keepdims, where) - lost, 0)
    return x._like(
        (sum(wide, axis, keepdims=keepdims, where=where) / count).astype(x.dtype)._native()
    )


@operation
def mean(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Any = None,
) -> Any:
    return asarray(_mean(as_floats(asarray(a, dtype))[0], axis, keepdims, where), dtype)


@operation
def var(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise Error("ddof and correction are two names for one argument")
    (x,) = as_floats(asarray(a, dtype))
    distances = _masked(x - _mean(x, axis, True, where), where, 0)
    return asarray(
        _mean(distances**2, axis, keepdims, where, ddof if correction is None else correction),
        dtype,
    )


@operation
def std(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
    correction: Any = None,
) -> Any:
    variance = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, correction=correction)
    # The `where` makes the derivative 0 at a variance of 0, where that of sqrt is infinite.
    return elementwise.where(variance == 0, 0, sqrt(variance))


def _extreme(name: str, a: Any, axis: Axes, keepdims: bool, initial: Any, where: Any) -> Any:
    if where is not None and initial is None:
        raise Error(f"{name} needs an `initial` value for where the mask leaves nothing")
    result = _reduce(name, _masked(trace_array(a), where, initial), axis, keepdims)
    if initial is None:
        return result
    return (minimum if name == "min" else maximum)(result, full_like(result, initial))


@operation
def min(
    a: Any, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Any:
    return _extreme("min", a, axis, keepdims, initial, where)


@operation
def max(
    a: Any, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Any:
    return _extreme("max", a, axis, keepdims, initial, where)


amin, amax = min, max


@operation
def ptp(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@operation
def any(a: Any, axis: Axes = None, *, keepdims: bool = False, where: Any = None) -> Any:
    return _reduce("max", _masked(trace_array(a, BOOL), where, False), axis, keepdims)


@operation
def all(a: Any, axis: Axes = None, *, keepdims: bool = False, where: Any = None) -> Any:
    return _reduce("min", _masked(trace_array(a, BOOL), where, True), axis, keepdims)


@operation
def count_nonzero(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return sum(not_equal(a, 0), axis, keepdims=keepdims)


@operation
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return all(isclose(a, b, rtol, atol, equal_nan))


@operation
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = asarray(a1), asarray(a2)
    if x.shape == y.shape:
        return all(equal(x, y) | (isnan(x) & isnan(y) & bool(equal_nan)))
    if x.ndim == y.ndim and builtins.any(isinstance(n, str) for n in x.shape + y.shape):
        raise Error(
            f"whether the shapes {x.shape} and {y.shape} are equal is not known while tracing"
        )
    return asarray(False)


@operation
def logsumexp(
    a: Any, axis: Axes = None, b: Any = None, *, keepdims: bool = False, where: Any = None
) -> Any:
    """Gives the logarithm of the sum of `b * exp(a)`."""
    if b is None:
        return _reduce("logsumexp", _masked(as_floats(a)[0], where, -math.inf), axis, keepdims)
    x, weights = broadcast_arrays(*as_floats(a, b))
    x = _masked(x, where, -math.inf)
    top = max(elementwise.where(weights == 0, -math.inf, x), axis, keepdims=True)
    shift = elementwise.where(isfinite(top), top, 0)
    # A term of no weight may be too large for the shift. The others keep their slope by the weight.
    is_void = (weights == 0) & ~isfinite(exp(x - shift))
    terms = exp(elementwise.where(is_void, -math.inf, x - shift))
    result = log(sum(weights * terms, axis, keepdims=True)) + shift
    return result if keepdims else result.squeeze(as_axes(axis, x.ndim))


def _along(name: str, x: Tracer, axis: int | None) -> Any:
    line = ravel(x) if axis is None else x
    numbers = line.astype(np.uint8) if x.dtype == BOOL else line
    return Tracer(native.along_axis(name, numbers._native(), as_int(axis or 0)))


def _position(name: str, a: Any, axis: int | None, keepdims: bool) -> Any:
    x = trace_array(a)
    found = _along(name, x, axis)
    return expand_dims(found, as_axes(axis, x.ndim)) if keepdims else found


@operation
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _position("argmin", a, axis, keepdims)


@operation
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _position("argmax", a, axis, keepdims)


def _running(name: str, x: Tracer, axis: int | None) -> Tracer:
    if x.dtype == BOOL:
        name = {"cumsum": "cummax", "cumprod": "cummin"}.get(name, name)
    return x._like(_along(name, x, axis).astype(x.dtype)._native())


@operation
def cumsum(a: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tracer:
    return _running("cumsum", _summable(a, dtype), axis)


@operation
def cumprod(a: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tracer:
    return _running("cumprod", _summable(a, dtype), axis)


@operation
def cummin(a: Any, axis: int = 0) -> Tracer:
    return _running("cummin", trace_array(a), axis)


@operation
def cummax(a: Any, axis: int = 0) -> Tracer:
    return _running("cummax", trace_array(a), axis)


def _cumulative(
    running: Any, first: int | None, a: Any, axis: int | None, dtype: DTypeLike | None
) -> Any:
    if axis is None and asarray(a).ndim > 1:
        raise Error("an array of several axes needs an `axis` to accumulate along")
    result = running(a, axis, dtype)
    if first is None:
        return result
    axis = as_axis(axis or 0, result.ndim)
    shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    return concatenate([full_like(result, first, shape=shape), result], axis)


@operation
def cumulative_sum(
    x: Any,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Any:
    return _cumulative(cumsum, 0 if include_initial else None, x, axis, dtype)


@operation
def cumulative_prod(
    x: Any,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Any:
    return _cumulative(cumprod, 1 if include_initial else None, x, axis, dtype)
