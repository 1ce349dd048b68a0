"""Averages, quantiles and covariances, and the reductions that skip NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._ops import reductions
from minitvm._ops.arguments import as_axes, expect_choice, expect_rank, size_of
from minitvm._ops.creation import ones_like
from minitvm._ops.elementwise import ceil, clip, conj, floor, maximum, rint, sqrt, where
from minitvm._ops.floats import as_floats, isnan
from minitvm._ops.joining import concatenate
from minitvm._ops.picking import diagonal, take_along_axis
from minitvm._ops.shapes import (
    asarray,
    atleast_2d,
    expand_dims,
    moveaxis,
    ravel,
    reshape,
    squeeze,
)
from minitvm._ops.sorting import sort
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import FLOAT, INT, Axes, host_array, is_constant, is_float

__all__ = [
    "average", "corrcoef", "cov", "median", "nanargmax", "nanargmin", "nancumprod", "nancumsum",
    "nanmax", "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd",
    "nansum", "nanvar", "percentile", "quantile",
]  # fmt: skip


@operation
def average(
    a: Any,
    axis: Axes = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    x = asarray(a) * 1.0
    given, axes = ones_like(x) if weights is None else asarray(weights), as_axes(axis, x.ndim)
    if given.ndim != x.ndim:
        if axis is None or given.ndim != len(axes):
            raise Error(
                f"weights of the shape {given.shape} do not fit the axes {axis} of {x.shape}"
            )
        given = moveaxis(expand_dims(given, range(len(axes), x.ndim)), range(len(axes)), axes)
    total = reductions.sum(given * ones_like(x), axis, keepdims=keepdims)
    result = reductions.sum(x * given, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


def _quantile(a: Any, q: Any, axis: Axes, method: str, keepdims: bool, skips_nan: bool) -> Any:
    expect_choice("the method", method, ("linear", "lower", "higher", "midpoint", "nearest"))
    if is_constant(q) and not np.all((host_array(q) >= 0) & (host_array(q) <= 1)):
        raise Error("a quantile lies between 0 and 1, and a percentile between 0 and 100")
    (x,), fractions = as_floats(a), asarray(q, FLOAT)
    axes = as_axes(axis, x.ndim)
    kept = [n for i, n in enumerate(x.shape) if i not in axes]
    length = size_of([x.shape[i] for i in axes])
    rows = sort(reshape(moveaxis(x, axes, range(len(kept), x.ndim)), (*kept, length)))
    count = reductions.count_nonzero(~isnan(rows), -1, keepdims=True)
    place = ravel(fractions) * (count - 1)

    def at(whole: Any) -> Any:
        return take_along_axis(rows, whole.astype(INT), mode="promise_in_bounds")

    if method in ("linear", "midpoint"):
        low, high = at(floor(place)), at(ceil(place))
        weight = (
            0.5
            if method == "midpoint"
            else x._like((place - floor(place)).astype(x.dtype)._native())
        )
        between = clip(low * (1 - weight) + high * weight, low, high)
        # The choice keeps an infinity from being multiplied by 0.
        result = where(floor(place) == place, low, between)
    else:
        result = at({"lower": floor, "higher": ceil, "nearest": rint}[method](place))
    is_known = (count > 0) & (fractions.ravel() >= 0) & (fractions.ravel() <= 1)
    result = where(is_known if skips_nan else is_known & (count == length), result, math.nan)
    result = reshape(moveaxis(result, -1, 0), (*fractions.shape, *kept))
    return expand_dims(result, [fractions.ndim + i for i in axes]) if keepdims else result


def _hundredths(q: Any) -> Any:
    return (host_array(q) if is_constant(q) else asarray(q)) / 100


@operation
def quantile(
    a: Any, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, q, axis, method, keepdims, False)


@operation
def nanquantile(
    a: Any, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, q, axis, method, keepdims, True)


@operation
def percentile(
    a: Any, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, _hundredths(q), axis, method, keepdims, False)


@operation
def nanpercentile(
    a: Any, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, _hundredths(q), axis, method, keepdims, True)


def median(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return quantile(a, 0.5, axis, keepdims=keepdims)


def nanmedian(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return nanquantile(a, 0.5, axis, keepdims=keepdims)


@operation
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    def variables(data: Any) -> Any:
        x = asarray(data) * 1.0
        expect_rank("cov", x, 0, 2)
        return atleast_2d(x if rowvar else x.T)

    x = concatenate([variables(data) for data in (m, y) if data is not None])
    distances = x - reductions.mean(x, 1, keepdims=True)
    freedom = maximum(asarray(x.shape[1]) - (int(not bias) if ddof is None else ddof), 0)
    return squeeze(distances @ conj(distances).T / freedom)


@operation
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = atleast_2d(cov(x, y, rowvar))
    deviations = sqrt(diagonal(covariance))
    return squeeze(clip(covariance / deviations[:, None] / deviations, -1, 1))


def _without_nan(a: Any, stand_in: float) -> Any:
    x = asarray(a)
    return where(isnan(x), stand_in, x) if is_float(x.dtype) else x


@operation
def nansum(a: Any, axis: Axes = None, **options: Any) -> Any:
    return reductions.sum(_without_nan(a, 0), axis, **options)


@operation
def nanprod(a: Any, axis: Axes = None, **options: Any) -> Any:
    return reductions.prod(_without_nan(a, 1), axis, **options)


@operation
def nancumsum(a: Any, axis: int | None = None, **options: Any) -> Any:
    return reductions.cumsum(_without_nan(a, 0), axis, **options)


@operation
def nancumprod(a: Any, axis: int | None = None, **options: Any) -> Any:
    return reductions.cumprod(_without_nan(a, 1), axis, **options)


@operation
def nanmean(a: Any, axis: Axes = None, **options: Any) -> Any:
    return reductions.mean(a, axis, where=~isnan(a), **options)


@operation
def nanvar(a: Any, axis: Axes = None, **options: Any) -> Any:
    variance = reductions.var(a, axis, where=~isnan(a), **options)
    count = reductions.count_nonzero(~isnan(a), axis, keepdims=options.get("keepdims", False))
    return where(count > options.get("correction", options.get("ddof", 0)), variance, math.nan)


@operation
def nanstd(a: Any, axis: Axes = None, **options: Any) -> Any:
    variance = nanvar(a, axis, **options)
    return where(variance == 0, 0, sqrt(variance))


def _unless_all_nan(result: Any, a: Any, axis: Axes, keepdims: bool, mark: float) -> Any:
    if not is_float(asarray(a).dtype):
        return result
    return where(reductions.all(isnan(a), axis, keepdims=keepdims), mark, result)


@operation
def nanmin(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    least = reductions.min(_without_nan(a, math.inf), axis, keepdims=keepdims)
    return _unless_all_nan(least, a, axis, keepdims, math.nan)


@operation
def nanmax(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    greatest = reductions.max(_without_nan(a, -math.inf), axis, keepdims=keepdims)
    return _unless_all_nan(greatest, a, axis, keepdims, math.nan)


@operation
def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """Gives -1 where every element is NaN, as JAX's does."""
    place = reductions.argmin(_without_nan(a, math.inf), axis, keepdims=keepdims)
    return _unless_all_nan(place, a, axis, keepdims, -1)


@operation
def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """Gives -1 where every element is NaN, as JAX's does."""
    place = reductions.argmax(_without_nan(a, -math.inf), axis, keepdims=keepdims)
    return _unless_all_nan(place, a, axis, keepdims, -1)
