"""The types of pytrees, which convert them to and from the flat lists that the builder takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from minitvm._core import Error
from minitvm._core.tracing import Type, Value
from minitvm._tracing.pytree import Structure, flatten, unflatten
from minitvm._tracing.trace import Kind, Traced
from minitvm._tracing.tracer import ArrayType, common_type, trace_array

T = TypeVar("T")


@dataclass(frozen=True)
class PytreeType:
    """A pytree's structure, with the type of each leaf."""

    structure: Structure
    kinds: tuple[Kind, ...]

    def __repr__(self) -> str:
        return repr(unflatten(self.structure, self.kinds))

    def native(self) -> list[Type]:
        return [kind._type() for kind in self.kinds]

    def wrap(self, values: Sequence[Value]) -> Any:
        pairs = zip(self.kinds, values, strict=True)
        return unflatten(self.structure, [kind._wrap(value) for kind, value in pairs])

    def map_arrays(self, change: Callable[[ArrayType], ArrayType]) -> PytreeType:
        kinds = (change(kind) if isinstance(kind, ArrayType) else kind for kind in self.kinds)
        return PytreeType(self.structure, tuple(kinds))

    def strong(self) -> PytreeType:
        return self.map_arrays(lambda kind: ArrayType(kind.shape, kind.dtype))

    def common(self, other: PytreeType, what: str) -> PytreeType:
        """Promotes this type's leaves to agree with the other's. Only weak leaves may change."""
        if self.structure == other.structure:
            kinds = [_common_kind(a, b) for a, b in zip(self.kinds, other.kinds, strict=True)]
            if None not in kinds:
                return PytreeType(self.structure, tuple(kind for kind in kinds if kind is not None))
        hint = "; mt.closure makes a value of a function" if "<function" in repr(other) else ""
        raise Error(f"{what}: {self} and {other} differ{hint}")

    def convert(self, leaves: Sequence[Traced]) -> list[Value]:
        """Returns the leaves' values, cast to this type's element types."""
        return [
            (trace_array(leaf, kind.dtype) if isinstance(kind, ArrayType) else leaf)._native()
            for leaf, kind in zip(leaves, self.kinds, strict=True)
        ]

    def accept(self, pytree: Any, what: str) -> list[Value]:
        """Returns a pytree's values. It must have this type, apart from weakness and extents."""
        leaves, found = trace_leaves(pytree)
        if self.strong().common(found, what).strong() != self.strong():
            raise Error(f"{what}: {self} and {found} differ")
        return self.convert(leaves)


def _common_kind(a: Kind, b: Kind) -> Kind | None:
    if not (isinstance(a, ArrayType) and isinstance(b, ArrayType)):
        return a if a == b else None
    if len(a.shape) != len(b.shape) or not (a._weak or b._weak or a.dtype == b.dtype):
        return None
    dtype, weak = common_type([a, b])
    return ArrayType(a.shape, dtype, _weak=weak and a._weak and b._weak)


def trace_leaves(pytree: Any) -> tuple[list[Traced], PytreeType]:
    """Flattens a pytree into traced leaves, and gives its type."""
    items, structure = flatten(pytree)
    leaves = [item if isinstance(item, Traced) else trace_array(item) for item in items]
    return leaves, PytreeType(structure, tuple(leaf._kind for leaf in leaves))


def natives(leaves: Sequence[Traced]) -> list[Value]:
    return [leaf._native() for leaf in leaves]


def traced(pytree: Any) -> Any:
    """Returns the pytree with each of its arrays traced."""
    leaves, found = trace_leaves(pytree)
    return unflatten(found.structure, leaves)


def type_of_examples(pytree: Any) -> PytreeType:
    """Returns the type of a pytree whose leaves are values or types."""
    items, structure = flatten(pytree)
    kinds = (item if isinstance(item, Kind) else trace_leaves(item)[1].kinds[0] for item in items)
    return PytreeType(structure, tuple(kinds))


class Retrace(BaseException):
    """A body was traced with types that have turned out too narrow."""


class Unifier:
    """Finds the one type of both branches, of a loop's carry, or of a recursive function's result.

    A body is traced with the type that is known so far. If it gives a wider one, as when a carry
    starts as a Python number and becomes float32, `settle` traces it again with that.
    """

    def __init__(self, what: str, known: PytreeType | None = None) -> None:
        self._what, self.known = what, known

    @property
    def type(self) -> PytreeType:
        assert self.known is not None
        return self.known

    def widen(self, found: PytreeType) -> None:
        """Adopts a type. If that is a change, it abandons the trace so that `settle` retries."""
        if found != self.known:
            self.known = found
            raise Retrace(self)

    def values_of(self, pytree: Any) -> list[Value]:
        leaves, found = trace_leaves(pytree)
        if self.known is None:
            self.known = found
        self.widen(self.known.common(found, self._what))
        return self.type.convert(leaves)

    def settle(self, build: Callable[[], T]) -> T:
        while True:
            try:
                return build()
            except Retrace as retrace:
                if retrace.args[0] is not self:
                    raise
