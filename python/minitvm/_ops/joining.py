"""Joining, splitting, repeating and padding arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops.arguments import (
    as_axis,
    as_extent,
    as_list,
    expect_choice,
    fixed,
    on_axis,
    size_of,
)
from minitvm._ops.creation import positions
from minitvm._ops.elementwise import clip, maximum, minimum
from minitvm._ops.picking import take
from minitvm._ops.shapes import (
    asarray,
    atleast_2d,
    atleast_3d,
    broadcast_to,
    expand_dims,
    moveaxis,
    ravel,
    reshape,
    with_rank,
)
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import (
    Axes,
    Extent,
    ShapeLike,
    Tracer,
    as_int,
    as_shape,
    is_constant,
    promote,
    trace_array,
)

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "delete", "dsplit",
    "dstack", "hsplit", "hstack", "insert", "pad", "repeat", "roll", "split", "stack", "tile",
    "unstack", "vsplit", "vstack",
]  # fmt: skip


@operation
def concatenate(
    arrays: Sequence[Any], axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> Any:
    values, weak = promote([ravel(x) if axis is None else x for x in arrays])
    return asarray(Tracer(native.concat(values, as_int(axis or 0)), weak), dtype)


concat = concatenate


@operation
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: DTypeLike | None = None) -> Any:
    return concatenate([expand_dims(x, axis) for x in arrays], axis, dtype=dtype)


@operation
def hstack(arrays: Sequence[Any], *, dtype: DTypeLike | None = None) -> Any:
    parts = [with_rank(x, 1) for x in arrays]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype)


@operation
def vstack(arrays: Sequence[Any], *, dtype: DTypeLike | None = None) -> Any:
    return concatenate([atleast_2d(x) for x in arrays], 0, dtype=dtype)


@operation
def dstack(arrays: Sequence[Any], *, dtype: DTypeLike | None = None) -> Any:
    return concatenate([atleast_3d(x) for x in arrays], 2, dtype=dtype)


@operation
def column_stack(arrays: Sequence[Any]) -> Any:
    return concatenate([ravel(x)[:, None] if x.ndim < 2 else x for x in map(asarray, arrays)], 1)


@operation
def block(arrays: Any) -> Any:
    def joined(item: Any) -> tuple[Any, int]:
        if not isinstance(item, list):
            return asarray(item), 0
        parts = [joined(each) for each in item]
        if len(depths := {depth + 1 for _, depth in parts}) != 1:
            raise Error("the lists of blocks must not be empty, and must be nested equally deep")
        (depth,) = depths
        rank = max(depth, *(x.ndim for x, _ in parts))
        return concatenate([with_rank(x, rank) for x, _ in parts], -depth), depth

    return joined(arrays)[0]


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


@operation
def insert(arr: Any, obj: int | Sequence[int], values: Any, axis: int | None = None) -> Any:
    """The places must be known while tracing."""
    x = ravel(arr) if axis is None else asarray(arr)
    axis = as_axis(axis or 0, x.ndim)
    extent, added = fixed("insert", x.shape[axis]), with_rank(asarray(values, x.dtype), x.ndim)
    places = [as_int(place) for place in as_list(obj)]
    if not all(-extent <= place <= extent for place in places):
        raise Error(f"cannot insert at {obj} in an axis of {extent}")
    if np.ndim(obj) == 0:
        added = moveaxis(added, 0, axis)
    count = fixed("insert", added.shape[axis]) if len(places) == 1 else len(places)
    added = broadcast_to(added, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    order = np.insert(np.arange(extent), np.array(places, int), np.arange(extent, extent + count))
    return take(concatenate([x, added], axis), order, axis)


@operation
def delete(arr: Any, obj: int | slice | Sequence[int], axis: int | None = None) -> Any:
    """The places must be known while tracing."""
    x = ravel(arr) if axis is None else asarray(arr)
    extent = fixed("delete", x.shape[as_axis(axis or 0, x.ndim)])
    try:
        return take(x, np.delete(np.arange(extent), obj), axis or 0)
    except (IndexError, ValueError) as error:
        raise Error(f"cannot delete {obj}: {error}") from None


@operation
def unstack(x: Any, *, axis: int = 0) -> Any:
    return tuple(moveaxis(x, axis, 0))


@operation
def _split(ary: Any, cuts: int | list[int], axis: int, is_even: bool) -> Any:
    x = asarray(ary)
    axis = as_axis(axis, x.ndim)
    if isinstance(cuts, int):
        extent = fixed("splitting into sections", x.shape[axis])
        if cuts < 1 or (is_even and extent % cuts):
            raise Error(f"cannot split an axis of {extent} into {cuts} equal sections")
        cuts = [i * (extent // cuts) + min(i, extent % cuts) for i in range(1, cuts)]
    return [x[on_axis(axis, slice(*ends))] for ends in itertools.pairwise([None, *cuts, None])]


def _cuts(given: Any) -> int | list[int]:
    return as_int(given) if np.ndim(given) == 0 else [as_int(place) for place in given]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return _split(ary, _cuts(indices_or_sections), axis, True)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return _split(ary, _cuts(indices_or_sections), axis, False)


def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


def _stretched(x: Any, axis: int, place: int, times: Any) -> Any:
    """Repeats along a new axis at `place`, and merges that with its neighbour into `axis`."""
    copies = (*x.shape[:place], as_extent(times), *x.shape[place:])
    merged = (*copies[:axis], size_of(copies[axis : axis + 2]), *copies[axis + 2 :])
    return reshape(broadcast_to(expand_dims(x, place), copies), merged)


@operation
def tile(a: Any, reps: ShapeLike) -> Any:
    x = with_rank(a, len(counts := as_shape(reps)))
    for axis, times in enumerate(counts, x.ndim - len(counts)):
        x = _stretched(x, axis, axis, times)
    return x


@operation
def repeat(
    a: Any, repeats: Any, axis: int | None = None, *, total_repeat_length: Extent | None = None
) -> Any:
    """Traced counts give a run-time size, unless `total_repeat_length` fixes it."""
    x = ravel(a) if axis is None else asarray(a)
    axis, total = as_axis(axis or 0, x.ndim), total_repeat_length
    if total is None and isinstance(repeats, int | np.integer | str):
        return _stretched(x, axis, axis + 1, repeats)
    if total is None and is_constant(repeats) and isinstance(x.shape[axis], int):
        try:
            return take(x, np.repeat(np.arange(x.shape[axis]), repeats), axis)
        except (TypeError, ValueError) as error:
            raise Error(f"cannot repeat by these counts: {error}") from None
    extent = None if total is None else as_extent(total)
    return x._like(native.repeat(x._native(), trace_array(repeats)._native(), axis, extent))


@operation
def roll(a: Any, shift: Any, axis: Axes = None) -> Any:
    x = asarray(a)
    shifts, axes = as_list(shift), as_list(axis or 0)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise Error(f"{len(shifts)} shifts do not fit {len(axes)} axes")
    result = ravel(x) if axis is None else x
    for i in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        result = _rolled(result, shifts[i % len(shifts)], as_axis(axes[i % len(axes)], result.ndim))
    return reshape(result, x.shape)


def _rolled(x: Any, shift: Any, axis: int) -> Any:
    extent = x.shape[axis]
    if isinstance(extent, str) or not is_constant(shift):
        return take(x, positions(extent) - asarray(shift, int), axis, mode="wrap")
    cut = -as_int(shift) % max(extent, 1)
    return concatenate(split(x, [cut], axis)[::-1], axis) if cut else x


def _reflected(place: Any, extent: Any) -> Any:
    period = maximum(2 * extent - 2, 1)
    return minimum(place % period, -place % period)


# These give the position that a place beyond the ends of an axis copies.
_BORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "edge": lambda place, extent: clip(place, 0, extent - 1),
    "reflect": _reflected,
    "symmetric": lambda place, extent: minimum(place % (2 * extent), ~place % (2 * extent)),
    "wrap": lambda place, extent: place % extent,
}


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """Gives the two ends of each axis what NumPy's broadcasting would."""
    rows = as_list(given)
    rows = [as_list(row) for row in rows] if rows and len(np.shape(rows[0])) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise Error(f"{given} does not describe both ends of {rank} axes")
    return [[row[0], row[-1]] for row in (rows * rank)[:rank]]


