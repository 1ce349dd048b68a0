"""Pytrees: nested tuples, lists, dicts and dataclasses, which flatten to leaves and a structure."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from minitvm._core import Error
from minitvm._tracing.complex import from_parts, is_complex, parts_of
from minitvm._tracing.trace import Kind, Traced

# A structure is None for a leaf, (STATIC, type, object) for a static object, and else (the
# container's type, its keys, its items' structures). It is hashable if its static objects are.
Structure: TypeAlias = tuple[Any, Any, Any] | None
STATIC = "static"
PARTS = ("real", "imag")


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
    """Returns the leaves that a graph holds. A complex array gives two: its parts."""
    leaves: list[Any] = []
    return leaves, _visit(pytree, leaves, static)


def _visit(pytree: Any, leaves: list[Any], static: Callable[[Any], bool]) -> Structure:
    if type(pytree) is not np.ndarray:
        if node := children(pytree):
            return node[0], node[1], tuple([_visit(item, leaves, static) for item in node[2]])
        if type(pytree) is Static:
            return STATIC, type(pytree.item), pytree.item
        if static(pytree):
            return STATIC, type(pytree), pytree
    elif pytree.dtype.kind != "c":
        leaves.append(pytree)
        return None
    if is_complex(pytree):
        return complex, PARTS, tuple([_visit(part, leaves, static) for part in parts_of(pytree)])
    leaves.append(pytree)
    return None


def children(pytree: Any) -> tuple[type, Any, Sequence[Any]] | None:
    """Returns a container's type, keys and items, or None for anything else."""
    cls = type(pytree)
    if cls is tuple or cls is list or (isinstance(pytree, tuple) and hasattr(pytree, "_fields")):
        return cls, None, pytree
    if isinstance(pytree, dict):
        keys = _sorted_keys(pytree)
        return dict, keys, [pytree[key] for key in keys]
    if hasattr(cls, "__dataclass_fields__") and not isinstance(pytree, Kind | Traced):
        attributes = _attributes(pytree)
        return cls, tuple(attributes), list(attributes.values())
    return None


def _attributes(instance: Any) -> dict[str, Any]:
    """Returns all that a copy of a dataclass needs, since its `__init__` will not be run."""
    names = [field.name for field in dataclasses.fields(instance) if hasattr(instance, field.name)]
    attributes = {name: getattr(instance, name) for name in names}
    for name, item in sorted(getattr(instance, "__dict__", {}).items()):
        is_cached = isinstance(getattr(type(instance), name, None), functools.cached_property)
        if not (is_cached or name.startswith("__")):
            attributes.setdefault(name, item)
    fixed = _static_fields(type(instance))
    return {name: Static(item) if name in fixed else item for name, item in attributes.items()}


def _static_fields(cls: type[Any]) -> set[str]:
    return {field.name for field in dataclasses.fields(cls) if field.metadata.get("static")}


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
    return container(cls, keys, [_build(part, leaves) for part in parts])


def container(cls: type[Any], keys: Any, items: list[Any]) -> Any:
    """Undoes `children`."""
    if cls is dict:
        return dict(zip(keys, items, strict=True))
    if keys is None:
        return cls(items) if cls is tuple or cls is list else cls(*items)
    if cls is complex:
        return join_parts(*items)
    # A dataclass's `__post_init__` has done its work, and might not work on traced values.
    instance = object.__new__(cls)
    for name, item in zip(keys, items, strict=True):
        is_wrapped = type(item) is Static and name in _static_fields(cls)
        object.__setattr__(instance, name, item.item if is_wrapped else item)
    return instance


def join_parts(real: Any, imag: Any) -> Any:
    """Makes a complex array of two real ones, or a pytree of such arrays of two pytrees."""
    if is_complex(real):
        raise Error(
            "complex results have no Jacobian by complex arguments: take the results' real part, "
            "which gives the derivative of a holomorphic function"
        )
    first, second = children(real), children(imag)
    if not (first and second):
        return real if type(real) is not Static and is_static(real) else from_parts(real, imag)
    items = [join_parts(*pair) for pair in zip(first[2], second[2], strict=True)]
    return container(first[0], first[1], items)


def conjugated(pytree: Any) -> Any:
    """Conjugates the complex arrays in a traced pytree.

    Reverse mode gives a slope for each part. JAX's cotangents and gradients are the conjugates of
    those, so that the pullback of a holomorphic function multiplies by its derivative.
    """
    if is_complex(pytree):
        return pytree.conjugate()
    node = children(pytree)
    return container(node[0], node[1], [*map(conjugated, node[2])]) if node else pytree


def has_complex(structure: Structure) -> bool:
    if structure is None or structure[0] is STATIC:
        return False
    return structure[0] is complex or any(map(has_complex, structure[2]))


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
