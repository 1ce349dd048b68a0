"""NumPy's indexing, for reading and for changed copies."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Combine, OutOfRange, Value
from minitvm._ops.arguments import expect_choice
from minitvm._ops.elementwise import add, clip, maximum, minimum, multiply, where
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import (
    BOOL,
    INT,
    Extent,
    Tracer,
    as_int,
    host_array,
    is_constant,
    is_float,
    promote,
    trace_array,
    type_of,
)

WHOLE = slice(None, None, 1)
# These say what to do with an index that is out of range. By default it is an error.
MODES = None, "raise", "clip", "wrap", "drop", "fill", "promise_in_bounds"
COMBINATIONS: dict[Combine, Callable[[Any, Any], Any]] = {
    Combine.REPLACE: lambda _, new: new,
    Combine.ADD: add,
    Combine.MULTIPLY: multiply,
    Combine.MINIMUM: minimum,
    Combine.MAXIMUM: maximum,
}


@dataclass
class _Index:
    """A parsed index, by axis. `x` is the array, with a new axis for each None in the index.

    "Points" are what NumPy calls advanced indices: integers, and arrays of integers. Those
    that are known while tracing stay NumPy arrays.
    """

    x: Value
    slices: dict[int, slice]
    points: dict[int, Any]
    # The points are broadcast together, and their axes start at this axis of the result.
    place: int


def _normalize(item: Any) -> Any:
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        if any(isinstance(bound, Tracer | str) for bound in bounds):
            raise Error("a slice's bounds must be numbers: else index by start + mt.arange(n)")
        start, stop, step = (None if bound is None else as_int(bound) for bound in bounds)
        return slice(start, stop, 1 if step is None else step)
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return as_int(item)
    if isinstance(item, list | tuple | range) and not item:
        return np.zeros(0, INT)
    array = host_array(item) if is_constant(item) else trace_array(item)
    if is_float(array.dtype) or (array.dtype == BOOL and not array.shape):
        raise Error(f"an index is made of integers, or is a mask, unlike {type_of(array)}")
    return as_int(array) if isinstance(array, np.ndarray) and not array.shape else array


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray | Tracer) and item.dtype == BOOL


def _points_of_mask(mask: Any, shape: tuple[Extent, ...]) -> list[Any]:
    pairs = zip(mask.shape, shape, strict=True)
    if any(m != n and isinstance(m, int) and isinstance(n, int) for m, n in pairs):
        raise Error(f"a mask of the shape {mask.shape} cannot index axes of {shape}")
    if isinstance(mask, np.ndarray):
        return list(np.nonzero(mask))
    return list(Tracer(native.unary("nonzero", native.reshape(mask._native(), shape))))


def _parse(x: Tracer, key: Any) -> _Index:
    items = [_normalize(item) for item in (key if isinstance(key, tuple) else (key,))]
    pointed = [i for i, item in enumerate(items) if isinstance(item, int | np.ndarray | Tracer)]
    dots = [i for i, item in enumerate(items) if item is Ellipsis]
    used = sum(
        item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items
    )
    if used > x.ndim or len(dots) > 1:
        raise Error(f"too many indices for {x._kind}")
    gap = dots[0] if dots else len(items)
    items[gap : gap + 1] = [WHOLE] * (x.ndim - used)

    shape = list(x.shape)
    by_axis: list[Any] = []
    for item in items:
        axis = len(by_axis)
        if item is None:
            shape.insert(axis, 1)
        if _is_mask(item):
            by_axis += _points_of_mask(item, tuple(shape[axis : axis + item.ndim]))
        else:
            by_axis.append(WHOLE if item is None else item)
    points = {axis: item for axis, item in enumerate(by_axis) if not isinstance(item, slice)}
    slices = {a: item for a, item in enumerate(by_axis) if a not in points and item != WHOLE}
    are_adjacent = bool(pointed) and pointed[-1] - pointed[0] == len(pointed) - 1
    place = min(points) if are_adjacent else 0
    return _Index(native.reshape(x._native(), shape), slices, points, place)


def _slice(x: Value, axis: int, bounds: slice) -> Value:
    return native.slice(x, axis, bounds.start, bounds.stop, bounds.step)


def _is_checked(mode: str | None) -> bool:
    expect_choice("the mode", mode, MODES)
    return mode in (None, "raise")


def _is_basic(index: _Index, mode: str | None) -> bool:
    return _is_checked(mode) and all(isinstance(point, int) for point in index.points.values())


def _constant_coordinate(x: Value, axis: int, point: Any) -> Any:
    """Checks the two extremes as single indices, which is done while tracing."""
    places = np.asarray(point)
    for extreme in {places.min(), places.max()} if places.size else ():
        native.select(x, axis, as_int(extreme))
    places, extent = places.astype(INT), x.shape[axis]
    if isinstance(extent, int) or (places >= 0).all():
        return places % extent if isinstance(extent, int) and extent else places
    return _unchecked_coordinate(places, extent, None)


def _unchecked_coordinate(point: Any, extent: Extent, mode: str | None) -> Any:
    place, length = trace_array(point, INT), trace_array(extent)
    if mode == "wrap":
        return place % length
    place = where(place < 0, place + length, place)
    return clip(place, 0, length - 1) if mode == "clip" else place


def _coordinates(index: _Index, mode: str | None) -> tuple[list[Value], OutOfRange]:
    points, policy = index.points.items(), OutOfRange.SKIP
    if not _is_checked(mode):
        places = [_unchecked_coordinate(p, index.x.shape[axis], mode) for axis, p in points]
    else:
        places = [
            p if isinstance(p, Tracer) else _constant_coordinate(index.x, axis, p)
            for axis, p in points
        ]
        if any(isinstance(point, Tracer) for _, point in points):
            policy = OutOfRange.FAIL
    return [trace_array(place, INT)._native() for place in places], policy


def _sliced(index: _Index) -> Value:
    result = index.x
    for axis, bounds in index.slices.items():
        result = _slice(result, axis, bounds)
    return result


def _basic_block(index: _Index) -> Value:
    result = _sliced(index)
    for axis, point in reversed(index.points.items()):
        result = native.select(result, axis, point)
    return result


def getitem(x: Tracer, key: Any, mode: str | None = None, fill_value: Any = None) -> Tracer:
    index = _parse(x, key)
    if _is_basic(index, mode) or not index.points:
        return x._like(_basic_block(index))
    others = [axis for axis in range(len(index.x.shape)) if axis not in index.points]
    result = native.transpose(_sliced(index), [*index.points, *others])
    places, policy = _coordinates(index, mode)
    result = native.gather(result, places, policy)
    count = len(result.shape) - len(others)
    if mode in ("fill", "drop"):
        everywhere = native.broadcast_to(
            trace_array(True)._native(), [index.x.shape[axis] for axis in index.points]
        )
        is_inside = Tracer(native.gather(everywhere, places, policy))[(..., *[None] * len(others))]
        fill = trace_array(_missing(x) if fill_value is None else fill_value, x.dtype)
        result = native.where(is_inside._native(), result, fill._native())
    axes = list(range(len(result.shape)))
    order = axes[count : count + index.place] + axes[:count] + axes[count + index.place :]
    return x._like(native.transpose(result, order))


def _missing(x: Tracer) -> Any:
    """Returns what JAX fills in for an index that is out of range."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min or np.iinfo(x.dtype).max
    return True if x.dtype == BOOL else np.nan


