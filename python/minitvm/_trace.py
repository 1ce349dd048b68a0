"""The graph that is being traced, and what every value in it has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from numpy.typing import NDArray

from minitvm._core import Error
from minitvm._native import Builder, Type, Value

LEAKED = (
    "a traced value is used outside the trace that made it: return it from the traced function, "
    "and do not keep it in a variable outside"
)


class Trace:
    """One graph. Transformations nest inside it, and add to the same builder."""

    def __init__(self) -> None:
        self.builder = Builder()
        # The versions of each `function` that calls from here can reach.
        self.functions: dict[Any, Any] = {}
        # How many derivatives, and how many rules of `custom_vjp`, enclose what is being traced.
        self.derivatives = self.rules = 0
        self._sizes = 0

    @contextmanager
    def inside_derivative(self) -> Iterator[None]:
        self.derivatives += 1
        try:
            yield
        finally:
            self.derivatives -= 1

    @contextmanager
    def inside_rule(self) -> Iterator[None]:
        """A rule traces functions anew, as it may call one whose result's type is not yet known."""
        outer, self.functions = self.functions, {}
        self.rules += 1
        try:
            yield
        finally:
            self.rules -= 1
            self.functions = outer

    def new_size(self) -> str:
        self._sizes += 1
        return f"size'{self._sizes}"


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Trace:
    if (trace := _current.get()) is None:
        raise Error(LEAKED)
    return trace


def builder() -> Builder:
    return current().builder


@contextmanager
def new_trace() -> Iterator[Builder]:
    token = _current.set(Trace())
    try:
        yield builder()
    finally:
        _current.reset(token)


class Kind(ABC):
    """The type of a leaf of a nest. It is hashable."""

    def _type(self) -> Type:
        return Type.pack()

    @abstractmethod
    def _wrap(self, value: Value) -> Traced: ...

    @abstractmethod
    def _declare(self, name: str) -> Traced:
        """A leaf that is made from new inputs of the graph."""

    @abstractmethod
    def _collect(self, outputs: Iterator[NDArray[Any]]) -> Any:
        """The leaf that the next outputs of a run stand for."""


class Traced(ABC):
    """A leaf that one value of a graph can stand for."""

    __slots__ = ("_kind", "_trace", "_value")

    def _bind(self, kind: Kind, value: Value) -> None:
        self._kind, self._trace, self._value = kind, current(), value

    def _native(self) -> Value:
        if self._trace is not _current.get():
            raise Error(LEAKED)
        return self._value

    def _inputs(self) -> list[NDArray[Any]]:
        """What a run takes for the inputs of `Kind._declare`."""
        raise Error(LEAKED)

    @abstractmethod
    def _outputs(self, name: str) -> dict[str, Value]:
        """The tensors for `Kind._collect`, by name."""

    @abstractmethod
    def _derivative(self, value: Value) -> Traced:
        """This leaf's tangent or gradient."""
