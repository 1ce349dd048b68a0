"""Printing from compiled code, and checking it for NaNs."""

from __future__ import annotations

import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._tracing.jit import transformation
from minitvm._tracing.pytree import Static, flatten, unflatten
from minitvm._tracing.trace import Traced, builder, checks_nans, current, is_tracing
from minitvm._tracing.tracer import Tracer, trace_array

# This encloses an array's field while Python formats the text around it. It is a lone surrogate,
# which no text that can be printed holds.
_MARK = "\ud800"


class _Slot:
    """Stands for an array while Python formats a line, and leaves a marked field in its place."""

    def __init__(self, array: Any, printed: list[Any]) -> None:
        self._array, self._printed = array, printed

    def __format__(self, spec: str) -> str:
        self._printed.append(self._array)
        return f"{_MARK}{{:{spec}}}{_MARK}" if spec else f"{_MARK}{{}}{_MARK}"

    def __repr__(self) -> str:
        return format(self)


def _is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray | Traced)


class _Formatter(string.Formatter):
    """Fills in what is known while tracing, and lists the arrays in the order of their fields."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        value, key = super().get_field(field_name, args, kwargs)
        arrays, structure = flatten(value, lambda item: not _is_array(item))
        slots = [_Slot(array, self.arrays) for array in arrays]
        return unflatten(structure, slots) if arrays else value, key

    def check_unused_args(
        self, used_args: set[int | str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if unused := [key for key in (*range(len(args)), *kwargs) if key not in used_args]:
            raise ValueError(f"it has no field for the argument {unused[0]!r}")


def _trace_print(fmt: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    formatter = _Formatter()
    try:
        parts = formatter.vformat(fmt, args, kwargs).split(_MARK)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Error(f"the format {fmt!r} does not fit its arguments: {error!r}") from None
    if len(parts) != 2 * len(formatter.arrays) + 1:
        raise Error(f"the format {fmt!r} gives text that cannot be printed")
    if others := [x for x in formatter.arrays if not isinstance(x, np.ndarray | Tracer)]:
        raise Error(f"only arrays can be printed, not {others[0]!r}")
    parts[::2] = [text.replace("{", "{{").replace("}", "}}") for text in parts[::2]]
    text = "".join(parts).encode(errors="backslashreplace").decode()
    values = [trace_array(array)._native() for array in formatter.arrays]
    native.print(builder(), text, values)
    current().prints = True


def print(
    fmt: str, *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> None:
    """Writes `fmt.format(*args, **kwargs)` to standard output each time that a run gets here.

    The arguments may be pytrees of traced arrays. `ordered` and `partitioned` are JAX's, and change
    nothing: lines always come in the program's order.
    """
    if not isinstance(fmt, str):
        raise Error(f'print takes a format first, as in print("x = {{}}", x), not {fmt!r}')
    if is_tracing():
        _trace_print(fmt, args, kwargs)
        return
    items, structure = flatten((args, kwargs))
    marked = unflatten(structure, [x if _is_array(x) else Static(x) for x in items])
    transformation(_trace_print)(fmt, *marked)


@contextmanager
def check_nans(enabled: bool = True) -> Iterator[None]:
    """Makes traced functions that run inside it fail at the first operation that makes a NaN."""
    token = checks_nans.set(bool(enabled))
    try:
        yield
    finally:
        checks_nans.reset(token)
