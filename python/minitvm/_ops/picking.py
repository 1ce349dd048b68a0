"""Picking elements by their positions, and the parts of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops.arguments import as_axis, expect_rank, on_axis, size_of
from minitvm._ops.creation import arange, diagonal_numbers, ix_, positions, zeros_like
from minitvm._ops.elementwise import clip, minimum, where
from minitvm._ops.shapes import asarray, moveaxis, ravel
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import (
    BOOL,
    INT,
    Extent,
    ShapeLike,
    as_int,
    as_shape,
    host_array,
    is_constant,
    trace_array,
)

__all__ = [
    "diag", "diag_indices", "diagflat", "diagonal", "dynamic_slice", "dynamic_update_slice",
    "fill_diagonal", "put_along_axis", "take", "take_along_axis", "tril", "tril_indices", "triu",
    "triu_indices", "unravel_index",
]  # fmt: skip

# These depend only on sizes, so they stay NumPy arrays, which are checked while tracing.
tril_indices, triu_indices, diag_indices = np.tril_indices, np.triu_indices, np.diag_indices


def _as_points(indices: Any) -> Any:
    """Takes bools as 0 and 1, and not as a mask."""
    points = host_array(indices) if is_constant(indices) else asarray(indices)
    return points.astype(INT) if points.dtype == BOOL or 0 in points.shape else points


@operation
def take(
    a: Any,
    indices: Any,
    axis: int | None = None,
    *,
    mode: str | None = None,
    fill_value: Any = None,
) -> Any:
    x, points = ravel(a) if axis is None else asarray(a), _as_points(indices)
    if mode == "clip":  # Unlike `at`, this does not count negative indices from the end.
        points = clip(points, 0)
    key = on_axis(as_axis(axis or 0, x.ndim), points)
    return x.at[key].get(mode=mode, fill_value=fill_value)


def _expect_copy(inplace: bool) -> None:
    if inplace:
        raise Error("an array cannot be changed in place: use the copy that is returned")


def _key_along(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    points = _as_points(indices)
    if points.ndim != x.ndim:
        raise Error(f"the indices have rank {points.ndim}, and the array {x.ndim}")
    is_fixed = all(isinstance(n, int) for n in x.shape)
    key = list(np.ix_(*map(range, x.shape)) if is_fixed else ix_(*map(positions, x.shape)))
    key[as_axis(axis, x.ndim)] = points
    return tuple(key)


@operation
def take_along_axis(
    arr: Any,
    indices: Any,
    axis: int | None = -1,
    *,
    mode: str | None = None,
    fill_value: Any = None,
) -> Any:
    x = ravel(arr) if axis is None else asarray(arr)
    return x.at[_key_along(x, indices, axis or 0)].get(mode=mode, fill_value=fill_value)


@operation
def put_along_axis(
    arr: Any,
    indices: Any,
    values: Any,
    axis: int | None,
    inplace: bool = False,
    *,
    mode: str | None = None,
) -> Any:
    """Returns a changed copy, as JAX's does."""
    _expect_copy(inplace)
    whole = asarray(arr)
    x = ravel(whole) if axis is None else whole
    return x.at[_key_along(x, indices, axis or 0)].set(values, mode=mode).reshape(whole.shape)


def _block_at(x: Any, starts: Sequence[Any], sizes: Sequence[Extent]) -> Any:
    if not len(starts) == len(sizes) == x.ndim:
        raise Error(f"{len(starts)} starts and {len(sizes)} sizes do not fit {x.ndim} axes")
    lines = []
    for start, size, extent in zip(starts, sizes, x.shape, strict=True):
        if isinstance(size, int) and isinstance(extent, int) and size > extent:
            raise Error(f"a block of {size} does not fit an axis of {extent}")
        first = asarray(start, INT)
        first = clip(where(first < 0, first + extent, first), 0, asarray(extent) - size)
        lines.append(first + positions(size))
    return x.at[ix_(*lines)]


@operation
def dynamic_slice(operand: Any, start_indices: Sequence[Any], slice_sizes: ShapeLike) -> Any:
    """Takes a block whose start may be traced. As in JAX, it is moved to lie inside the array."""
    block = _block_at(asarray(operand), start_indices, as_shape(slice_sizes))
    return block.get(mode="promise_in_bounds")


@operation
def dynamic_update_slice(operand: Any, update: Any, start_indices: Sequence[Any]) -> Any:
    """Replaces the block that `dynamic_slice` would take."""
    block = _block_at(asarray(operand), start_indices, asarray(update).shape)
    return block.set(update, mode="promise_in_bounds")


@operation
def unravel_index(indices: Any, shape: ShapeLike) -> Any:
    """As in JAX, an index that is out of range is clipped."""
    extents = as_shape(shape)
    total, place = asarray(size_of(extents)), asarray(indices, INT)
    place = clip(where(place < 0, place + total, place), 0, total - 1)
    return tuple(place // size_of(extents[i + 1 :]) % n for i, n in enumerate(extents))


@operation
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x, k = moveaxis(a, (axis1, axis2), (-2, -1)), as_int(offset)
    rest = x[..., max(-k, 0) :, max(k, 0) :]
    rows, columns = rest.shape[-2:]
    if isinstance(rows, int) and isinstance(columns, int):
        places = positions(min(rows, columns))
    elif x.shape[-2] == x.shape[-1]:
        places = positions(columns if k > 0 else rows)
    else:
        places = arange(minimum(rows, columns))
    return rest.at[..., places, places].get(mode="promise_in_bounds")


@operation
def diag(v: Any, k: int = 0) -> Any:
    x = asarray(v)
    expect_rank("diag", x, 1, 2)
    if x.ndim == 2:
        return diagonal(x, k)
    square = where(diagonal_numbers(x.shape[0], None) == 0, x, zeros_like(x))
    before = [max(-as_int(k), 0), max(k, 0)]
    zero = trace_array(0, x.dtype)._native()
    return x._like(native.pad(square._native(), before, before[::-1], zero))


def diagflat(v: Any, k: int = 0) -> Any:
    return diag(ravel(v), k)


def _heights(name: str, x: Any) -> Any:
    expect_rank(name, x, 1)
    return diagonal_numbers(x.shape[-min(x.ndim, 2)], x.shape[-1])


@operation
def tril(m: Any, k: int = 0) -> Any:
    x = asarray(m)
    return where(_heights("tril", x) <= k, x, zeros_like(x))


@operation
def triu(m: Any, k: int = 0) -> Any:
    x = asarray(m)
    return where(_heights("triu", x) >= k, x, zeros_like(x))


@operation
def fill_diagonal(a: Any, val: Any, *, inplace: bool = False) -> Any:
    """Returns a changed copy of a matrix, as JAX's does."""
    _expect_copy(inplace)
    x = asarray(a)
    expect_rank("fill_diagonal", x, 2, 2)
    places = positions(diagonal(x).shape[0])
    return x.at[places, places].set(val, mode="promise_in_bounds")
