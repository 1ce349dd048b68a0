"""The graph that is being traced, and what every value in it has in common."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from minitvm._core import Error
from minitvm._core.tracing import Builder, LineRecorder, Type, Value

LEAKED = (
    "a traced value is used outside the trace that made it: return it from the traced function, "
    "and do not keep it in a variable outside"
)

# The paths of the files that are not the user's start with these. Traces begin inside contextlib.
OWN_FILES = f"{Path(__file__).parents[1]}{os.sep}", contextmanager.__code__.co_filename

# Whether the traced functions that run now stop at the first NaN.
checks_nans: ContextVar[bool] = ContextVar("checks_nans", default=False)


class Trace:
    """The state of one graph being traced. Nested transformations add to the same builder."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.lines = LineRecorder(self.builder, OWN_FILES)
        self.prints = False
        # This holds the specializations of each `mt.function` that are in scope.
        self.functions: dict[Any, Any] = {}
        # These count the derivatives and the `custom_vjp` rules around the code being traced.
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
        """Traces each `mt.function` afresh, since an enclosing one may have no result type yet."""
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
    trace = current()
    trace.lines.note()
    return trace.builder


@contextmanager
def new_trace() -> Iterator[Builder]:
    token = _current.set(Trace())
    try:
        yield builder()
    finally:
        _current.reset(token)


class Kind(ABC):
    """The type of a pytree's leaf, which JAX calls an abstract value. It is hashable."""

    def _type(self) -> Type:
        return Type.pack()

    @abstractmethod
    def _wrap(self, value: Value) -> Traced: ...

    @abstractmethod
    def _declare(self, name: str) -> Traced:
        """Adds inputs to the graph for a leaf of this type, and returns that leaf."""

    @abstractmethod
    def _collect(self, outputs: Iterator[NDArray[Any]]) -> Any:
        """Builds a leaf of this type from the next outputs of a run."""


class Traced(ABC):
    """An array, closure or tree that one value of the graph stands for."""

    __slots__ = ("_kind", "_trace", "_value")

    def _bind(self, kind: Kind, value: Value) -> None:
        self._kind, self._trace, self._value = kind, current(), value

    def _native(self) -> Value:
        if self._trace is not _current.get():
            raise Error(LEAKED)
        self._trace.lines.note()
        return self._value

    def _inputs(self) -> list[NDArray[Any]]:
        """Returns the arrays that a run takes for the inputs that `Kind._declare` added."""
        raise Error(LEAKED)

    @abstractmethod
    def _outputs(self, name: str) -> dict[str, Value]:
        """Returns the graph's outputs for this leaf by name, which `Kind._collect` reads back."""

    @abstractmethod
    def _derivative(self, value: Value) -> Traced:
        """Wraps the value that is this leaf's tangent or gradient."""
