"""Converting arrays, and rearranging the elements of one array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops.arguments import (
    as_axes,
    as_axis,
    as_list,
    expect_choice,
    expect_device,
    expect_rank,
)
from minitvm._tracing.jit import operation
from minitvm._tracing.trace import is_tracing
from minitvm._tracing.tracer import (
    Axes,
    Shape,
    ShapeLike,
    Tracer,
    as_dtype,
    as_int,
    as_shape,
    trace_array,
)

__all__ = [
    "array", "asarray", "astype", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "copy", "expand_dims", "flip", "fliplr", "flipud",
    "matrix_transpose", "moveaxis", "permute_dims", "ravel", "reshape", "rot90", "squeeze",
    "swapaxes", "transpose",
]  # fmt: skip


@operation
def asarray(
    a: Any, dtype: DTypeLike | None = None, *, device: Any = None, copy: bool | None = None
) -> Tracer:
    """Arrays are immutable, so `copy` makes no difference, here or in any other function."""
    expect_device(device)
    return trace_array(a, None if dtype is None else as_dtype(dtype))


array = asarray


def astype(x: Any, dtype: DTypeLike, *, copy: bool = True, device: Any = None) -> Any:
    return asarray(asarray(x) if is_tracing() else x, dtype, device=device)


def copy(a: Any) -> Any:
    return asarray(a)


@operation
def reshape(a: Any, shape: ShapeLike, order: str = "C", *, copy: bool | None = None) -> Any:
    expect_choice("the order", order, ("C", "F"))
    x = trace_array(a)
    if order == "F":
        return reshape(x.T, as_shape(shape)[::-1]).T
    return x._like(native.reshape(x._native(), as_shape(shape)))


def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, -1, order)


@operation
def broadcast_to(array: Any, shape: ShapeLike) -> Tracer:
    x = trace_array(array)
    return x._like(native.broadcast_to(x._native(), as_shape(shape)))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    if is_tracing():
        common = trace_array(False)
        for shape in shapes:
            common |= broadcast_to(False, shape)
        return common.shape
    try:
        return np.broadcast_shapes(*[tuple(map(as_int, as_shape(shape))) for shape in shapes])
    except ValueError:
        raise Error(f"the shapes {shapes} do not broadcast") from None


@operation
def broadcast_arrays(*arrays: Any) -> Any:
    given = [asarray(x) for x in arrays]
    shape = broadcast_shapes(*[x.shape for x in given])
    return tuple(broadcast_to(x, shape) for x in given)


@operation
def transpose(a: Any, axes: Sequence[int] | None = None) -> Tracer:
    x = trace_array(a)
    order = as_axes(axes, x.ndim)
    return x._like(native.transpose(x._native(), order[::-1] if axes is None else order))


permute_dims = transpose


@operation
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    x = asarray(a)
    order = list(range(x.ndim))
    i, j = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    order[i], order[j] = j, i
    return transpose(x, order)


def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@operation
def moveaxis(a: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    x = asarray(a)
    sources, places = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise Error(f"cannot move the axes {source} to the places {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


@operation
def expand_dims(a: Any, axis: int | Sequence[int] = 0) -> Any:
    x = asarray(a)
    rank = x.ndim + len(as_list(axis))
    added = as_axes(axis, rank)
    return x[tuple(None if i in added else slice(None) for i in range(rank))]


@operation
def squeeze(a: Any, axis: Axes = None) -> Any:
    x = asarray(a)
    gone = [i for i in as_axes(axis, x.ndim) if axis is not None or x.shape[i] == 1]
    if any(x.shape[i] != 1 and isinstance(x.shape[i], int) for i in gone):
        raise Error(f"cannot squeeze the axes {axis} of the shape {x.shape}")
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in gone])


def with_rank(a: Any, least: int) -> Any:
    """Adds axes in front, until there are at least so many."""
    x = asarray(a)
    return expand_dims(x, range(least - x.ndim))


def _one_or_all(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@operation
def atleast_1d(*arrays: Any) -> Any:
    return _one_or_all([with_rank(x, 1) for x in arrays])


@operation
def atleast_2d(*arrays: Any) -> Any:
    return _one_or_all([with_rank(x, 2) for x in arrays])


@operation
def atleast_3d(*arrays: Any) -> Any:
    return _one_or_all([x[..., None] if x.ndim == 2 else x for x in map(atleast_2d, arrays)])


@operation
def flip(m: Any, axis: Axes = None) -> Any:
    x = asarray(m)
    flipped = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in flipped else 1) for i in range(x.ndim))]


def flipud(m: Any) -> Any:
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    return flip(m, 1)


@operation
def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    x = asarray(m)
    expect_rank("rot90", x, 2)
    first, second = as_axes(axes, x.ndim)
    for _ in range(as_int(k) % 4):
        x = swapaxes(flip(x, second), first, second)
    return x