def update(x: Tracer, key: Any, values: Any, combine: Combine, mode: str | None = None) -> Tracer:
    """Returns a copy of x in which `x[key]` is combined with the values."""
    # A weak array takes the type of what is written; any other keeps its own, as in NumPy.
    weak = False
    if x._kind._weak:
        (promoted, _), weak = promote([x, values])
        x = Tracer(promoted)
    updates = trace_array(values, x.dtype)
    if isinstance(key, Tracer) and _is_mask(key) and key.shape == x.shape and not updates.shape:
        # A choice needs no run-time size, as the positions of the mask would.
        return Tracer(where(key, COMBINATIONS[combine](x, updates), x)._native(), weak)
    index = _parse(x, key)
    if (_is_basic(index, mode) or not index.points) and all(
        bounds.step == 1 for bounds in index.slices.values()
    ):
        result = _update_block(index, updates._native(), combine)
    else:
        result = _scatter(index, updates._native(), combine, mode)
    return Tracer(native.reshape(result, x.shape), weak)


def _update_block(index: _Index, updates: Value, combine: Combine) -> Value:
    old = _basic_block(index)
    new = COMBINATIONS[combine](Tracer(old), Tracer(native.broadcast_to(updates, old.shape)))
    if not index.points and not index.slices:
        return native.reshape(new._native(), old.shape)
    shape, starts = old.shape, [0] * len(index.x.shape)
    for axis, point in index.points.items():
        shape.insert(axis, 1)
        starts[axis] = point
    for axis, bounds in index.slices.items():
        starts[axis] = bounds.start or 0
    return native.update_slice(index.x, native.reshape(new._native(), shape), starts)


def _scatter(index: _Index, updates: Value, combine: Combine, mode: str | None) -> Value:
    """Each slice becomes an array of coordinates, so that one scatter does everything."""
    extents = index.x.shape
    points, policy = _coordinates(index, mode)
    block = (
        functools.reduce(functools.partial(native.binary, "add"), points).shape if points else []
    )
    ranges = {a: _slice(builder().iota(extents[a]), 0, s) for a, s in index.slices.items()}
    kept = [axis for axis in range(len(extents)) if axis not in index.points]
    whole = [axis for axis in kept if axis not in ranges]

    # `labels` lists the updates' axes in NumPy's order, with negative numbers for the points' axes.
    labels = [*kept[: index.place], *range(-len(block), 0), *kept[index.place :]]
    shape = [
        block[a] if a < 0 else ranges[a].shape[0] if a in ranges else extents[a] for a in labels
    ]
    wanted = [*range(-len(block), 0), *ranges, *whole]
    updates = native.transpose(native.broadcast_to(updates, shape), [*map(labels.index, wanted)])

    coordinates = [native.reshape(p, p.shape + [1] * len(ranges)) for p in points]
    for i, places in enumerate(ranges.values(), 1):
        coordinates.append(native.reshape(places, places.shape + [1] * (len(ranges) - i)))
    order = [*index.points, *ranges, *whole]
    result = native.scatter(native.transpose(index.x, order), coordinates, updates, combine, policy)
    return native.transpose(result, [order.index(axis) for axis in range(len(order))])
