"""Nested tuples, lists and dicts as their leaves and a hashable structure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from minitvm._core import Error
from minitvm._trace import Traced

# None for a leaf; (STATIC, type, object); or (container's type, keys, structures).
Structure: TypeAlias = tuple[Any, Any, Any] | None
STATIC = "static"


def is_static(item: Any) -> bool:
    """Whether this is a part of the structure, since no graph can hold it."""
    if item is None or isinstance(item, str | np.dtype):
        return True
    return callable(item) and not isinstance(item, Traced)


class Static:
    """Makes a part of the structure of any object."""

    def __init__(self, item: Any) -> None:
        self.item = item


def flatten(nest: Any, static: Callable[[Any], bool] = is_static) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _visit(nest, leaves, static)


def _visit(nest: Any, leaves: list[Any], static: Callable[[Any], bool]) -> Structure:
    kind = type(nest)
    if kind is not np.ndarray:
        if kind is tuple or kind is list or (isinstance(nest, tuple) and hasattr(nest, "_fields")):
            return kind, None, tuple([_visit(item, leaves, static) for item in nest])
        if isinstance(nest, dict):
            keys = _sorted_keys(nest)
            return dict, keys, tuple([_visit(nest[key], leaves, static) for key in keys])
        if kind is Static:
            return STATIC, type(nest.item), nest.item
        if static(nest):
            return STATIC, kind, nest
    leaves.append(nest)
    return None


def _sorted_keys(nest: dict[Any, Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(nest))
    except TypeError:
        raise Error(f"the keys of a dict must be sortable, unlike {list(nest)}") from None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    if kind is STATIC:
        return parts
    items = [_build(part, leaves) for part in parts]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(items) if kind is tuple or kind is list else kind(*items)


def paths(structure: Structure, root: str) -> list[str]:
    """A name for each leaf, such as "params.layers.0"."""
    if structure is None:
        return [root]
    kind, keys, parts = structure
    if kind is STATIC:
        return []
    names = keys or getattr(kind, "_fields", range(len(parts)))
    pairs = zip(names, parts, strict=True)
    return [path for name, part in pairs for path in paths(part, f"{root}.{name}")]
