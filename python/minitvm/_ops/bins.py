"""Counting and reducing elements by the bin that each falls in."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Combine, OutOfRange
from minitvm._ops import reductions
from minitvm._ops.arguments import as_extent, expect_rank
from minitvm._ops.creation import arange, full_like, linspace, ones_like
from minitvm._ops.elementwise import where
from minitvm._ops.floats import as_floats
from minitvm._ops.shapes import asarray, ravel
from minitvm._ops.sorting import searchsorted
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import BOOL, INT, Extent, host_array, is_constant, is_float

__all__ = [
    "bincount", "histogram", "segment_max", "segment_min", "segment_prod", "segment_sum",
]  # fmt: skip


def _count_bins(ids: Any, least: int = 0) -> Extent:
    if is_constant(ids):
        return max(int(host_array(ids, INT).max(initial=-1)) + 1, least)
    count: Extent = arange(reductions.max(asarray(ids, INT) + 1, initial=least)).shape[0]
    return count


def _by_segment(combine: Combine, first: Any, data: Any, ids: Any, count: Extent | None) -> Any:
    """An id that is negative or too large is left out."""
    x, places = asarray(data), asarray(ids)
    extent = _count_bins(ids) if count is None else as_extent(count)
    start = full_like(x, first, shape=(extent, *x.shape[places.ndim :]))
    return x._like(
        native.scatter(start._native(), [places._native()], x._native(), combine, OutOfRange.SKIP)
    )


def _limits(data: Any) -> tuple[Any, Any]:
    dtype = asarray(data).dtype
    if is_float(dtype):
        return -math.inf, math.inf
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@operation
def segment_sum(
    data: Any,
    segment_ids: Any,
    num_segments: Extent | None = None,
    indices_are_sorted: bool = False,
) -> Any:
    return _by_segment(Combine.ADD, 0, data, segment_ids, num_segments)


@operation
def segment_prod(
    data: Any,
    segment_ids: Any,
    num_segments: Extent | None = None,
    indices_are_sorted: bool = False,
) -> Any:
    return _by_segment(Combine.MULTIPLY, 1, data, segment_ids, num_segments)


@operation
def segment_min(
    data: Any,
    segment_ids: Any,
    num_segments: Extent | None = None,
    indices_are_sorted: bool = False,
) -> Any:
    return _by_segment(Combine.MINIMUM, _limits(data)[1], data, segment_ids, num_segments)


@operation
def segment_max(
    data: Any,
    segment_ids: Any,
    num_segments: Extent | None = None,
    indices_are_sorted: bool = False,
) -> Any:
    return _by_segment(Combine.MAXIMUM, _limits(data)[0], data, segment_ids, num_segments)


@operation
def bincount(
    x: Any, weights: Any = None, minlength: int = 0, *, length: Extent | None = None
) -> Any:
    """Traced values give a run-time size, unless `length` fixes it and so leaves some out."""
    ids = asarray(x)
    expect_rank("bincount", ids, 1, 1)
    terms = ones_like(ids, INT) if weights is None else as_floats(weights)[0]
    count = _count_bins(x, minlength) if length is None else length
    return segment_sum(terms, ids.astype(INT) if ids.dtype == BOOL else ids, count)


@operation
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> Any:
    x = ravel(a)
    if isinstance(bins, int | np.integer):
        if bins < 1:
            raise Error(f"a histogram cannot have {bins} bins")
        limits = range if range is not None else (0, 1) if x.size == 0 else (x.min(), x.max())
        low, high, _ = as_floats(*limits, x)
        margin = (low == high) * 0.5
        edges = linspace(low - margin, high + margin, bins + 1)
    else:
        edges = asarray(bins)
    widths = edges[1:] - edges[:-1]
    # The last bin includes its upper edge.
    ids = where(x == edges[-1], widths.shape[0], searchsorted(edges, x, "right")) - 1
    terms = ones_like(ids) if weights is None else ravel(weights)
    counts = segment_sum(terms, ids, widths.shape[0])
    return counts / widths / counts.sum() if density else counts, edges
