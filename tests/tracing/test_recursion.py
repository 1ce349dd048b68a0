"""Recursive functions, closures, and lists and trees."""

from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minitvm as mt


def power(x: Any, n: Any) -> Any:
    @mt.function
    def go(n: Any) -> Any:
        return mt.cond(n > 0, lambda: x * go(n - 1), lambda: 1.0)

    return go(n)


def test_recursion_with_a_capture_to_the_third_derivative() -> None:
    first = mt.grad(power)
    second = mt.grad(first)
    each = mt.jit(lambda x, n: [f(x, n) for f in (power, first, second, mt.grad(second))])
    assert each(np.float32(2), 5) == [32, 80, 160, 240]
    assert each(np.float32(2), 0) == [1, 0, 0, 0]
    assert power(np.float32(2), 3).dtype == np.float32


def test_mutual_recursion_with_different_captures() -> None:
    def f(a: Any, b: Any, n: Any) -> Any:
        @mt.function
        def multiply(n: Any) -> Any:
            return a * add(n - 1)  # with no base case of its own

        @mt.function
        def add(n: Any) -> Any:
            return mt.cond(n <= 0, lambda: 0.0, lambda: b + multiply(n - 1))

        return multiply(n)

    # a * (b + a * (b + a * 0))
    assert mt.jit(mt.value_and_grad(f, (0, 1)))(2.0, 3.0, 5) == (18, (15, 6))


def test_a_result_that_grows_and_a_captured_size() -> None:
    def repeat(x: Any, n: Any) -> Any:
        @mt.function
        def go(n: Any) -> Any:
            ones = mt.ones(x.shape, x.dtype)
            return mt.cond(n == 0, lambda: ones, lambda: mt.concatenate([go(n - 1), x * n]))

        return go(n)

    graph = mt.jit(repeat).graph(mt.ArrayType("k", "float64"), 1)
    assert mt.compile(graph)(np.array([1.0, 2.0]), 2)[0].tolist() == [1, 1, 1, 2, 2, 4]
    gradient = mt.grad(lambda x: mt.sum(graph(x, 3)[0]))
    assert gradient(np.ones(2)).tolist() == [6, 6]


def test_a_function_sees_variables_change() -> None:
    def f(x: Any) -> Any:
        read = mt.function(lambda: x)
        before = read()
        x = x * 10
        return before + read()

    assert mt.jit(f)(1.0) == 11


def test_the_result_type_may_be_annotated() -> None:
    def count(n: Any) -> float:
        return 1 + mt.sum(mt.scan(lambda _, i: (None, annotated(i)), None, mt.arange(n))[1])

    annotated = mt.function(count)
    assert annotated(5) == 32
    endless = mt.function(lambda x: endless(x))
    with pytest.raises(mt.Error, match="no base case"):
        mt.cond(True, lambda: endless(1.0), lambda: 0.0)


def test_recursion_that_cannot_work_is_an_error() -> None:
    deep = mt.jit(mt.value_and_grad(power))
    with pytest.raises(mt.Error, match=r"deep|stack"):
        deep(1.0, 10**9)
    assert deep(1.0, 100) == (1, 100)

    def unmarked(n: Any) -> Any:
        return mt.cond(n == 0, lambda: 0, lambda: unmarked(n - 1))

    with pytest.raises(mt.Error, match=r"@mt\.function"):
        unmarked(3)

    growing = mt.function(lambda x: growing(mt.concatenate([x, x[:1]])))
    with pytest.raises(mt.Error, match="other types"):
        growing(np.ones(1))

    @mt.function
    def own_slope(x: Any) -> Any:
        return mt.cond(x > 1, lambda: mt.grad(own_slope)(x - 1), lambda: x * x)

    with pytest.raises(mt.Error, match="derivative"):
        own_slope(2.0)


def test_a_function_that_is_chosen_at_run_time() -> None:
    def f(a: Any, x: Any, choice: Any) -> Any:
        chosen = mt.cond(
            choice,
            lambda: mt.closure(lambda y: a * mt.sin(y), x),
            lambda: mt.closure(lambda y: (a * y) ** 2 + x, x),
        )
        return chosen(x)

    gradient = mt.jit(mt.grad(f, (0, 1)))
    assert_allclose(gradient(2.0, 3.0, True), (np.sin(3), 2 * np.cos(3)), rtol=1e-13)
    assert gradient(2.0, 3.0, False) == (36, 25)
    assert mt.jit(mt.hessian(f))(2.0, 3.0, False) == 18


def test_closures_with_run_time_sizes() -> None:
    def f(x: Any, choice: Any) -> Any:
        chosen = mt.cond(
            choice,
            lambda: mt.closure(lambda y: y * x[1:], x[1:]),
            lambda: mt.closure(lambda y: y + x[:-1], x[1:]),
        )
        return mt.sum(chosen(x[1:]) * x[1:])

    gradient = mt.compile(mt.jit(mt.grad(f)).graph(mt.ArrayType("n", "float64"), True))
    assert gradient(np.array([1.0, 2, 3]), True)[0].tolist() == [0, 12, 27]
    assert gradient(np.array([1.0, 2, 3]), False)[0].tolist() == [2, 8, 8]


