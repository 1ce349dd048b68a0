"""Sorting, searching and sets. NaN is the greatest value, and every sort is stable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from minitvm._core import tracing as native
from minitvm._ops.arguments import as_extent, as_list, expect_choice, expect_rank
from minitvm._ops.creation import positions
from minitvm._ops.elementwise import where
from minitvm._ops.floats import isnan
from minitvm._ops.joining import concatenate, stack
from minitvm._ops.picking import take, take_along_axis, unravel_index
from minitvm._ops.reductions import cumsum
from minitvm._ops.shapes import asarray, ravel, reshape
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import (
    BOOL,
    Extent,
    Tracer,
    as_int,
    is_float,
    promote,
    trace_array,
)

__all__ = [
    "argpartition", "argsort", "argwhere", "compress", "digitize", "extract", "flatnonzero",
    "intersect1d", "isin", "lexsort", "nonzero", "partition", "searchsorted", "setdiff1d", "sort",
    "top_k", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


def _line(a: Any, axis: int | None) -> tuple[Tracer, int]:
    return trace_array(ravel(a) if axis is None else a), as_int(axis or 0)


@operation
def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tracer:
    x, axis = _line(a, axis)
    return x._like(native.sort(x._native(), axis, bool(descending), None))


@operation
def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tracer:
    x, axis = _line(a, axis)
    return Tracer(native.argsort(x._native(), axis, bool(descending), None))


def partition(a: Any, kth: int | Sequence[int], axis: int | None = -1) -> Any:
    """Sorts fully, which partitions about every element."""
    return sort(a, axis)


def argpartition(a: Any, kth: int | Sequence[int], axis: int | None = -1) -> Any:
    return argsort(a, axis)


@operation
def top_k(operand: Any, k: Extent, axis: int = -1) -> Any:
    """Returns the k greatest elements, from the greatest down, and their positions."""
    x, axis = _line(operand, axis)
    order = Tracer(native.argsort(x._native(), axis, True, as_extent(k)))
    return take_along_axis(x, order, axis, mode="promise_in_bounds"), order


@operation
def lexsort(keys: Any, axis: int = -1) -> Any:
    """Sorts by the last key, and breaks ties by the keys before it."""
    first, *others = keys
    order = argsort(first, axis)
    for key in others:
        arranged = take_along_axis(key, order, axis, mode="promise_in_bounds")
        order = take_along_axis(order, argsort(arranged, axis), axis, mode="promise_in_bounds")
    return order


@operation
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tracer:
    expect_choice("the side", side, ("left", "right"))
    (line, queries), _ = promote([a if sorter is None else take(a, sorter), v])
    if line.dtype == "bool":
        line, queries = native.cast(line, "uint8"), native.cast(queries, "uint8")
    return Tracer(native.search_sorted(line, queries, side == "right"))


@operation
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = asarray(bins), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    if edges.shape == (0,):
        return rising
    return where(edges[0] <= edges[-1], rising, edges.shape[0] - searchsorted(edges[::-1], x, side))


@operation
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    known = sort(test_elements, None)
    count = searchsorted(known, element, "right") - searchsorted(known, element)
    return ((count > 0) & ~isnan(element)) ^ bool(invert)


@operation
def nonzero(a: Any, *, size: Extent | None = None, fill_value: Any = None) -> Any:
    """Gives a run-time size, unless the result is cut or filled up to `size`."""
    mask = asarray(a, BOOL)
    expect_rank("nonzero", mask, 1)
    if size is None:
        return tuple(Tracer(native.unary("nonzero", mask._native())))
    found = searchsorted(cumsum(mask), positions(size), "right")
    fills = as_list(0 if fill_value is None else fill_value) * mask.ndim
    places = unravel_index(found, mask.shape)
    return tuple(where(found < mask.size, *pair) for pair in zip(places, fills, strict=False))


@operation
def flatnonzero(a: Any, *, size: Extent | None = None, fill_value: Any = None) -> Any:
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


@operation
def argwhere(a: Any, *, size: Extent | None = None, fill_value: Any = None) -> Any:
    return stack(nonzero(a, size=size, fill_value=fill_value), 1)


@operation
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return take(a, flatnonzero(condition), axis)


@operation
def extract(condition: Any, arr: Any) -> Any:
    return compress(condition, arr)


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


@operation
def unique_all(x: Any, *, size: Extent | None = None, fill_value: Any = None) -> Any:
    """Each NaN is distinct. This gives a run-time size, unless it is cut or filled up to `size`."""
    array, count = trace_array(x), None if size is None else as_extent(size)
    values, indices, inverse, counts = map(Tracer, native.unique(ravel(array)._native(), count))
    if fill_value is not None:
        values = where(counts > 0, values, asarray(fill_value, values.dtype))
    return UniqueAllResult(
        array._like(values._native()), indices, reshape(inverse, array.shape), counts
    )


@operation
def unique_counts(x: Any, *, size: Extent | None = None, fill_value: Any = None) -> Any:
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueCountsResult(found.values, found.counts)


@operation
def unique_inverse(x: Any, *, size: Extent | None = None, fill_value: Any = None) -> Any:
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueInverseResult(found.values, found.inverse_indices)


@operation
def unique_values(x: Any, *, size: Extent | None = None, fill_value: Any = None) -> Any:
    return unique_all(x, size=size, fill_value=fill_value).values


@operation
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
    size: Extent | None = None,
    fill_value: Any = None,
) -> Any:
    x = asarray(ar)
    # Elements that are to count as one have the same place in the sorted array.
    keys = searchsorted(sort(x, None), x) if equal_nan and is_float(x.dtype) else x
    _, indices, inverse, counts = unique_all(keys, size=size)
    values = take(x, indices, mode="promise_in_bounds")
    if fill_value is not None:
        values = where(counts > 0, values, asarray(fill_value, values.dtype))
    wanted = zip(
        (indices, inverse, counts), (return_index, return_inverse, return_counts), strict=True
    )
    others = [part for part, is_wanted in wanted if is_wanted]
    return (values, *others) if others else values


@operation
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(concatenate([ar1, ar2], None))


@operation
def intersect1d(ar1: Any, ar2: Any) -> Any:
    values = unique(Tracer(promote([ar1, ar2])[0][0]))
    return values[isin(values, ar2)]


@operation
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    values = unique(ar1)
    return values[isin(values, ar2, invert=True)]
