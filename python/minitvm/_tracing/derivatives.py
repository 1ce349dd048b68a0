"""Derivatives of traced functions.

A function is traced on aliases of its arguments and differentiated by those, so that a value which
it also captures is not mistaken for the argument.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Direction, Value
from minitvm._tracing.jit import Function, as_numbers, jit, transformation
from minitvm._tracing.pytree import Static, flatten, unflatten
from minitvm._tracing.pytree_type import PytreeType, Unifier, natives, trace_leaves
from minitvm._tracing.trace import Traced, builder, current, is_tracing
from minitvm._tracing.tracer import ArrayType, Tracer, is_float, trace_array

Argnums = int | Sequence[int]


class _PrimalCall:
    """One traced call of a function, which can then be differentiated in either mode."""

    def __init__(self, fun: Function, primals: Sequence[Any], has_aux: bool) -> None:
        if not isinstance(primals, tuple | list):
            raise Error("the primals must be a tuple of the function's arguments")
        given, self.parameters = trace_leaves(tuple(primals))
        self.inputs = [leaf._kind._wrap(native.alias(leaf._native())) for leaf in given]
        with current().inside_derivative():
            result = fun(*unflatten(self.parameters.structure, self.inputs))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise Error("with has_aux, the function must return a pair, (result, aux)")
        self.outputs, self.results = trace_leaves(result[0] if has_aux else result)
        self._aux, self._aux_type = trace_leaves(result[1] if has_aux else None)

    def values(self) -> tuple[Any, Any]:
        return self._split(natives(self.outputs + self._aux))

    def reverse(self, cotangents: Sequence[Value | None]) -> tuple[tuple[Any, Any], list[Traced]]:
        """Returns `((result, aux), gradients)`, all from one differentiated run of the call."""
        again, gradients = native.reverse(
            builder(),
            natives(self.outputs + self._aux),
            [*cotangents, *[None] * len(self._aux)],
            natives(self.inputs),
        )
        return self._split(again), _derivatives(self.inputs, gradients)

    def forward(self, tangents: Sequence[Value]) -> tuple[tuple[Any, Any], list[Traced]]:
        again, changes = native.forward(
            builder(), natives(self.outputs + self._aux), natives(self.inputs), tangents
        )
        outputs = [x._kind._wrap(value) for x, value in zip(self.outputs, again, strict=False)]
        return self._split(again), _derivatives(outputs, changes[: len(outputs)])

    def _split(self, values: Sequence[Value]) -> tuple[Any, Any]:
        count = len(self.outputs)
        return self.results.wrap(values[:count]), self._aux_type.wrap(values[count:])


def _derivatives(leaves: Sequence[Traced], values: Sequence[Value]) -> list[Traced]:
    return [leaf._derivative(value) for leaf, value in zip(leaves, values, strict=True)]


def shaped_like(pytree_type: PytreeType, pytree: Any, what: str) -> list[Value]:
    """Checks tangents or cotangents against their primals' type, and casts them to it."""
    leaves, given = trace_leaves(pytree)
    pairs = list(zip(leaves, pytree_type.kinds, strict=False))
    if given.structure != pytree_type.structure or not all(
        _fits(x._kind, kind) for x, kind in pairs
    ):
        raise Error(f"{what} must be like {pytree_type}, not {given}")
    return pytree_type.convert(leaves)


def _fits(a: object, b: object) -> bool:
    if not (isinstance(a, ArrayType) and isinstance(b, ArrayType)):
        return a == b
    return len(a.shape) == len(b.shape) and all(
        m == n or isinstance(m, str) or isinstance(n, str)
        for m, n in zip(a.shape, b.shape, strict=True)
    )


def _expect_floats(pytree_type: PytreeType, what: str) -> None:
    if any(isinstance(kind, ArrayType) and not is_float(kind.dtype) for kind in pytree_type.kinds):
        raise Error(f"{what} must be floats, not {pytree_type}")


