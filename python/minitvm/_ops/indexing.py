"""NumPy's indexing, for reading and for changed copies."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Value
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import (
    BOOL,
    INT,
    Extent,
    Tracer,
    as_int,
    is_float,
    promote,
    trace_array,
)

WHOLE = slice(None, None, 1)


@dataclass
class _Index:
    """A parsed index, by axis. `x` is the array, with a new axis for each None in the index.

    "Points" are what NumPy calls advanced indices: integers, and arrays of integers.
    """

    x: Value
    slices: dict[int, slice]
    points: dict[int, int | Tracer]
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
    array = trace_array(item, INT if isinstance(item, list) and not item else None)
    if is_float(array.dtype) or (array.dtype == BOOL and not array.shape):
        raise Error(f"an index is made of integers, or is a mask, unlike {array._kind}")
    # A NumPy mask stays untraced, so that the result's shape is known now.
    return np.asarray(item) if array.dtype == BOOL and isinstance(item, np.ndarray) else array


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray | Tracer) and item.dtype == BOOL


def _points_of_mask(mask: Any, shape: tuple[Extent, ...]) -> list[Tracer]:
    pairs = zip(mask.shape, shape, strict=True)
    if any(m != n and isinstance(m, int) and isinstance(n, int) for m, n in pairs):
        raise Error(f"a mask of the shape {mask.shape} cannot index axes of {shape}")
    if isinstance(mask, np.ndarray):
        return [trace_array(points) for points in np.nonzero(mask)]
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


def _coordinates(index: _Index) -> list[Value]:
    return [trace_array(point, INT)._native() for point in index.points.values()]


def getitem(x: Tracer, key: Any) -> Tracer:
    index = _parse(x, key)
    result = index.x
    for axis, bounds in index.slices.items():
        result = _slice(result, axis, bounds)
    if not any(isinstance(point, Tracer) for point in index.points.values()):
        for axis, point in reversed(index.points.items()):
            result = native.select(result, axis, int(point))
        return x._like(result)
    others = [axis for axis in range(len(result.shape)) if axis not in index.points]
    result = native.transpose(result, [*index.points, *others])
    result = native.gather(result, _coordinates(index))
    axes = list(range(len(result.shape)))
    count = len(axes) - len(others)
    order = axes[count : count + index.place] + axes[:count] + axes[count + index.place :]
    return x._like(native.transpose(result, order))


def update(x: Tracer, key: Any, values: Any, add: bool) -> Tracer:
    """Sets or adds to `x[key]` with one scatter. Each slice becomes an array of coordinates."""
    # A weak array takes the type of what is written; any other keeps its own, as in NumPy.
    weak = False
    if x._kind._weak:
        (promoted, _), weak = promote([x, values])
        x = Tracer(promoted)
    index, updates = _parse(x, key), trace_array(values, x.dtype)._native()
    extents = index.x.shape
    if not index.points and not index.slices:
        updates = native.broadcast_to(updates, extents)
        result = native.binary("add", index.x, updates) if add else updates
        return Tracer(native.reshape(result, x.shape), weak)

    points = _coordinates(index)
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
    scatter = native.scatter_add if add else native.scatter
    result = scatter(native.transpose(index.x, order), coordinates, updates)
    result = native.transpose(result, [order.index(axis) for axis in range(len(order))])
    return Tracer(native.reshape(result, x.shape), weak)
