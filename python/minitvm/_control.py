"""Branches and loops that stay in the graph."""

from __future__ import annotations

from typing import Any

from minitvm._core import Error
from minitvm._jit import Function, transformation
from minitvm._layout import Agreement, Layout, lower, natives, traced
from minitvm._native import Value
from minitvm._trace import builder
from minitvm._tracer import BOOL, Extent, Tracer, as_shape, trace_array


class UnknownResult(BaseException):
    """A recursive call was met before the function's result type is known.

    The trace is then good for types alone, and the function is traced again once it has them. So
    a branch or loop that meets this stands in for itself with whatever it can give without it.
    """


def _test(value: Any, what: str) -> Value:
    test = trace_array(value, BOOL)
    if test.shape:
        raise Error(f"{what} must be a scalar, not {trace_array(value)._kind}")
    return test._native()


@transformation
def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, of which only one is run."""
    test, operands = _test(pred, "the predicate of cond"), traced(operands)
    results = Agreement("the results of cond's branches")
    try:
        values = results.reach(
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
    return results.layout.wrap(values)


@transformation
def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """`while cond_fun(val): val = body_fun(val)`, and then `val`."""
    first, layout = lower(init_val)
    carry = Agreement("the carry of while_loop before and after a step", layout)

    def test(values: list[Value]) -> Value:
        return _test(cond_fun(carry.layout.wrap(values)), "the test of while_loop")

    def step(values: list[Value]) -> list[Value]:
        return carry.values_of(body_fun(carry.layout.wrap(values)))

    try:
        last = carry.reach(lambda: builder().while_loop(carry.layout.convert(first), test, step))
    except UnknownResult:
        return traced(init_val)
    return carry.layout.wrap(last)


def scan(
    f: Function, init: Any, xs: Any = None, length: Extent | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Steps `carry, y = f(carry, x)` along the first axis of xs. Gives the carry and every y."""
    result: tuple[Any, Any] = transformation(lambda init, xs: _scan(f, init, xs, length, reverse))(
        init, xs
    )
    return result


def _scan(f: Function, init: Any, xs: Any, length: Extent | None, reverse: bool) -> Any:
    first, layout = lower(init)
    sequences, slices = lower(xs)
    if not all(isinstance(x, Tracer) and x.shape for x in sequences):
        raise Error(f"scan steps along arrays that have a first axis, not {slices}")
    counter = [] if length is None else [builder().iota(*as_shape(length))]
    if not sequences and not counter:
        raise Error("scan needs xs or a length")
    carry = Agreement("the carry of scan before and after a step", layout)
    count = len(first)
    stacked = Layout(None, ())

    def step(values: list[Value]) -> list[Value]:
        nonlocal stacked
        x = slices.wrap(values[count : count + len(sequences)])
        pair = f(carry.layout.wrap(values[:count]), x)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error("the function of scan must return a pair, (carry, y)")
        ys, stacked = lower(pair[1])
        return carry.values_of(pair[0]) + natives(ys)

    steps = natives(sequences) + counter
    values = carry.reach(
        lambda: builder().scan(carry.layout.convert(first), steps, step, bool(reverse))
    )
    return carry.layout.wrap(values[:count]), stacked.wrap(values[count:])