def _by_arguments(
    fun: Function, argnums: Argnums, has_aux: bool, finish: Callable[[_PrimalCall, Function], Any]
) -> Function:
    """Makes a function that traces `fun` for differentiating by `argnums`, and calls `finish`.

    `finish` gets the call, and a function that turns a list of leaves into those arguments' pytree.
    """

    @functools.wraps(fun, updated=())
    def derived(*args: Any, **kwargs: Any) -> Any:
        numbers = [i + len(args) if i < 0 else i for i in as_numbers(argnums)]
        if len({i for i in numbers if 0 <= i < len(args)}) != len(numbers):
            raise Error(f"argnums={argnums} does not name distinct ones of {len(args)} arguments")

        def body(*args: Any, **kwargs: Any) -> Any:
            def partial(*chosen: Any) -> Any:
                replaced = dict(zip(numbers, chosen, strict=True))
                return fun(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

            call = _PrimalCall(partial, [args[i] for i in numbers], has_aux)
            _expect_floats(call.parameters, "the arguments to differentiate by")

            def rebuild(leaves: list[Any]) -> Any:
                each = unflatten(call.parameters.structure, leaves)
                return each if isinstance(argnums, Sequence) else each[0]

            return finish(call, rebuild)

        if is_tracing():
            return body(*args, **kwargs)
        # Python numbers and objects among the other arguments reach the function untraced.
        marked = [arg if i in numbers else arrays_only(arg) for i, arg in enumerate(args)]
        return transformation(body)(*marked, **arrays_only(kwargs))

    return derived


def arrays_only(pytree: Any) -> Any:
    """Makes every leaf but the arrays static."""
    items, structure = flatten(pytree)
    kept = [item if isinstance(item, np.ndarray | Traced) else Static(item) for item in items]
    return unflatten(structure, kept)


def _scalar_gradient(call: _PrimalCall) -> tuple[tuple[Any, Any], list[Traced]]:
    loss = call.outputs[0] if call.results.structure is None else None
    if not isinstance(loss, Tracer) or loss.shape or not is_float(loss.dtype):
        raise Error(
            f"grad needs a function that returns one float scalar, not {call.results}: "
            "see has_aux, mt.vjp and mt.jacobian"
        )
    return call.reverse([trace_array(1, loss.dtype)._native()])


def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Returns a function that gives `(value, gradient)`, or `((value, aux), gradient)`."""

    def finish(call: _PrimalCall, rebuild: Function) -> Any:
        values, gradients = _scalar_gradient(call)
        return values if has_aux else values[0], rebuild(gradients)

    return _by_arguments(fun, argnums, has_aux, finish)


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Returns a function that gives the gradient of a scalar function, or `(gradient, aux)`."""

    def finish(call: _PrimalCall, rebuild: Function) -> Any:
        (_, aux), gradients = _scalar_gradient(call)
        return (rebuild(gradients), aux) if has_aux else rebuild(gradients)

    return _by_arguments(fun, argnums, has_aux, finish)


def _jacobian(fun: Function, argnums: Argnums, has_aux: bool, direction: Direction) -> Function:
    def finish(call: _PrimalCall, rebuild: Function) -> Any:
        _expect_floats(call.results, "the results of a Jacobian's function")
        if not all(isinstance(x, Tracer) for x in call.inputs + call.outputs):
            raise Error(
                f"a Jacobian is of arrays by arrays, not {call.results} by {call.parameters}"
            )
        rows = native.jacobian(builder(), natives(call.outputs), natives(call.inputs), direction)
        result = unflatten(call.results.structure, [rebuild([*map(Tracer, row)]) for row in rows])
        return (result, call.values()[1]) if has_aux else result

    return _by_arguments(fun, argnums, has_aux, finish)


def jacobian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Returns a function that gives each output's derivative by each argument.

    Each has the shape `(*output.shape, *argument.shape)`. The mode with fewer passes is used.
    """
    return _jacobian(fun, argnums, has_aux, Direction.CHEAPER)


def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Works like `jacobian`, with a forward pass for each element of the arguments."""
    return _jacobian(fun, argnums, has_aux, Direction.FORWARD)


def jacrev(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Works like `jacobian`, with a reverse pass for each element of the results."""
    return _jacobian(fun, argnums, has_aux, Direction.REVERSE)


def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Returns a function that gives the Jacobian of the Jacobian."""
    return jacobian(jacrev(fun, argnums, has_aux), argnums, has_aux)


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Returns `(result, tangent)`, and then any aux. `primals` and `tangents` are tuples."""
    return transformation(lambda *given: _jvp(fun, *given, has_aux=has_aux))(primals, tangents)


def _jvp(fun: Function, primals: Any, tangents: Any, *, has_aux: bool) -> Any:
    call = _PrimalCall(fun, primals, has_aux)
    given = tuple(tangents) if isinstance(tangents, list) else tangents
    (result, aux), changes = call.forward(shaped_like(call.parameters, given, "the tangents"))
    change = unflatten(call.results.structure, changes)
    return (result, change, aux) if has_aux else (result, change)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Returns `(result, pullback)`, and then any aux. The pullback takes a cotangent like the
    result, and gives a tuple with a gradient for each primal."""
    if not is_tracing():
        return _vjp_of_plain_arrays(fun, primals, has_aux)
    call = _PrimalCall(fun, primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        _, gradients = call.reverse(shaped_like(call.results, cotangent, "the cotangent"))
        return unflatten(call.parameters.structure, gradients)

    result, aux = call.values()
    return (result, pullback, aux) if has_aux else (result, pullback)


def _vjp_of_plain_arrays(fun: Function, primals: tuple[Any, ...], has_aux: bool) -> Any:
    items, structure = flatten(primals)
    kept = unflatten(structure, [x.copy() if isinstance(x, np.ndarray) else x for x in items])
    result, aux = transformation(lambda given: _PrimalCall(fun, given, has_aux).values())(kept)
    pull = jit(lambda primals, cotangent: vjp(fun, *primals, has_aux=has_aux)[1](cotangent))
    pullback = functools.partial(pull, kept)
    return (result, pullback, aux) if has_aux else (result, pullback)


def hvp(f: Function, primals: Any, tangents: Any) -> Any:
    """Multiplies a scalar function's Hessian by the tangents, in forward mode over reverse mode.

    `primals` and `tangents` are tuples, or single arrays. Several arguments give a tuple.
    """
    if not isinstance(primals, tuple | list):
        primals, tangents = (primals,), (tangents,)
    gradient = grad(f, 0 if len(primals) == 1 else range(len(primals)))
    return jvp(gradient, primals, tangents)[1]


@transformation
def stop_gradient(x: Any) -> Any:
    """Returns `x` as a constant, through which no derivative passes."""
    leaves, pytree_type = trace_leaves(x)
    return pytree_type.wrap([native.stop_gradient(value) for value in natives(leaves)])


def checkpoint(fun: Function, *, static_argnums: Argnums = ()) -> Function:
    """Makes reverse mode keep only a function's arguments, and recompute its other values."""

    @functools.wraps(fun, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        numbers = {i + len(args) if i < 0 else i for i in as_numbers(static_argnums)}

        def with_static(free: list[Any], kwargs: Any) -> Any:
            given = iter(free)
            return fun(*(x if i in numbers else next(given) for i, x in enumerate(args)), **kwargs)

        return _checkpointed(
            with_static, [x for i, x in enumerate(args) if i not in numbers], kwargs
        )

    return call


@transformation
def _checkpointed(fun: Function, *args: Any) -> Any:
    leaves, pytree_type = trace_leaves(args)
    results = Unifier("the results of a checkpoint")
    values = native.checkpoint(
        builder(), natives(leaves), lambda values: results.values_of(fun(*pytree_type.wrap(values)))
    )
    return results.type.wrap(values)
