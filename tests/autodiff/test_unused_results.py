"""What a result does not use takes no part in its derivatives, even where its slope is infinite."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minitvm as mt


def cube(x: Any) -> Any:
    return (x + 1) ** 3


def poison(x: Any) -> Any:
    """At 0, this has an infinite or undefined slope through every kind of rule."""
    row = mt.stack([x, x + 1])
    logs = mt.log(row)
    products = logs @ row + mt.prod(logs) + mt.sum(mt.softmax(1 / row))
    return mt.sqrt(x) * x + mt.arcsin(x + 1) + x * mt.log(x) + products


def both(x: Any) -> Any:
    return cube(x), poison(x)


def by_recursion(x: Any) -> Any:
    @mt.function
    def go(n: Any) -> Any:
        return mt.cond(n == 0, lambda: both(x), lambda: go(n - 1)[::-1])

    return go(2)[0]


def by_branch_not_taken(x: Any) -> Any:
    outside = poison(x)
    return mt.cond(x > 0, lambda: outside, lambda: cube(x))


def by_last_carry(x: Any) -> Any:
    """Each step reads the second carry, but nothing reads what the last one leaves there."""

    def step(carry: Any, shift: Any) -> Any:
        return (carry[0] + carry[1], poison(x + shift)), None

    return mt.scan(step, (0.0, cube(x)), np.zeros(1))[0][0]


def by_overwritten_carry(x: Any) -> Any:
    def step(_: Any, i: Any) -> Any:
        return mt.cond(i == 0, lambda: poison(x), lambda: cube(x)), None

    return mt.scan(step, poison(x), mt.arange(2))[0]


def by_loop_of_no_steps(x: Any) -> Any:
    outside = poison(x)
    return mt.while_loop(lambda y: y < 0, lambda y: y + outside, cube(x))


def by_constant_result(x: Any) -> Any:
    y, zero = mt.function(lambda x: (cube(x), mt.zeros((), "float64")))(x)
    return y + zero**1.5 + mt.arcsin(zero + 1)


WAYS: dict[str, Callable[[Any], Any]] = {
    "function": lambda x: mt.function(both)(x)[0],
    "argument": lambda x: mt.function(lambda a, _: a)(*both(x)),
    "closure": lambda x: mt.closure(both, x)(x)[0],
    "recursion": by_recursion,
    "checkpoint": lambda x: mt.checkpoint(both)(x)[0],
    "cond": lambda x: mt.cond(x < 1, both, lambda x: (x, x), x)[0],
    "branch not taken": by_branch_not_taken,
    "scan": lambda x: mt.scan(lambda _, y: both(y), x, mt.stack([x, x]))[0],
    "last carry": by_last_carry,
    "overwritten carry": by_overwritten_carry,
    "while": lambda x: mt.while_loop(lambda c: c[0] < 1, lambda c: both(c[0]), (x, x))[0],
    "no steps": by_loop_of_no_steps,
    "tree": lambda x: mt.Tree(both(x), None).value[0],
    "constant result": by_constant_result,
}


def forward(fun: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: mt.jvp(fun, (x,), (1.0,))[1]


@pytest.mark.parametrize("way", WAYS)
def test_to_second_order_in_both_modes(way: str) -> None:
    firsts = [mt.grad(WAYS[way]), forward(WAYS[way])]
    seconds = [mode(first) for first in firsts for mode in (mt.grad, forward)]
    assert_allclose(mt.jit(lambda x: [f(x) for f in firsts + seconds])(0.0), [3, 3, 6, 6, 6, 6])


def test_through_a_rule_of_ones_own() -> None:
    root = mt.custom_vjp(lambda x, _: mt.sqrt(x))
    root.defvjp(lambda x, _: (mt.sqrt(x), x), lambda x, g: (g / (2 * mt.sqrt(x)), None))

    def not_taken(x: Any) -> Any:
        outside = root(x, x)
        return mt.cond(x > 0, lambda: outside, lambda: 2 * x)

    assert mt.grad(not_taken)(0.0) == 2
    assert mt.grad(lambda x: root(x + 1, poison(x)))(0.0) == 0.5


def test_what_is_sure_to_be_used_has_no_guard() -> None:
    @mt.function
    def cell(w: Any, h: Any, c: Any) -> Any:
        return mt.tanh(h @ w) * c

    def loss(w: Any, xs: Any) -> Any:
        def step(carry: Any, x: Any) -> Any:
            c = carry[1] * mt.sigmoid(carry[0] @ w) + x
            return (mt.tanh(c), c), None

        return mt.sum(mt.scan(step, (xs[0], xs[0]), xs)[0][0]) + mt.sum(cell(w, xs[0], xs[1]))

    assert "zero_guard" not in mt.jit(mt.grad(loss)).graph(np.eye(2), np.ones((3, 2))).text()
    assert "zero_guard" in mt.jit(mt.grad(by_branch_not_taken)).graph(0.0).text()
