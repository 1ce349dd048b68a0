"""Functions with a reverse rule of their own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Value
from minitvm._tracing.derivatives import Argnums, shaped_like
from minitvm._tracing.jit import Function, as_numbers, transformation
from minitvm._tracing.pytree import conjugated
from minitvm._tracing.pytree_type import PytreeType, natives, trace_leaves
from minitvm._tracing.trace import builder, current

# A rule may call its own function, whose rule calls it again, so tracing must stop somewhere. Each
# order of derivative needs one more level of rules. Tracing goes as deep as the enclosing
# derivatives need, plus this many levels for derivatives that are taken of the finished graph.
LATER_DERIVATIVES = 2


class custom_vjp:  # noqa: N801
    """A function with a reverse rule of its own, which `defvjp` gives."""

    def __init__(self, fun: Function, nondiff_argnums: Argnums = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._fixed = fun, sorted(as_numbers(nondiff_argnums))
        self._rule: tuple[Function, Function] | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`. `bwd(*nondiff_args, residuals, cotangent)`
        gives a tuple with a gradient, or None for zero, for each of the other arguments."""
        self._rule = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) < len(inspect.signature(self._fun).parameters):
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise Error("a custom_vjp function cannot have keyword-only arguments")
            args = bound.args
        free = tuple(arg for i, arg in enumerate(args) if i not in self._fixed)
        return transformation(lambda free: self._trace(args, free))(free)

    def _trace(self, args: tuple[Any, ...], free: tuple[Any, ...]) -> Any:
        if self._rule is None:
            raise Error("a custom_vjp function is called before its defvjp")
        fwd, bwd = self._rule
        trace = current()
        operands, pytree_type = trace_leaves(free)
        results = PytreeType(None, ())
        residuals = PytreeType(None, ())

        def arguments(values: Sequence[Value]) -> list[Any]:
            given = iter(pytree_type.wrap(values))
            return [arg if i in self._fixed else next(given) for i, arg in enumerate(args)]

        def body(values: Sequence[Value]) -> list[Value]:
            nonlocal results
            leaves, results = trace_leaves(self._fun(*arguments(values)))
            return natives(leaves)

        def forward(values: Sequence[Value]) -> list[Value]:
            nonlocal residuals
            with trace.inside_rule():
                pair = fwd(*arguments(values))
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise Error("the forward rule of custom_vjp must return (result, residuals)")
            saved, residuals = trace_leaves(pair[1])
            return shaped_like(results, pair[0], "the forward rule's result") + natives(saved)

        def backward(values: Sequence[Value]) -> list[Value]:
            count = len(residuals.kinds)
            fixed = [args[i] for i in self._fixed]
            saved, cotangent = residuals.wrap(values[:count]), results.wrap(values[count:])
            with trace.inside_rule():
                gradients = conjugated(bwd(*fixed, saved, conjugated(cotangent)))
            if not isinstance(gradients, tuple | list) or len(gradients) != len(free):
                raise Error(f"the backward rule must return a tuple of {len(free)} gradients")
            pairs = zip(gradients, free, strict=True)
            filled = tuple(_zeros_like(x) if g is None else g for g, x in pairs)
            return shaped_like(pytree_type, filled, "the backward rule's gradients")

        given, depth = natives(operands), trace.rules
        if depth < trace.derivatives + LATER_DERIVATIVES:
            values = native.custom_vjp(builder(), given, body, forward, backward, depth > 0)
        else:
            values = native.custom_vjp_without_rule(builder(), given, body)
        return results.wrap(values)


def _zeros_like(pytree: Any) -> Any:
    pytree_type = trace_leaves(pytree)[1]
    return pytree_type.wrap(builder().unpack(builder().pack([]), pytree_type.native()))
