"""Mapping a function over an axis of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Value
from minitvm._tracing.derivatives import arrays_only
from minitvm._tracing.jit import Function, transformation
from minitvm._tracing.pytree import STATIC, Structure, flatten, paths, unflatten
from minitvm._tracing.pytree_type import PytreeType, natives, trace_leaves
from minitvm._tracing.trace import builder, is_tracing
from minitvm._tracing.tracer import Extent, as_int, as_shape


def _axis_of_each_leaf(axes: Any, structure: Structure, what: str) -> list[int | None]:
    """`axes` has the top of the structure, and one of its axes stands for all that lies below."""
    numbers, top = flatten(axes)
    given = iter(numbers)

    def spread(top: Structure, structure: Structure) -> Iterator[int | None]:
        if top is None or (top[0] is STATIC and top[2] is None):
            axis = as_int(next(given)) if top is None else None
            yield from [axis] * len(paths(structure, ""))
        elif top[0] is STATIC or structure is None or top[:2] != structure[:2]:
            raise Error(f"{what} must be a number, None, or a pytree like the values, not {axes!r}")
        elif len(top[2]) != len(structure[2]):
            raise Error(f"{what}={axes!r} has {len(top[2])} entries for {len(structure[2])} values")
        else:
            for pair in zip(top[2], structure[2], strict=True):
                yield from spread(*pair)

    return list(spread(top, structure))


def vmap(
    fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: Extent | None = None
) -> Function:
    """Returns a function that applies `fun` to each slice along an axis, and stacks the results.

    An axis of None is for a value that all slices share. Keyword arguments are mapped along their
    first axis.
    """
    axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    size = None if axis_size is None else as_shape(axis_size)[0]

    def trace(*args: Any, **kwargs: Any) -> Any:
        items, structure = flatten((args, kwargs))
        by_position = _axis_of_each_leaf(axes, flatten(args)[1], "in_axes")
        each = by_position + [0] * (len(items) - len(by_position))
        places = [i for i, axis in enumerate(each) if axis is not None]
        operands, mapped = trace_leaves([items[i] for i in places])
        results = PytreeType(None, ())

        def example(values: Sequence[Value]) -> list[Value]:
            nonlocal results
            slices = dict(zip(places, mapped.wrap(values), strict=True))
            args, kwargs = unflatten(structure, [slices.get(i, x) for i, x in enumerate(items)])
            leaves, results = trace_leaves(fun(*args, **kwargs))
            return natives(leaves)

        values = native.vmap(
            builder(),
            natives(operands),
            [each[i] for i in places],
            size,
            example,
            lambda _: _axis_of_each_leaf(out_axes, results.structure, "out_axes"),
        )
        return results.wrap(values)

    @functools.wraps(fun, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return trace(*args, **kwargs)
        return transformation(trace)(*arrays_only(args), **arrays_only(kwargs))

    return batched
