"""Functions that stay in the graph: recursive ones, and ones that are values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, ParamSpec

from minitvm._core import Error
from minitvm._core.tracing import Value
from minitvm._tracing.control_flow import UnknownResult
from minitvm._tracing.jit import Function, transformation
from minitvm._tracing.pytree import flatten, unflatten
from minitvm._tracing.pytree_type import (
    PytreeType,
    Unifier,
    natives,
    trace_leaves,
    type_of_examples,
)
from minitvm._tracing.trace import Kind, Traced, builder, current, is_tracing
from minitvm._tracing.tracer import ArrayType, Extent

P = ParamSpec("P")
Call = Callable[[list[Value]], Sequence[Value]]

# A function that keeps calling itself with arguments of new types would be traced for ever.
MAX_NESTED_SPECIALIZATIONS = 16


class _Specialization:
    """An `mt.function`, traced for arguments of one type."""

    def __init__(self, fun: Function, parameters: PytreeType) -> None:
        self.fun, self._parameters = fun, parameters
        self._name = getattr(fun, "__name__", "a function")
        self._results = Unifier(f"the results of {self._name}'s base case and of its recursion")
        self._call: Call | None = None
        self._varying: set[Extent] = set()
        self.is_open = True
        # This is set when the function calls itself before its result type is known.
        self.is_guessing = False

    def call(self, arguments: list[Value]) -> Any:
        if self._call is None or self._results.known is None:
            self.is_guessing = True
            raise UnknownResult
        return self._results.type.wrap(self._call(arguments))

    def define(self) -> None:
        self._call = self._results.settle(self._attempt)
        self.is_open = False

    def _attempt(self) -> Call:
        self.is_guessing = False
        results = None if self._results.known is None else self._results.type.native()
        try:
            return builder().function(self._parameters.native(), results, self._body)
        except UnknownResult:
            if any(specialization.is_guessing for specialization in current().functions.values()):
                raise
            if annotated := _annotated_result(self.fun):
                self._results.widen(annotated)
            raise Error(
                f"{self._name} has no base case under a cond to give the type of its result: "
                "annotate that, as with `-> mt.ArrayType((), 'float32')`"
            ) from None

    def _body(self, recurse: Call, values: Sequence[Value]) -> list[Value]:
        trace, self._call = current(), recurse
        # Specializations made inside this one may capture its values, so they end with it.
        outer = trace.functions
        trace.functions = {**outer, (self.fun, self._parameters): self}
        try:
            args, kwargs = self._parameters.wrap(values)
            leaves, pytree_type = trace_leaves(self.fun(*args, **kwargs))
        finally:
            trace.functions = outer
        if self.is_guessing:
            self._results.widen(pytree_type)
        results = self._results.values_of(unflatten(pytree_type.structure, leaves))
        pairs = zip(self._results.type.kinds, pytree_type.kinds, strict=True)
        self._results.widen(
            PytreeType(pytree_type.structure, tuple(self._generalize(*p) for p in pairs))
        )
        return results

    def _generalize(self, assumed: Kind, found: Kind) -> Kind:
        """Turns each extent that the recursion changes into a size that is decided at run time."""
        if not (isinstance(assumed, ArrayType) and isinstance(found, ArrayType)):
            return assumed
        shape = list(assumed.shape)
        for axis, extent in enumerate(found.shape):
            if extent != shape[axis] and shape[axis] not in self._varying:
                shape[axis] = current().new_size()
                self._varying.add(shape[axis])
        return ArrayType(shape, assumed.dtype, _weak=assumed._weak)


def _annotated_result(fun: Function) -> PytreeType | None:
    try:
        annotation = inspect.get_annotations(fun, eval_str=True).get("return")
    except NameError:
        return None
    items, structure = flatten(annotation, static=lambda _: False)
    kinds = [item() if item in (bool, int, float) else item for item in items]
    if not all(isinstance(kind, Kind | int | float) for kind in kinds):
        return None
    return type_of_examples(unflatten(structure, kinds))


def function(fun: Callable[P, Any]) -> Callable[P, Any]:
    """Keeps each call of a function in the graph, so that it can recurse, also through others.

    It may use the traced values around it. Functions and strings among its arguments are fixed
    when it is traced; everything else is traced.
    """

    @functools.wraps(fun)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        leaves, pytree_type = trace_leaves((args, kwargs))
        functions = current().functions
        specialization: _Specialization | None = functions.get((fun, pytree_type))
        if specialization is None:
            if (
                sum(v.is_open and v.fun is fun for v in functions.values())
                >= MAX_NESTED_SPECIALIZATIONS
            ):
                raise Error(
                    f"each recursive call of {fun.__name__} has arguments of other types, such as "
                    f"{pytree_type}; keep shapes fixed, and pass new functions through mt.closure"
                )
            specialization = _Specialization(fun, pytree_type)
            specialization.define()
            # Between outermost calls, the variables that the function reads may change.
            if functions:
                functions[fun, pytree_type] = specialization
        return specialization.call(natives(leaves))

    return transformation(call)


def _refuse_boundary() -> NoReturn:
    raise Error("a closure lives inside a traced function, and can neither enter nor leave it")


@dataclass(frozen=True)
class ClosureType(Kind):
    parameters: PytreeType
    results: PytreeType

    def __repr__(self) -> str:
        return f"closure {self.parameters} -> {self.results}"

    def _wrap(self, value: Value) -> Closure:
        return Closure(self, value)

    def _declare(self, name: str) -> NoReturn:
        _refuse_boundary()

    def _collect(self, outputs: Iterator[Any]) -> NoReturn:
        _refuse_boundary()


class Closure(Traced):
    """A function as a traced value, which `closure` makes."""

    __slots__ = ()
    _kind: ClosureType

    def __init__(self, _kind: ClosureType, _value: Value) -> None:
        self._bind(_kind, _value)

    def __repr__(self) -> str:
        return f"<{self._kind}>"

    def __call__(self, *args: Any) -> Any:
        arguments = self._kind.parameters.accept(args, "a closure's parameters and its arguments")
        results = _with_sizes(self._kind.results, current().new_size)
        return results.wrap(builder().apply(self._native(), arguments, results.native()))

    def _outputs(self, name: str) -> NoReturn:
        _refuse_boundary()

    def _derivative(self, value: Value) -> NoReturn:
        raise Error("a closure has no derivative of its own: differentiate by what it captures")


def closure(fun: Function, *examples: Any) -> Closure:
    """Makes a value of a function, for arguments like the examples, which may be `ArrayType`s.

    It can be chosen by `cond`, carried in loops, and passed to and returned from a `function`.
    Derivatives reach the traced values that it captures.
    """
    if not is_tracing():
        _refuse_boundary()
    parameters = type_of_examples(examples).strong()
    results = Unifier("the results of a closure")
    value = builder().closure(
        parameters.native(), lambda values: results.values_of(fun(*parameters.wrap(values)))
    )
    types = (_with_sizes(each, lambda: "?") for each in (parameters, results.type))
    return Closure(ClosureType(*types), value)


def _with_sizes(pytree_type: PytreeType, name: Callable[[], str]) -> PytreeType:
    """Renames the run-time sizes. A closure's type leaves them out, and a call checks them."""
    return pytree_type.map_arrays(
        lambda kind: ArrayType(
            [name() if isinstance(n, str) else n for n in kind.shape], kind.dtype
        )
    )
