"""Derivatives of traced functions.

A function is traced on aliases of its arguments and differentiated by those, so that a value which
it also captures is not mistaken for the argument.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minitvm import _native
from minitvm._core import Error
from minitvm._jit import Function, as_numbers, jit, transformation
from minitvm._layout import Agreement, Layout, lower, natives
from minitvm._native import Value
from minitvm._nest import Static, flatten, unflatten
from minitvm._trace import Traced, builder, current, is_tracing
from minitvm._tracer import ArrayType, Tracer, is_float, trace_array

Argnums = int | Sequence[int]


class _Run:
    """One call of a function, which can then be differentiated."""

    def __init__(self, fun: Function, primals: Sequence[Any], has_aux: bool) -> None:
        if not isinstance(primals, tuple | list):
            raise Error("the primals must be a tuple of the function's arguments")
        given, self.parameters = lower(tuple(primals))
        self.inputs = [leaf._kind._wrap(_native.alias(leaf._native())) for leaf in given]
        with current().inside_derivative():
            result = fun(*unflatten(self.parameters.structure, self.inputs))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise Error("with has_aux, the function must return a pair, (result, aux)")
        self.outputs, self.results = lower(result[0] if has_aux else result)
        self._aux, self._aux_layout = lower(result[1] if has_aux else None)

    def values(self) -> tuple[Any, Any]:
        return self._split(natives(self.outputs + self._aux))

    def reverse(self, cotangents: Sequence[Value | None]) -> tuple[tuple[Any, Any], list[Traced]]:
        """The result and aux as the gradients' own run gives them, and the gradients."""
        again, gradients = _native.reverse(
            builder(),
            natives(self.outputs + self._aux),
            [*cotangents, *[None] * len(self._aux)],
            natives(self.inputs),
        )
        return self._split(again), _derivatives(self.inputs, gradients)

    def forward(self, tangents: Sequence[Value]) -> tuple[tuple[Any, Any], list[Traced]]:
        again, changes = _native.forward(
            builder(), natives(self.outputs + self._aux), natives(self.inputs), tangents
        )
        outputs = [x._kind._wrap(value) for x, value in zip(self.outputs, again, strict=False)]
        return self._split(again), _derivatives(outputs, changes[: len(outputs)])

    def _split(self, values: list[Value]) -> tuple[Any, Any]:
        count = len(self.outputs)
        return self.results.wrap(values[:count]), self._aux_layout.wrap(values[count:])


def _derivatives(leaves: Sequence[Traced], values: Sequence[Value]) -> list[Traced]:
    return [leaf._derivative(value) for leaf, value in zip(leaves, values, strict=True)]


def shaped_like(layout: Layout, nest: Any, what: str) -> list[Value]:
    """The values of tangents or cotangents, in the types of what they belong to."""
    leaves, given = lower(nest)
    pairs = list(zip(leaves, layout.kinds, strict=False))
    if given.structure != layout.structure or not all(_fits(x._kind, kind) for x, kind in pairs):
        raise Error(f"{what} must be like {layout}, not {given}")
    return layout.convert(leaves)


def _fits(a: object, b: object) -> bool:
    if not (isinstance(a, ArrayType) and isinstance(b, ArrayType)):
        return a == b
    return len(a.shape) == len(b.shape) and all(
        m == n or isinstance(m, str) or isinstance(n, str)
        for m, n in zip(a.shape, b.shape, strict=True)
    )


def _expect_floats(layout: Layout, what: str) -> None:
    if any(isinstance(kind, ArrayType) and not is_float(kind.dtype) for kind in layout.kinds):
        raise Error(f"{what} must be floats, not {layout}")


