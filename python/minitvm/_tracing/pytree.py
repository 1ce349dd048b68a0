"""Pytrees: nested tuples, lists and dicts, which flatten to leaves and a hashable structure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from minitvm._core import Error
from minitvm._tracing.trace import Traced

# A structure is None for a leaf, (STATIC, type, object) for a static object, and else (the
# container's type, its keys, its items' structures).
Structure: TypeAlias = tuple[Any, Any, Any] | None
STATIC = "static"


def is_static(item: Any) -> bool:
    """Says whether an item belongs in the structure, because no graph can hold it."""
    if item is None or isinstance(item, str | np.dtype):
        return True
    return callable(item) and not isinstance(item, Traced)


class Static:
    """Wraps any object so that `flatten` keeps it in the structure, and not as a leaf."""

    def __init__(self, item: Any) -> None:
        self.item = item


def flatten(pytree: Any, static: Callable[[Any], bool] = is_static) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _visit(pytree, leaves, static)


def _visit(pytree: Any, leaves: list[Any], static: Callable[[Any], bool]) -> Structure:
    cls = type(pytree)
    if cls is not np.ndarray:
        if (
            cls is tuple
            or cls is list
            or (isinstance(pytree, tuple) and hasattr(pytree, "_fields"))
        ):
            return cls, None, tuple([_visit(item, leaves, static) for item in pytree])
        if isinstance(pytree, dict):
            keys = _sorted_keys(pytree)
            return dict, keys, tuple([_visit(pytree[key], leaves, static) for key in keys])
        if cls is Static:
            return STATIC, type(pytree.item), pytree.item
        if static(pytree):
            return STATIC, cls, pytree
    leaves.append(pytree)
    return None


def _sorted_keys(pytree: dict[Any, Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(pytree))
    except TypeError:
        raise Error(f"the keys of a dict must be sortable, unlike {list(pytree)}") from None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    cls, keys, parts = structure
    if cls is STATIC:
        return parts
    items = [_build(part, leaves) for part in parts]
    if cls is dict:
        return dict(zip(keys, items, strict=True))
    return cls(items) if cls is tuple or cls is list else cls(*items)


def paths(structure: Structure, root: str) -> list[str]:
    """Returns a name for each leaf, such as "params.layers.0"."""
    if structure is None:
        return [root]
    cls, keys, parts = structure
    if cls is STATIC:
        return []
    names = keys or getattr(cls, "_fields", range(len(parts)))
    pairs = zip(names, parts, strict=True)
    return [path for name, part in pairs for path in paths(part, f"{root}.{name}")]
