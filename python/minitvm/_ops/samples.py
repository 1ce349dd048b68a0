"""Calculus on samples of a function, and polynomials."""

from __future__ import annotations

import math
from typing import Any

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import ConvolveMode
from minitvm._ops import reductions
from minitvm._ops.arguments import (
    as_axes,
    as_axis,
    as_extent,
    expect_choice,
    expect_rank,
    fixed,
    on_axis,
)
from minitvm._ops.creation import positions, zeros_like
from minitvm._ops.elementwise import abs, conj, where
from minitvm._ops.floats import as_floats
from minitvm._ops.joining import concatenate, pad
from minitvm._ops.picking import take
from minitvm._ops.shapes import asarray, broadcast_to, flip, moveaxis, ravel, with_rank
from minitvm._ops.sorting import argsort
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import BOOL, INT, Axes, Extent, Tracer, is_float, promote

__all__ = [
    "array_gradient", "convolve", "correlate", "diff", "ediff1d", "interp", "polyadd", "polyder",
    "polyint", "polymul", "polyval", "trapezoid", "unwrap", "vander",
]  # fmt: skip

LATER, EARLIER = slice(1, None), slice(-1)


@operation
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x = asarray(a)
    if fixed("diff", as_extent(n)) == 0:
        return x
    axis = as_axis(axis, x.ndim)
    parts = [asarray(part) for part in (prepend, x, append) if part is not None]
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = x[on_axis(axis, LATER)], x[on_axis(axis, EARLIER)]
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@operation
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(ravel(ary))
    parts = [asarray(part, steps.dtype) for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, None)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Differentiates along the last axis, through the parabola of each three neighbours."""
    if isinstance(f.shape[-1], int) and f.shape[-1] <= edge_order:
        raise Error(f"a gradient needs at least {edge_order + 1} samples along each axis")
    rises, given = diff(f), asarray(spacing)
    steps = diff(given * 1.0) if given.ndim else broadcast_to(given, rises.shape[-1:])
    chords = rises / steps
    bends = diff(chords) / (steps[LATER] + steps[EARLIER])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    if given.ndim:
        middle = chords[..., EARLIER] + bends * steps[EARLIER]
    else:
        middle = (f[..., 2:] - f[..., :-2]) / (2 * given)
    return concatenate([first, middle, last], -1)


@operation
def array_gradient(f: Any, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """This is NumPy's `gradient`, which estimates slopes from samples."""
    expect_choice("edge_order", edge_order, (1, 2))
    x = asarray(f) * 1.0
    axes = as_axes(axis, x.ndim)
    if len(spacings) not in (0, 1, len(axes)):
        raise Error(f"{len(spacings)} spacings do not fit {len(axes)} axes")
    slopes = [
        moveaxis(_slopes(moveaxis(x, i, -1), spacing, edge_order), -1, i)
        for i, spacing in zip(axes, (spacings or (1,)) * len(axes), strict=False)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@operation
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = moveaxis(y, axis, -1)
    if x is not None:
        dx = diff(x if asarray(x).ndim == 1 else moveaxis(x, axis, -1))
    return reductions.sum(dx * (heights[..., LATER] + heights[..., EARLIER]) / 2.0, -1)


@operation
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    place, xs, ys = as_floats(x, xp, fp)
    if period is not None:
        period, left, right = abs(period), None, None
        order = argsort(xs % period)
        xs, ys = (take(v, order, mode="promise_in_bounds") for v in (xs % period, ys))
        xs = concatenate([xs[-1:] - period, xs, xs[:1] + period])
        place, xs, ys = as_floats(place % period, xs, concatenate([ys[-1:], ys, ys[:1]]))
    result = ys._like(native.interpolate(place._native(), xs._native(), ys._native()))
    if left is not None:
        result = where(place < xs[0], left, result)
    return result if right is None else where(place > xs[-1], right, result)


@operation
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    (x,) = as_floats(moveaxis(p, axis, -1))
    steps, half = diff(x), period / 2
    short = (steps + half) % period - half
    short = where((short == -half) & (steps > 0), half, short)
    jumps = where(abs(steps) < (half if discont is None else discont), 0, short - steps)
    return moveaxis(concatenate([x[..., :1], x[..., LATER] + jumps.cumsum(-1)], -1), -1, axis)


@operation
def convolve(a: Any, v: Any, mode: str = "full") -> Tracer:
    expect_choice("the mode", mode, ("full", "same", "valid"))
    (x, y), weak = promote([with_rank(a, 1), with_rank(v, 1)])
    return Tracer(native.convolve(x, y, ConvolveMode[mode.upper()]), weak)


@operation
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    x, y = with_rank(a, 1), conj(with_rank(v, 1))
    result = convolve(x, flip(y), mode)
    if mode != "same":
        return result
    # NumPy centres the result the other way round if the second vector is the longer.
    return where(asarray(x.shape[0]) < y.shape[0], flip(convolve(flip(x), y, mode)), result)


@operation
def polyval(p: Any, x: Any) -> Any:
    """Evaluates by Horner's rule. The coefficient of the highest power comes first."""
    coefficients, place = asarray(p), asarray(x)
    expect_rank("polyval", coefficients, 1)
    if isinstance(coefficients.shape[0], str):
        return vander(ravel(place), coefficients.shape[0]).dot(coefficients).reshape(place.shape)
    result = zeros_like(place)
    for coefficient in coefficients:
        result = result * place + coefficient
    return result


@operation
def polyder(p: Any, m: int = 1) -> Any:
    coefficients = asarray(p)
    expect_rank("polyder", coefficients, 1, 1)
    for _ in range(fixed("polyder", as_extent(m))):
        coefficients = (coefficients * flip(positions(coefficients.shape[0])))[EARLIER]
    return coefficients


@operation
def vander(x: Any, N: Extent | None = None, increasing: bool = False) -> Any:  # noqa: N803
    column = asarray(x)
    column = column if is_float(column.dtype) else column.astype(INT)
    expect_rank("vander", column, 1, 1)
    exponents = positions(column.shape[0] if N is None else N)
    return column[:, None] ** (exponents if increasing else flip(exponents))


@operation
def polyint(p: Any) -> Any:
    """Gives the integral that is 0 at 0."""
    coefficients = asarray(p)
    expect_rank("polyint", coefficients, 1, 1)
    return pad(coefficients / flip(positions(coefficients.shape[0]) + 1), (0, 1))


@operation
def polyadd(a1: Any, a2: Any) -> Any:
    x, y = with_rank(a1, 1), with_rank(a2, 1)
    excess = fixed("polyadd", x.shape[0]) - fixed("polyadd", y.shape[0])
    return pad(x, (max(-excess, 0), 0)) + pad(y, (max(excess, 0), 0))


def polymul(a1: Any, a2: Any) -> Any:
    return convolve(a1, a2)