def _by_arguments(
    fun: Function, argnums: Argnums, has_aux: bool, finish: Callable[[_Run, Function], Any]
) -> Function:
    """`finish` gets the run, and a function that nests one item for each leaf of the arguments."""

    @functools.wraps(fun, updated=())
    def derived(*args: Any, **kwargs: Any) -> Any:
        numbers = [i + len(args) if i < 0 else i for i in as_numbers(argnums)]
        if len({i for i in numbers if 0 <= i < len(args)}) != len(numbers):
            raise Error(f"argnums={argnums} does not name distinct ones of {len(args)} arguments")

        def body(*args: Any, **kwargs: Any) -> Any:
            def partial(*chosen: Any) -> Any:
                replaced = dict(zip(numbers, chosen, strict=True))
                return fun(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

            run = _Run(partial, [args[i] for i in numbers], has_aux)
            _expect_floats(run.parameters, "the arguments to differentiate by")

            def nest(leaves: list[Any]) -> Any:
                each = unflatten(run.parameters.structure, leaves)
                return each if isinstance(argnums, Sequence) else each[0]

            return finish(run, nest)

        if is_tracing():
            return body(*args, **kwargs)
        # Of the other arguments, Python numbers and objects reach the function as they are.
        marked = [arg if i in numbers else _arrays_only(arg) for i, arg in enumerate(args)]
        return transformation(body)(*marked, **_arrays_only(kwargs))

    return derived


def _arrays_only(nest: Any) -> Any:
    items, structure = flatten(nest)
    kept = [item if isinstance(item, np.ndarray | Traced) else Static(item) for item in items]
    return unflatten(structure, kept)


def _scalar_gradient(run: _Run) -> tuple[tuple[Any, Any], list[Traced]]:
    loss = run.outputs[0] if run.results.structure is None else None
    if not isinstance(loss, Tracer) or loss.shape or not is_float(loss.dtype):
        raise Error(
            f"grad needs a function that returns one float scalar, not {run.results}: "
            "see has_aux, mt.vjp and mt.jacobian"
        )
    return run.reverse([trace_array(1, loss.dtype)._native()])


def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives `(value, gradient)`, or `((value, aux), gradient)`."""

    def finish(run: _Run, nest: Function) -> Any:
        values, gradients = _scalar_gradient(run)
        return values if has_aux else values[0], nest(gradients)

    return _by_arguments(fun, argnums, has_aux, finish)


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar function, or `(gradient, aux)`."""

    def finish(run: _Run, nest: Function) -> Any:
        (_, aux), gradients = _scalar_gradient(run)
        return (nest(gradients), aux) if has_aux else nest(gradients)

    return _by_arguments(fun, argnums, has_aux, finish)


def _jacobian_rows(run: _Run, position: int, output: Tracer) -> list[Traced]:
    """One output's derivatives by each input, from a loop over its elements."""

    def pull(cotangent: Value) -> list[Traced]:
        return run.reverse([cotangent if i == position else None for i in range(len(run.outputs))])[
            1
        ]

    if not output.shape:
        return pull(trace_array(1, output.dtype)._native())
    places = builder().iota(output.size)

    def row(values: list[Value]) -> list[Value]:
        basis = _native.cast(_native.binary("equal", places, values[0]), output.dtype.name)
        return natives(pull(_native.reshape(basis, output.shape)))

    rows = builder().scan([], [places], row, False)
    return [Tracer(_native.reshape(x, [*output.shape, *x.shape[1:]])) for x in rows]


def jacobian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives [*output's shape, *argument's shape] for each output and argument."""

    def finish(run: _Run, nest: Function) -> Any:
        _expect_floats(run.results, "the results of a Jacobian's function")
        outputs = [x for x in run.outputs if isinstance(x, Tracer)]
        if not all(isinstance(x, Tracer) for x in run.inputs + run.outputs):
            raise Error(f"a Jacobian is of arrays by arrays, not {run.results} by {run.parameters}")
        blocks = [nest(_jacobian_rows(run, i, output)) for i, output in enumerate(outputs)]
        result = unflatten(run.results.structure, blocks)
        return (result, run.values()[1]) if has_aux else result

    return _by_arguments(fun, argnums, has_aux, finish)


def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The Jacobian of the Jacobian."""
    return jacobian(jacobian(fun, argnums, has_aux), argnums, has_aux)


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`(result, tangent)`, and then any aux, in forward mode. Both are tuples of arguments."""
    return transformation(lambda *given: _jvp(fun, *given, has_aux=has_aux))(primals, tangents)


def _jvp(fun: Function, primals: Any, tangents: Any, *, has_aux: bool) -> Any:
    run = _Run(fun, primals, has_aux)
    given = tuple(tangents) if isinstance(tangents, list) else tangents
    (result, aux), changes = run.forward(shaped_like(run.parameters, given, "the tangents"))
    change = unflatten(run.results.structure, changes)
    return (result, change, aux) if has_aux else (result, change)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(result, pullback)`, and then any aux. The pullback takes a cotangent like the result, and
    gives a tuple with a gradient for each primal."""
    if not is_tracing():
        return _vjp_of_plain_arrays(fun, primals, has_aux)
    run = _Run(fun, primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        _, gradients = run.reverse(shaped_like(run.results, cotangent, "the cotangent"))
        return unflatten(run.parameters.structure, gradients)

    result, aux = run.values()
    return (result, pullback, aux) if has_aux else (result, pullback)


def _vjp_of_plain_arrays(fun: Function, primals: tuple[Any, ...], has_aux: bool) -> Any:
    items, structure = flatten(primals)
    kept = unflatten(structure, [x.copy() if isinstance(x, np.ndarray) else x for x in items])
    result, aux = transformation(lambda given: _Run(fun, given, has_aux).values())(kept)
    pull = jit(lambda primals, cotangent: vjp(fun, *primals, has_aux=has_aux)[1](cotangent))
    pullback = functools.partial(pull, kept)
    return (result, pullback, aux) if has_aux else (result, pullback)


def hvp(f: Function, primals: Any, tangents: Any) -> Any:
    """The Hessian of a scalar function times the tangents, in forward mode over reverse mode.

    Both are tuples of arguments, or one array. For several arguments the result is a tuple too.
    """
    if not isinstance(primals, tuple | list):
        primals, tangents = (primals,), (tangents,)
    gradient = grad(f, 0 if len(primals) == 1 else range(len(primals)))
    return jvp(gradient, primals, tangents)[1]


@transformation
def stop_gradient(x: Any) -> Any:
    """The same values, through which no derivative passes."""
    leaves, layout = lower(x)
    return layout.wrap([_native.stop_gradient(value) for value in natives(leaves)])


def checkpoint(fun: Function, *, static_argnums: Argnums = ()) -> Function:
    """The same function, but reverse mode keeps only its arguments, and runs it again."""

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
    leaves, layout = lower(args)
    results = Agreement("the results of a checkpoint")
    values = _native.checkpoint(
        builder(), natives(leaves), lambda values: results.values_of(fun(*layout.wrap(values)))
    )
    return results.layout.wrap(values)
