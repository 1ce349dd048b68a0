"""Functions with a derivative rule of their own."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Value
from minitvm._tracing.derivatives import Argnums, shaped_like
from minitvm._tracing.jit import Function, as_numbers, transformation
from minitvm._tracing.pytree import conjugated, flatten, unflatten
from minitvm._tracing.pytree_type import PytreeType, natives, trace_leaves
from minitvm._tracing.trace import builder, current

# A rule may call its own function, whose rule calls it again, so tracing must stop somewhere. Each
# order of derivative needs one more level of rules. Tracing goes as deep as the enclosing
# derivatives need, plus this many levels for derivatives that are taken of the finished graph.
LATER_DERIVATIVES = 2


class _Arguments:
    """The arguments of one call, split into those that the rule differentiates by and the rest."""

    def __init__(self, args: tuple[Any, ...], fixed: Sequence[int], free: tuple[Any, ...]) -> None:
        self._args, self._places = args, fixed
        self.fixed, self.free = [args[i] for i in fixed], free
        leaves, self.type = trace_leaves(free)
        self.operands = natives(leaves)

    def with_values(self, values: Sequence[Value]) -> list[Any]:
        given = iter(self.type.wrap(values))
        return [arg if i in self._places else next(given) for i, arg in enumerate(self._args)]


def _pair(returned: Any, complaint: str) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise Error(complaint)
    return returned


def _may_trace_rule() -> bool:
    return current().rules < current().derivatives + LATER_DERIVATIVES


class _Custom(ABC):
    def __init__(self, fun: Function, nondiff_argnums: Argnums = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._fixed = fun, sorted(as_numbers(nondiff_argnums))
        self._rules: tuple[Function, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) < len(inspect.signature(self._fun).parameters):
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise Error(f"a {type(self).__name__} function cannot have keyword-only arguments")
            args = bound.args
        free = tuple(arg for i, arg in enumerate(args) if i not in self._fixed)
        return transformation(lambda free: self._trace(args, free))(free)

    def _trace(self, args: tuple[Any, ...], free: tuple[Any, ...]) -> Any:
        if not self._rules:
            name = type(self).__name__
            raise Error(f"a {name} function is called before its {name.replace('custom_', 'def')}")
        arguments = _Arguments(args, self._fixed, free)
        results = PytreeType(None, ())

        def body(values: Sequence[Value]) -> list[Value]:
            nonlocal results
            leaves, results = trace_leaves(self._fun(*arguments.with_values(values)))
            return natives(leaves)

        values = self._build(arguments, body, lambda: results)
        return results.wrap(values)

    @abstractmethod
    def _build(
        self, arguments: _Arguments, body: Function, results: Callable[[], PytreeType]
    ) -> list[Value]:
        """Adds the call to the graph. `results` gives its type, once `body` has been traced."""


class custom_vjp(_Custom):  # noqa: N801
    """A function with a reverse rule of its own, which `defvjp` gives."""

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`. `bwd(*nondiff_args, residuals, cotangent)`
        gives a tuple with a gradient, or None for zero, for each of the other arguments."""
        self._rules = fwd, bwd

    def _build(
        self, arguments: _Arguments, body: Function, results: Callable[[], PytreeType]
    ) -> list[Value]:
        (fwd, bwd), trace, free = self._rules, current(), arguments.free
        residuals = PytreeType(None, ())

        def forward(values: Sequence[Value]) -> list[Value]:
            nonlocal residuals
            with trace.inside_rule():
                returned = fwd(*arguments.with_values(values))
            pair = _pair(returned, "the forward rule of custom_vjp must return (result, residuals)")
            saved, residuals = trace_leaves(pair[1])
            return shaped_like(results(), pair[0], "the forward rule's result") + natives(saved)

        def backward(values: Sequence[Value]) -> list[Value]:
            count = len(residuals.kinds)
            saved, cotangent = residuals.wrap(values[:count]), results().wrap(values[count:])
            with trace.inside_rule():
                gradients = conjugated(bwd(*arguments.fixed, saved, conjugated(cotangent)))
            if not isinstance(gradients, tuple | list) or len(gradients) != len(free):
                raise Error(f"the backward rule must return a tuple of {len(free)} gradients")
            pairs = zip(gradients, free, strict=True)
            filled = tuple(_zeros_like(x) if g is None else g for g, x in pairs)
            return shaped_like(arguments.type, filled, "the backward rule's gradients")

        if not _may_trace_rule():
            return native.custom_without_rule(builder(), arguments.operands, body, True)
        is_inner = trace.rules > 0
        return native.custom_vjp(builder(), arguments.operands, body, forward, backward, is_inner)


class custom_jvp(_Custom):  # noqa: N801
    """A function with a forward rule of its own, which `defjvp` gives. Reverse mode uses it too."""

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(*nondiff_args, primals, tangents)` gives `(result, tangent)`. The tangent must be
        linear in `tangents`."""
        self._rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Takes a rule `jvp(tangent, result, *primals)`, or None for zero, for each argument."""

        def jvp(primals: Any, tangents: Any) -> Any:
            result = self(*primals)
            total, structure = flatten(_zeros_like(result))
            for rule, tangent in zip(jvps, tangents, strict=True):
                if rule is not None:
                    terms = flatten(rule(tangent, result, *primals))[0]
                    total = [a + b for a, b in zip(total, terms, strict=True)]
            return result, unflatten(structure, total)

        self.defjvp(jvp)

    def _build(
        self, arguments: _Arguments, body: Function, results: Callable[[], PytreeType]
    ) -> list[Value]:
        count = len(arguments.operands)

        def jvp(values: Sequence[Value]) -> list[Value]:
            primals, tangents = map(arguments.type.wrap, (values[:count], values[count:]))
            with current().inside_rule():
                returned = self._rules[0](*arguments.fixed, primals, tangents)
            result, tangent = _pair(
                returned, "the rule of custom_jvp must return (result, tangent)"
            )
            return [
                *shaped_like(results(), result, "the rule's result"),
                *shaped_like(results(), tangent, "the rule's tangent"),
            ]

        if not _may_trace_rule():
            return native.custom_without_rule(builder(), arguments.operands, body, False)
        return native.custom_jvp(builder(), arguments.operands, body, jvp, current().rules > 0)


def _zeros_like(pytree: Any) -> Any:
    pytree_type = trace_leaves(pytree)[1]
    return pytree_type.wrap(builder().unpack(builder().pack([]), pytree_type.native()))
