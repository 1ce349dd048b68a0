"""Checks the arguments that many functions share, and turns them into the extension's options."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TypeVar

from minitvm import _core
from minitvm._common.types import Dims, Names, Path, Shapes
from minitvm._core import Error
from minitvm._core.autoschedule import ScheduleConfig

Options = TypeVar("Options")


def compile_options(
    threads: int | None,
    shapes: Shapes | None,
    dims: Dims | None,
    target: str,
    database: Path | None = None,
    tuned: bool = True,
    schedules: Mapping[str, ScheduleConfig] | None = None,
    winograd: bool = True,
) -> _core.CompileOptions:
    return _core.CompileOptions(
        target,
        thread_count(threads),
        as_shapes(shapes),
        as_dims(dims),
        database or "",
        bool(tuned),
        dict(schedules or {}),
        bool(winograd),
    )


def as_count(value: int, what: str, bits: int = 63) -> int:
    try:
        if 0 <= operator.index(value) < 2**bits:
            return int(value)
    except TypeError:
        pass
    raise Error(f"{what} must be a whole number from 0 to 2**{bits} - 1, not {value!r}")


def thread_count(threads: int | None) -> int:
    return 0 if threads is None else as_count(threads, "threads", bits=31)


def as_shapes(shapes: Shapes | None) -> dict[str, list[int]]:
    return {
        name: [as_count(extent, f"an extent in the shape of '{name}'") for extent in shape]
        for name, shape in (shapes or {}).items()
    }


def as_dims(dims: Dims | None) -> dict[str, int]:
    return {name: as_count(size, f"the size '{name}'") for name, size in (dims or {}).items()}


def as_names(names: Names | None, what: str) -> list[str]:
    if names is None:
        return []
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise Error(f"{what} must be a name or a list of one or more names, not {names!r}")
    return listed


def set_fields(options: Options, **fields: object) -> Options:
    """Sets fields of the extension's options, through a method `set_NAME` where there is one."""
    for name, value in fields.items():
        try:
            if hasattr(options, f"set_{name}"):
                getattr(options, f"set_{name}")(value)
            else:
                setattr(options, name, value)
        except TypeError:
            raise Error(f"{name} cannot be {value!r}") from None
    return options
