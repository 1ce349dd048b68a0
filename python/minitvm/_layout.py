"""Nests of traced values as the flat lists that the builder takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from minitvm._core import Error
from minitvm._native import Type, Value
from minitvm._nest import Structure, flatten, unflatten
from minitvm._trace import Kind, Traced
from minitvm._tracer import ArrayType, common_type, trace_array

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    """The type of a nest."""

    structure: Structure
    kinds: tuple[Kind, ...]

    def __repr__(self) -> str:
        return repr(unflatten(self.structure, self.kinds))

    def native(self) -> list[Type]:
        return [kind._type() for kind in self.kinds]

    def wrap(self, values: Sequence[Value]) -> Any:
        pairs = zip(self.kinds, values, strict=True)
        return unflatten(self.structure, [kind._wrap(value) for kind, value in pairs])

    def map_arrays(self, change: Callable[[ArrayType], ArrayType]) -> Layout:
        kinds = (change(kind) if isinstance(kind, ArrayType) else kind for kind in self.kinds)
        return Layout(self.structure, tuple(kinds))

    def strong(self) -> Layout:
        return self.map_arrays(lambda kind: ArrayType(kind.shape, kind.dtype))

    def common(self, other: Layout, what: str) -> Layout:
        """This layout with the element types that both can take. Only weak ones give way."""
        if self.structure == other.structure:
            kinds = [_common_kind(a, b) for a, b in zip(self.kinds, other.kinds, strict=True)]
            if None not in kinds:
                return Layout(self.structure, tuple(kind for kind in kinds if kind is not None))
        hint = "; mt.closure makes a value of a function" if "<function" in repr(other) else ""
        raise Error(f"{what}: {self} and {other} differ{hint}")

    def convert(self, leaves: Sequence[Traced]) -> list[Value]:
        """The leaves' values in this layout's element types."""
        return [
            (trace_array(leaf, kind.dtype) if isinstance(kind, ArrayType) else leaf)._native()
            for leaf, kind in zip(leaves, self.kinds, strict=True)
        ]

    def accept(self, nest: Any, what: str) -> list[Value]:
        """The values of a nest that must have this layout, but for weak types and extents."""
        leaves, layout = lower(nest)
        if self.strong().common(layout, what).strong() != self.strong():
            raise Error(f"{what}: {self} and {layout} differ")
        return self.convert(leaves)


def _common_kind(a: Kind, b: Kind) -> Kind | None:
    if not (isinstance(a, ArrayType) and isinstance(b, ArrayType)):
        return a if a == b else None
    if len(a.shape) != len(b.shape) or not (a._weak or b._weak or a.dtype == b.dtype):
        return None
    dtype, weak = common_type([a, b])
    return ArrayType(a.shape, dtype, _weak=weak and a._weak and b._weak)


def lower(nest: Any) -> tuple[list[Traced], Layout]:
    items, structure = flatten(nest)
    leaves = [item if isinstance(item, Traced) else trace_array(item) for item in items]
    return leaves, Layout(structure, tuple(leaf._kind for leaf in leaves))


def natives(leaves: Sequence[Traced]) -> list[Value]:
    return [leaf._native() for leaf in leaves]


def traced(nest: Any) -> Any:
    """The nest with each of its arrays traced."""
    leaves, layout = lower(nest)
    return unflatten(layout.structure, leaves)


def layout_of_examples(nest: Any) -> Layout:
    """Its leaves may also be types."""
    items, structure = flatten(nest)
    kinds = (item if isinstance(item, Kind) else lower(item)[1].kinds[0] for item in items)
    return Layout(structure, tuple(kinds))


class Retrace(BaseException):
    """A body was traced with types that have turned out too narrow."""


class Agreement:
    """The one layout of both branches, of a loop's carry, or of a recursive function's result."""

    def __init__(self, what: str, layout: Layout | None = None) -> None:
        self._what, self.known = what, layout

    @property
    def layout(self) -> Layout:
        assert self.known is not None
        return self.known

    def widen(self, layout: Layout) -> None:
        """Starts again, unless nothing changes."""
        if layout != self.known:
            self.known = layout
            raise Retrace(self)

    def values_of(self, nest: Any) -> list[Value]:
        leaves, layout = lower(nest)
        if self.known is None:
            self.known = layout
        self.widen(self.known.common(layout, self._what))
        return self.layout.convert(leaves)

    def reach(self, build: Callable[[], T]) -> T:
        while True:
            try:
                return build()
            except Retrace as retrace:
                if retrace.args[0] is not self:
                    raise
