"""Branches and loops that stay in the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minitvm._core import Error
from minitvm._core.tracing import Value
from minitvm._tracing.jit import Function, transformation
from minitvm._tracing.pytree_type import PytreeType, Unifier, natives, trace_leaves, traced
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import BOOL, Extent, Tracer, as_shape, trace_array


class UnknownResult(BaseException):
    """A recursive call was met before the function's result type is known.

    The function will be traced again once that type is known, so only types matter in this trace.
    A `cond` that catches this gives its other branch's result, and a loop gives its initial carry.
    """


def _test(value: Any, what: str) -> Value:
    test = trace_array(value, BOOL)
    if test.shape:
        raise Error(f"{what} must be a scalar, not {trace_array(value)._kind}")
    return test._native()


@transformation
def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """Computes `true_fun(*operands) if pred else false_fun(*operands)`. Only one branch runs."""
    test, operands = _test(pred, "the predicate of cond"), traced(operands)
    results = Unifier("the results of cond's branches")
    try:
        values = results.settle(
            lambda: builder().cond(
                test,
                lambda: results.values_of(true_fun(*operands)),
                lambda: results.values_of(false_fun(*operands)),
            )
        )
    except UnknownResult:
        try:
            return traced(true_fun(*operands))
        except UnknownResult:
            return traced(false_fun(*operands))
    return results.type.wrap(values)


@transformation
def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """Computes `branches[index](*operands)`. An index out of range takes the nearest branch."""
    place = trace_array(index)
    if place.shape or place.dtype.kind not in "iu":
        raise Error(f"the index of switch must be an integer scalar, not {place._kind}")
    if not branches:
        raise Error("switch needs at least one branch")

    def among(first: int, end: int) -> Function:
        if end - first == 1:
            return branches[first]
        middle = (first + end) // 2
        return lambda *xs: cond(place < middle, among(first, middle), among(middle, end), *xs)

    return traced(among(0, len(branches))(*traced(operands)))


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    """Runs `for i in range(lower, upper): val = body_fun(i, val)`, and returns `val`."""

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        return state[0] + 1, body_fun(*state)

    def loop(first: Any, last: Any, val: Any) -> Any:
        for bound in map(trace_array, (first, last)):
            if bound.shape or bound.dtype.kind not in "iu":
                raise Error(f"the bounds of fori_loop must be integer scalars, not {bound._kind}")
        if not (isinstance(lower, int | np.integer) and isinstance(upper, int | np.integer)):
            end = trace_array(last)
            return while_loop(lambda state: state[0] < end, step, (trace_array(first), val))[1]
        # With a known number of steps, reverse mode need not run the loop once just to count them.
        count = max(int(upper) - int(lower), 0)
        return scan(lambda state, _: (step(state), None), (first, val), None, count)[0][1]

    return transformation(loop)(lower, upper, init_val)


@transformation
def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Runs `while cond_fun(val): val = body_fun(val)`, and returns `val`."""
    first, first_type = trace_leaves(init_val)
    carry = Unifier("the carry of while_loop before and after a step", first_type)

    def test(values: Sequence[Value]) -> Value:
        return _test(cond_fun(carry.type.wrap(values)), "the test of while_loop")

    def step(values: Sequence[Value]) -> list[Value]:
        return carry.values_of(body_fun(carry.type.wrap(values)))

    try:
        last = carry.settle(lambda: builder().while_loop(carry.type.convert(first), test, step))
    except UnknownResult:
        return traced(init_val)
    return carry.type.wrap(last)


def scan(
    f: Function, init: Any, xs: Any = None, length: Extent | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Steps `carry, y = f(carry, x)` along the first axis of xs. Gives the carry and every y."""
    result: tuple[Any, Any] = transformation(lambda init, xs: _scan(f, init, xs, length, reverse))(
        init, xs
    )
    return result


def _scan(f: Function, init: Any, xs: Any, length: Extent | None, reverse: bool) -> Any:
    first, first_type = trace_leaves(init)
    sequences, slices = trace_leaves(xs)
    if not all(isinstance(x, Tracer) and x.shape for x in sequences):
        raise Error(f"scan steps along arrays that have a first axis, not {slices}")
    counter = [] if length is None else [builder().iota(*as_shape(length))]
    if not sequences and not counter:
        raise Error("scan needs xs or a length")
    carry = Unifier("the carry of scan before and after a step", first_type)
    count = len(first)
    stacked = PytreeType(None, ())

    def step(values: Sequence[Value]) -> list[Value]:
        nonlocal stacked
        x = slices.wrap(values[count : count + len(sequences)])
        pair = f(carry.type.wrap(values[:count]), x)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error("the function of scan must return a pair, (carry, y)")
        ys, stacked = trace_leaves(pair[1])
        return carry.values_of(pair[0]) + natives(ys)

    steps = natives(sequences) + counter
    values = carry.settle(
        lambda: builder().scan(carry.type.convert(first), steps, step, bool(reverse))
    )
    return carry.type.wrap(values[:count]), stacked.wrap(values[count:])
