"""NumPy's functions that make, rearrange, reduce and multiply arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Value
from minitvm._ops.elementwise import sqrt, where
from minitvm._tracing.jit import operation
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import (
    BOOL,
    INT,
    Axes,
    ShapeLike,
    Tracer,
    as_dtype,
    as_int,
    as_shape,
    is_float,
    promote,
    trace_array,
)

# ---- Making arrays. Without a `dtype` their type is weak, as a Python number's is.


@operation
def asarray(a: Any, dtype: DTypeLike | None = None) -> Tracer:
    return trace_array(a, None if dtype is None else as_dtype(dtype))


array = asarray


@operation
def full(shape: ShapeLike, fill_value: Any, dtype: DTypeLike | None = None) -> Tracer:
    return trace_array(broadcast_to(asarray(fill_value, dtype), shape))


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None) -> Any:
    return full(shape, 0.0, dtype)


def ones(shape: ShapeLike, dtype: DTypeLike | None = None) -> Any:
    return full(shape, 1.0, dtype)


@operation
def full_like(a: Any, fill_value: Any, dtype: DTypeLike | None = None) -> Tracer:
    like: Tracer = asarray(a, dtype)
    return like._like(full(like.shape, fill_value, like.dtype)._native())


def zeros_like(a: Any, dtype: DTypeLike | None = None) -> Any:
    return full_like(a, 0, dtype)


def ones_like(a: Any, dtype: DTypeLike | None = None) -> Any:
    return full_like(a, 1, dtype)


@operation
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None) -> Tracer:
    """Works as NumPy's does. A lone argument may also be a named size or a traced integer."""
    if stop is None and step == 1 and isinstance(start, str):
        value = builder().iota(start)
    elif stop is None and step == 1 and isinstance(start, Tracer) and not is_float(start.dtype):
        value = native.unary("iota", start.astype(INT)._native())
    else:
        numbers = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
        value = builder().constant(numbers.astype(float if is_float(numbers.dtype) else INT))
    return trace_array(asarray(Tracer(value, True), dtype))


@operation
def linspace(start: Any, stop: Any, num: int = 50, dtype: DTypeLike | None = None) -> Tracer:
    low, high = trace_array(start), trace_array(stop)
    fraction = Tracer(builder().constant(np.linspace(0, 1, as_int(num))), True)
    fraction = fraction.reshape(num, *[1] * (low + high).ndim)
    return trace_array(asarray(low * (1 - fraction) + high * fraction, dtype))


@operation
def eye(n: int | str, dtype: DTypeLike | None = None) -> Tracer:
    places = Tracer(builder().iota(*as_shape(n)))
    return trace_array(asarray((places[:, None] == places) * 1.0, dtype))


# ---- Rearranging


def _axes(axes: Axes, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [as_int(axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    wrapped = [axis % rank for axis in given if -rank <= axis < rank]
    if len(set(wrapped)) != len(given):
        raise Error(f"{axes} does not name distinct axes of an array of rank {rank}")
    return wrapped


@operation
def reshape(a: Any, shape: ShapeLike) -> Tracer:
    x = trace_array(a)
    return x._like(native.reshape(x._native(), as_shape(shape)))


def ravel(a: Any) -> Any:
    return reshape(a, -1)


@operation
def broadcast_to(array: Any, shape: ShapeLike) -> Tracer:
    x = trace_array(array)
    return x._like(native.broadcast_to(x._native(), as_shape(shape)))


@operation
def transpose(a: Any, axes: Sequence[int] | None = None) -> Tracer:
    x = trace_array(a)
    order = _axes(axes, x.ndim)
    return x._like(native.transpose(x._native(), order[::-1] if axes is None else order))


@operation
def swapaxes(a: Any, axis1: int, axis2: int) -> Tracer:
    order = _axes(None, trace_array(a).ndim)
    (i,), (j,) = _axes(axis1, len(order)), _axes(axis2, len(order))
    order[i], order[j] = j, i
    return trace_array(transpose(a, order))


@operation
def expand_dims(a: Any, axis: int | Sequence[int]) -> Tracer:
    x = trace_array(a)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    added = _axes(axis, rank)
    return x[tuple(None if i in added else slice(None) for i in range(rank))]


@operation
def squeeze(a: Any, axis: Axes = None) -> Tracer:
    x = trace_array(a)
    gone = [i for i in _axes(axis, x.ndim) if axis is not None or x.shape[i] == 1]
    return trace_array(reshape(x, [n for i, n in enumerate(x.shape) if i not in gone]))


@operation
def flip(m: Any, axis: Axes = None) -> Tracer:
    x = trace_array(m)
    flipped = _axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in flipped else 1) for i in range(x.ndim))]