def test_closures_are_carried_passed_and_returned() -> None:
    @mt.function
    def twice(g: Any) -> Any:
        return mt.closure(lambda x: g(g(x)), 0.0)

    def f(a: Any, n: Any) -> Any:
        first = 0, mt.closure(lambda x: a * x, 0.0)
        return mt.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, twice(s[1])), first)[1](1.0)

    assert mt.jit(mt.value_and_grad(f))(2.0, 3) == (256, 1024)
    assert mt.jit(lambda a, n: mt.jvp(lambda a: f(a, n), (a,), (1.0,)))(2.0, 2) == (16, 32)


def test_closures_do_not_confuse_perturbations() -> None:
    def f(x: Any) -> Any:
        times_x = mt.cond(x > 0, *[lambda: mt.closure(lambda y: x * y, x)] * 2)
        return x * mt.grad(times_x)(x)

    assert mt.value_and_grad(f)(3.0) == (9, 6)
    with pytest.raises(mt.Error, match="neither enter nor leave"):
        mt.jit(lambda x: mt.closure(mt.sin, x))(1.0)
    with pytest.raises(mt.Error, match="parameters and its arguments"):
        mt.jit(lambda x: mt.closure(mt.sin, x)(x, x))(1.0)


@mt.function
def weighted(tree: mt.Tree) -> Any:
    def node(value: Any, left: mt.Tree, right: mt.Tree) -> Any:
        return value["x"] ** 2 * value["count"] + 2 * weighted(left) + 3 * weighted(right)

    return tree.match(lambda: 0.0, node)


def node(x: float, count: int, left: mt.Tree | None = None, right: mt.Tree | None = None) -> Any:
    return mt.Tree({"x": float(x), "count": count}, left, right)


def test_compiled_once_for_any_tree_and_differentiated_by_it() -> None:
    traces = []

    @mt.jit
    def both(tree: mt.Tree) -> Any:
        traces.append(tree)
        return mt.value_and_grad(weighted)(tree)

    value, gradient = both(node(1, 1, node(2, 1, None, node(3, 2)), node(4, 1)))
    assert value == 1 + 2 * (4 + 3 * 18) + 3 * 16
    assert [each["x"] for each in gradient.to_list()] == [2, 8, 72, 24]
    assert [child.is_empty for child in gradient.children[0].children] == [True, False]
    assert both(node(5.0, 1))[0] == 25
    value, gradient = both(mt.Tree.empty({"x": 0.0, "count": 0}, 2))
    assert (value, gradient.is_empty, len(traces)) == (0, True, 1)


def test_a_gradient_has_the_form_of_its_tree() -> None:
    numbers = mt.Tree.from_list([1.0, 2.0, 3.0])
    assert mt.grad(lambda tree: tree.children[0].value ** 2)(numbers).to_list() == [0, 4, 0]
    assert mt.jit(lambda x: x * mt.function(lambda t: t.value)(numbers))(2.0) == 2
    halves = mt.Tree.from_list(np.float16([1, 3]))
    gradient = mt.grad(lambda tree: tree.value * tree.children[0].value)(halves)
    assert (gradient.to_list(), gradient.value.dtype) == ([3, 1], np.float16)
    mixed = node(2, 3)
    assert mt.jvp(lambda tree: tree, (mixed,), (mixed,))[1].value == {"x": 2, "count": 0}
    with pytest.raises(mt.Error, match="values of this tree"):
        mt.Tree(np.ones(2), numbers)
    with pytest.raises(mt.Error, match="as many children"):
        mt.Tree(1.0, numbers, None)


def test_through_a_long_list_that_is_built_at_run_time() -> None:
    def powers(x: Any, n: Any) -> Any:
        def push(state: Any) -> Any:
            return state[0] + 1, mt.Tree(x * state[0], state[1])

        return mt.while_loop(lambda state: state[0] < n, push, (0, mt.Tree.empty(x)))[1]

    def total(numbers: mt.Tree) -> Any:
        def pop(state: Any) -> Any:
            return state[0] + state[1].value ** 2, state[1].children[0]

        return mt.while_loop(lambda state: ~state[1].is_empty, pop, (0.0, numbers))[0]

    n = 50_000
    numbers = mt.jit(powers)(2.0, n)
    assert numbers.to_list()[:2] == [2 * (n - 1), 2 * (n - 2)]
    squares = sum(i * i for i in range(n))
    assert mt.jit(total)(numbers) == 4 * squares
    assert mt.grad(lambda x: total(powers(x, n)))(2.0) == 4 * squares
