"""Checks of the arguments that many array functions share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._tracing.tracer import DEVICE, Axes, Extent, Tracer, as_int, as_shape, trace_array


def as_list(items: Any) -> list[Any]:
    """Lets one number or name stand for a list of one."""
    is_many = isinstance(items, Sequence) or (isinstance(items, np.ndarray) and items.ndim > 0)
    return list(items) if is_many and not isinstance(items, str) else [items]


def as_axes(axes: Axes, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [as_int(axis) for axis in as_list(axes)]
    wrapped = [axis % rank for axis in given if -rank <= axis < rank]
    if len(set(wrapped)) != len(given):
        raise Error(f"{axes} does not name distinct axes of an array of rank {rank}")
    return wrapped


def as_axis(axis: int, rank: int) -> int:
    return as_axes(as_int(axis), rank)[0]


def as_extent(extent: Any) -> Extent:
    if isinstance(size := as_shape([extent])[0], int) and size < 0:
        raise Error(f"the size {size} is negative")
    return size


def on_axis(axis: int, item: Any) -> tuple[Any, ...]:
    """Returns the index that applies `item` to one axis, which is counted from the front."""
    return (*[slice(None)] * axis, item)


def size_of(extents: Sequence[Extent]) -> Extent:
    """Multiplies extents, which may be named."""
    return Tracer(native.broadcast_to(trace_array(0)._native(), extents)).size


def expect_choice(name: str, given: Any, choices: Collection[Any]) -> None:
    if given not in choices:
        raise Error(f"{name} is one of {', '.join(map(repr, choices))}, not {given!r}")


def expect_device(device: Any) -> None:
    expect_choice("the device", device, (None, DEVICE))


def expect_rank(name: str, x: Any, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        raise Error(f"{name} does not take an array of rank {x.ndim}")


def fixed(name: str, extent: Extent) -> int:
    if isinstance(extent, str):
        raise Error(f"{name} needs a size that is known while tracing, unlike {extent}")
    return extent