@operation
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    expect_choice("the mode", mode, ("constant", *_BORDERS))
    x = asarray(array)
    sides = zip(_pairs(pad_width, x.ndim), _pairs(constant_values, x.ndim), strict=True)
    for axis, (widths, fills) in enumerate(sides):
        before, after = map(as_extent, widths)
        if before == after == 0:
            continue
        if mode != "constant":
            x = _with_borders(x, axis, before, after, _BORDERS[mode])
        elif fills[0] is fills[1]:
            x = _filled(x, axis, before, after, fills[0])
        else:
            x = _filled(_filled(x, axis, before, 0, fills[0]), axis, 0, after, fills[1])
    return x


def _filled(x: Tracer, axis: int, before: Extent, after: Extent, fill: Any) -> Tracer:
    low, high = ([n if i == axis else 0 for i in range(x.ndim)] for n in (before, after))
    return x._like(native.pad(x._native(), low, high, trace_array(fill, x.dtype)._native()))


def _with_borders(
    x: Any, axis: int, before: Extent, after: Extent, source: Callable[[Any, Any], Any]
) -> Any:
    if x.shape[axis] == 0:
        raise Error("an empty axis can be padded only with a constant")
    extent = asarray(x.shape[axis])
    low, high = (
        take(x, source(places, extent), axis, mode="promise_in_bounds")
        for places in (positions(before) - before, positions(after) + extent)
    )
    return concatenate([low, x, high], axis)
