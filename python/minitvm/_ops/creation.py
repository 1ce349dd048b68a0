"""Making arrays. Without a `dtype` their type is weak, as a Python number's is."""
# ruff: noqa: N803  NumPy names some parameters with capitals.

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops.arguments import as_extent, as_list, expect_choice, expect_device
from minitvm._ops.elementwise import ceil, floor, log10, maximum, power, sign, where
from minitvm._ops.shapes import asarray, broadcast_arrays, broadcast_to, moveaxis, ravel, reshape
from minitvm._tracing.jit import operation
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import INT, Extent, ShapeLike, Tracer, as_dtype, as_int, is_float

__all__ = [
    "arange", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "geomspace",
    "identity", "indices", "ix_", "linspace", "logspace", "meshgrid", "one_hot", "ones",
    "ones_like", "tri", "zeros", "zeros_like",
]  # fmt: skip


@operation
def full(
    shape: ShapeLike, fill_value: Any, dtype: DTypeLike | None = None, *, device: Any = None
) -> Any:
    return broadcast_to(asarray(fill_value, dtype, device=device), shape)


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None) -> Any:
    return full(shape, 0.0, dtype, device=device)


def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None) -> Any:
    return full(shape, 1.0, dtype, device=device)


@operation
def full_like(
    a: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
    device: Any = None,
) -> Tracer:
    like: Tracer = asarray(a, dtype, device=device)
    return like._like(
        full(like.shape if shape is None else shape, fill_value, like.dtype)._native()
    )


def zeros_like(
    a: Any, dtype: DTypeLike | None = None, *, shape: ShapeLike | None = None, device: Any = None
) -> Any:
    return full_like(a, 0, dtype, shape=shape, device=device)


def ones_like(
    a: Any, dtype: DTypeLike | None = None, *, shape: ShapeLike | None = None, device: Any = None
) -> Any:
    return full_like(a, 1, dtype, shape=shape, device=device)


empty, empty_like = zeros, zeros_like


def from_dlpack(x: Any, *, device: Any = None, copy: bool | None = None) -> Any:
    return asarray(x if isinstance(x, Tracer) else np.from_dlpack(x), device=device, copy=copy)


def positions(extent: Extent) -> Any:
    """Returns 0, 1, ... as a formula, which a kernel computes without reading memory."""
    return Tracer(builder().iota(as_extent(extent)), True)


@operation
def arange(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> Any:
    """Works as NumPy's does. The arguments may also be named sizes or traced numbers."""
    if stop is None:
        start, stop = 0, start
    if not isinstance(step, str | Tracer) and step == 0:
        raise Error("the step of a range is 0")
    is_count = type(start) is type(step) is int and start >= 0 and step > 0
    if not any(isinstance(bound, str | Tracer) for bound in (start, stop, step)):
        numbers = np.arange(start, stop, step)
        result = Tracer(
            builder().constant(numbers.astype(float if is_float(numbers.dtype) else INT)), True
        )
    elif is_count and isinstance(stop, str):
        result = positions(stop)[start::step]
    else:
        span, step = (_signed(stop) - _signed(start)), _signed(step)
        count = ceil(span / step) if is_float((span * step).dtype) else -(-span // step)
        result = start + step * Tracer(native.unary("iota", count.astype(INT)._native()), True)
    return asarray(result, dtype, device=device)


def _signed(number: Any) -> Any:
    x = asarray(number)
    return x if is_float(x.dtype) else Tracer(x.astype(INT)._native(), True)


@operation
def linspace(
    start: Any,
    stop: Any,
    num: Extent = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    expect_choice("endpoint", endpoint, (True, False))
    expect_device(device)
    low, high = broadcast_arrays(asarray(start) * 1.0, asarray(stop) * 1.0)
    places = reshape(positions(num), (num, *[1] * low.ndim))
    steps = asarray(as_extent(num)) - int(endpoint)
    step = (high - low) / maximum(steps, 1)
    result = where((places == steps) & (places > 0), high, low + places * step)
    if dtype is not None and not is_float(as_dtype(dtype)):
        result = floor(result)
    result = asarray(moveaxis(result, 0, axis), dtype)
    return (result, where(steps > 0, step, np.nan)) if retstep else result


@operation
def logspace(
    start: Any,
    stop: Any,
    num: Extent = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Any:
    return asarray(power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@operation
def geomspace(
    start: Any,
    stop: Any,
    num: Extent = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Any:
    side = sign(start)
    result = side * logspace(log10(side * start), log10(side * stop), num, endpoint)
    return asarray(moveaxis(result, 0, axis), dtype)


def diagonal_numbers(rows: Extent, columns: Extent | None) -> Any:
    """Returns, for each element of a matrix, how far it lies above the main diagonal."""
    return positions(rows if columns is None else columns) - positions(rows)[:, None]


@operation
def eye(
    n: Extent,
    M: Extent | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> Any:
    return asarray((diagonal_numbers(n, M) == as_int(k)) * 1.0, dtype, device=device)


def identity(n: Extent, dtype: DTypeLike | None = None) -> Any:
    return eye(n, dtype=dtype)


@operation
def tri(n: Extent, M: Extent | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Any:
    return asarray((diagonal_numbers(n, M) <= as_int(k)) * 1.0, dtype)


@operation
def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> Any:
    expect_choice("indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = tuple(
        ravel(x)[tuple(slice(None) if i == axis else None for i in range(len(axes)))]
        for x, axis in zip(arrays, axes, strict=True)
    )
    return lines if sparse else broadcast_arrays(*lines)


def ix_(*arrays: Any) -> Any:
    return meshgrid(*arrays, indexing="ij", sparse=True)


@operation
def indices(dimensions: ShapeLike, dtype: DTypeLike = INT, sparse: bool = False) -> Any:
    lines = [asarray(positions(n), dtype) for n in as_list(dimensions)]
    grids = meshgrid(*lines, indexing="ij", sparse=sparse)
    return grids if sparse else asarray(grids)


@operation
def one_hot(x: Any, num_classes: Extent, *, dtype: DTypeLike | None = None, axis: int = -1) -> Any:
    """Gives a row of zeros for a class that is out of range."""
    labels = asarray(x)
    is_class = (labels if is_float(labels.dtype) else labels.astype(INT))[..., None] == positions(
        num_classes
    )
    return asarray(moveaxis(is_class * 1.0, -1, axis), dtype)