@operation
def concatenate(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    values, weak = promote(list(arrays))
    return Tracer(native.concat(values, as_int(axis)), weak)


@operation
def stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    return trace_array(concatenate([expand_dims(x, axis) for x in arrays], axis))


@operation
def take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    x = trace_array(ravel(a) if axis is None else a)
    return x[(*[slice(None)] * _axes(axis or 0, x.ndim)[0], trace_array(indices) + 0)]


# ---- Reducing


def _summable(a: Any) -> Tracer:
    """Widens bools and short integers to 64 bits, as NumPy does before it adds them."""
    x = trace_array(a)
    if is_float(x.dtype) or x.dtype.itemsize == 8:
        return x
    return x.astype(np.uint64 if x.dtype.kind == "u" else INT)


def _as_float(a: Any) -> Tracer:
    (value,), weak = promote([a], to_float=True)
    return Tracer(value, weak)


def _reduce(name: str, x: Tracer, axis: Axes, keepdims: bool) -> Tracer:
    return x._like(native.reduce(name, x._native(), _axes(axis, x.ndim), bool(keepdims)))


@operation
def sum(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("sum", _summable(a), axis, keepdims)


@operation
def prod(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("prod", _summable(a), axis, keepdims)


@operation
def mean(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("mean", _as_float(a), axis, keepdims)


@operation
def var(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    x = _as_float(a)
    return _reduce("mean", (x - _reduce("mean", x, axis, True)) ** 2, axis, keepdims)


@operation
def std(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    variance = var(a, axis, keepdims=keepdims)
    # The `where` makes the derivative 0 at a variance of 0, where that of sqrt is infinite.
    return trace_array(where(variance == 0, 0, sqrt(variance)))


@operation
def min(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("min", trace_array(a), axis, keepdims)


@operation
def max(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("max", trace_array(a), axis, keepdims)


@operation
def any(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("max", trace_array(a, BOOL).astype(np.uint8), axis, keepdims).astype(BOOL)


@operation
def all(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("min", trace_array(a, BOOL).astype(np.uint8), axis, keepdims).astype(BOOL)


@operation
def logsumexp(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("logsumexp", _as_float(a), axis, keepdims)


def _along(name: str, x: Tracer, axis: int | None) -> Value:
    return native.along_axis(name, (ravel(x) if axis is None else x)._native(), as_int(axis or 0))


@operation
def argmin(a: Any, axis: int | None = None) -> Tracer:
    return Tracer(_along("argmin", trace_array(a), axis))


@operation
def argmax(a: Any, axis: int | None = None) -> Tracer:
    return Tracer(_along("argmax", trace_array(a), axis))


@operation
def cumsum(a: Any, axis: int | None = None) -> Tracer:
    x = _summable(a)
    return x._like(_along("cumsum", x, axis))


# ---- Multiplying


@operation
def matmul(x1: Any, x2: Any) -> Tracer:
    (a, b), weak = promote([x1, x2])
    return Tracer(native.binary("matmul", a, b), weak)


@operation
def einsum(subscripts: str, *operands: Any) -> Tracer:
    """Works as NumPy's does, and contracts the operands from left to right."""
    values, weak = promote(operands)
    return Tracer(native.einsum(subscripts, values), weak)


@operation
def dot(a: Any, b: Any) -> Tracer:
    x, y = trace_array(a), trace_array(b)
    if x.ndim == 0 or y.ndim == 0:
        return trace_array(x * y)
    if y.ndim <= 2:
        return trace_array(matmul(x, y))
    columns = reshape(transpose(y, [y.ndim - 2, *range(y.ndim - 2), y.ndim - 1]), (y.shape[-2], -1))
    return trace_array(reshape(matmul(x, columns), x.shape[:-1] + y.shape[:-2] + y.shape[-1:]))


@operation
def outer(a: Any, b: Any) -> Tracer:
    return trace_array(ravel(a)[:, None] * ravel(b))
