"""Derivatives of traced functions, against closed forms and finite differences."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from command import PROGRAM, preloading
from numpy.testing import assert_allclose

import minitvm as mt


def differences(fun: Callable[..., Any], x: np.ndarray, step: float = 1e-6) -> np.ndarray:
    basis = np.eye(x.size).reshape(-1, *x.shape)
    columns = [(fun(x + step * e) - fun(x - step * e)) / (2 * step) for e in basis]
    return np.stack(columns, -1).reshape(*columns[0].shape, *x.shape)


def test_nests_argnums_and_aux() -> None:
    def loss(params: Any, x: Any, unused: Any, power: int) -> Any:
        y = params["w"] @ x + params["b"][0]
        return mt.sum(y**power), {"y": y}

    w, x = np.float32([[1, 2], [3, 4]]), np.float32([1, -1])
    both = mt.value_and_grad(loss, argnums=(0, 2), has_aux=True)
    (value, aux), (gradient, zeros) = both({"w": w, "b": [3.0]}, x, x, power=2)
    assert (value, aux["y"].tolist(), zeros.tolist()) == (8, [2, 2], [0, 0])
    assert (gradient["w"].tolist(), gradient["b"]) == ([[4, -4], [4, -4]], [8])
    assert gradient["w"].dtype == np.float32


def test_third_derivative_in_any_mode() -> None:
    def f(x: Any) -> Any:
        return mt.sin(x) * mt.exp(x)

    def forward(g: Any) -> Any:
        return lambda x: mt.jvp(g, (x,), (1.0,))[1]

    orders = [(mt.grad,) * 3, (forward,) * 3, (mt.grad, forward, mt.grad)]
    results = mt.jit(lambda x: [a(b(c(f)))(x) for a, b, c in orders])(0.7)
    assert_allclose(results, 2 * np.exp(0.7) * (np.cos(0.7) - np.sin(0.7)), rtol=1e-13)


def test_perturbations_are_not_confused() -> None:
    assert mt.grad(lambda x: x * mt.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert mt.grad(lambda x: x * mt.grad(lambda y: x * y)(x))(3.0) == 6
    inner = lambda x: mt.jvp(lambda y: x * y, (x,), (1.0,))[1]  # noqa: E731
    assert mt.jvp(lambda x: x * inner(x), (3.0,), (1.0,)) == (9, 6)
    assert mt.grad(lambda x: mt.grad(lambda a, b: a * b * b)(x, x))(3.0) == 6


def test_jacobian_hessian_hvp_and_vjp() -> None:
    def f(x: Any) -> Any:
        state, ys = mt.scan(lambda c, row: (mt.tanh(c * row + x[0]), c), x[1], x)
        return ys * state

    def total(x: Any) -> Any:
        return mt.sum(f(x) ** 2)

    x, v = np.random.default_rng(0).standard_normal((2, 2, 3))
    jacobian, hessian = mt.jacobian(f)(x), mt.hessian(total)(x)
    assert_allclose(jacobian, differences(mt.jit(f), x), atol=1e-8)
    assert_allclose(hessian, differences(mt.jit(mt.grad(total)), x), atol=1e-7)
    assert_allclose(mt.hvp(total, (x,), (v,)), np.tensordot(hessian, v), atol=1e-12)
    assert_allclose(mt.jvp(f, (x,), (v,))[1], np.tensordot(jacobian, v), atol=1e-12)
    assert_allclose(mt.vjp(f, x)[1](v)[0], np.tensordot(v, jacobian), atol=1e-12)


def test_jacobian_is_a_loop_of_any_length() -> None:
    graph = mt.jit(mt.jacobian(mt.cumsum)).graph(mt.ArrayType("n", "float32"))
    assert_allclose(mt.compile(graph)(np.ones(4, np.float32))[0], np.tri(4))
    blocks = mt.hessian(lambda a, b: a * a * b, argnums=(0, 1))(2.0, 3.0)
    assert blocks == ((6, 4), (4, 0))


def test_through_a_data_dependent_loop_and_branch() -> None:
    def root(a: Any) -> Any:
        start = mt.cond(a > 1, lambda: a, lambda: 1.0)
        return mt.while_loop(lambda x: abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, start)

    first = mt.grad(root)
    derivatives = mt.jit(lambda a: (first(a), mt.grad(first)(a)))
    for a in 0.3, 5.0:
        assert_allclose(derivatives(a), (0.5 * a**-0.5, -0.25 * a**-1.5), rtol=1e-9)


def assert_linear(function: Any, arguments: Callable[[int], list[np.ndarray]]) -> None:
    """Twice the steps take no more than twice the work, in kernels and in copies between them."""
    counting, work = preloading(Path(__file__).with_name("count_bytes.c")), []
    for steps in 2000, 4000:
        graph = function.graph(*arguments(steps))
        feed = {port.name: x for port, x in zip(graph.inputs, arguments(steps), strict=True)}
        executable = mt.compile(graph)
        kernels = mt.bench(executable, feed, profile=True, seconds=0).kernels
        nests = dict(re.findall(r"nest (\w+):\n((?: .*\n)+)", mt.inspect(graph, "loops")))
        # A kernel without a loop costs the same at any size, so its calls measure its work.
        assert not any(" for " in nests[kernel.name] for kernel in kernels if kernel.calls > 1)

        executable.save("model.so")
        np.savez("inputs.npz", **feed)
        line = [*counting, PROGRAM, "run", "model.so", "-i", "inputs.npz"]
        copied = subprocess.run(line, capture_output=True, check=True).stderr
        work.append(np.array([sum(kernel.calls for kernel in kernels), int(copied)]))
    assert (work[1] < 2.01 * work[0]).all(), work


@pytest.mark.usefixtures("folder")
def test_a_million_steps() -> None:
    @mt.jit
    @mt.grad
    def gradient(rate: Any, steps: Any) -> Any:
        def step(state: Any) -> Any:
            return state[0] + 1, state[1] * (1 + rate / steps)

        return mt.while_loop(lambda state: state[0] < steps, step, (0, 1.0))[1]

    assert gradient(0.5, 1) == 1
    assert_linear(gradient, lambda steps: [np.array(0.5), np.array(steps)])
    assert_allclose(gradient(0.5, 10**6), (1 + 0.5e-6) ** (10**6 - 1), rtol=1e-9)


@pytest.mark.usefixtures("folder")
def test_a_loop_that_writes_elements_is_linear() -> None:
    def f(x: Any) -> Any:
        def step(y: Any, i: Any) -> Any:
            return y.at[i].set(y[i - 1] + 2 * x[i]), None

        return mt.scan(step, x, mt.arange(len(x))[1:])[0][-1]

    gradient, x = mt.jit(mt.grad(f)), np.ones(10**6)
    assert_linear(gradient, lambda steps: [np.ones(steps)])
    assert gradient(x).sum() == 2 * len(x) - 1


def test_layers_and_indexing_against_differences() -> None:
    random = np.random.default_rng(0)
    filters, mask = random.standard_normal((2, 2, 2, 2)), np.array([[1], [0], [1], [1]], bool)

    def loss(x: Any) -> Any:
        y = mt.max_pool(mt.conv(x[None], filters, padding=1), 2, 1)[0]
        y = mt.attention(y, mt.layer_norm(x), mt.gelu(x), mask, is_causal=True)
        y = y.at[0, [1, 1]].add(x[1, 2:]).at[1, 2].set(0)
        return mt.cross_entropy(y, np.arange(8).reshape(2, 4) % 4)

    x = random.standard_normal((2, 4, 4))
    assert_allclose(mt.grad(loss)(x), differences(mt.jit(loss), x), atol=1e-8)


def test_checkpoint_and_stop_gradient() -> None:
    def f(x: Any) -> Any:
        return mt.checkpoint(lambda y: {"z": mt.sin(y) * x})(x * x)["z"] + mt.stop_gradient(x) * x

    x = 0.8
    assert_allclose(mt.grad(f)(x), np.sin(x * x) + 2 * x * x * np.cos(x * x) + x, rtol=1e-13)
    second = 6 * x * np.cos(x * x) - 4 * x**3 * np.sin(x * x)
    assert_allclose(mt.grad(mt.grad(f))(x), second, rtol=1e-13)
    repeat = mt.checkpoint(lambda times, y: mt.prod(mt.stack([y] * times)), static_argnums=0)
    assert mt.grad(repeat, 1)(3, 2.0) == 12


def test_custom_vjp() -> None:
    def scaled(x: Any, limit: Any) -> Any:
        rule = mt.custom_vjp(lambda power, x, y: x**power * y, nondiff_argnums=0)
        rule.defvjp(
            lambda power, x, y: (x**power * y, {"x": x}),
            lambda power, saved, g: (mt.minimum(g * power * saved["x"] ** 4, limit), None),
        )
        return rule(3, x, x)

    assert scaled(2.0, 1.0) == 16
    both = mt.jit(mt.value_and_grad(scaled))
    assert (both(2.0, 100.0), both(2.0, 5.0)) == ((16, 48), (16, 5))
    assert mt.jit(mt.grad(mt.grad(scaled)))(2.0, 100.0) == 96


def test_a_custom_rule_may_call_its_own_function() -> None:
    # The rule is not the true derivative, which shows that every order uses it.
    grow = mt.custom_vjp(mt.exp)
    grow.defvjp(lambda x: (grow(x),) * 2, lambda y, g: (2 * g * y,))
    first = mt.grad(grow)
    orders = mt.jit(lambda x: (first(x), mt.grad(first)(x), mt.grad(mt.grad(first))(x)))
    assert orders(0.0) == (2, 4, 8)

    graph = mt.jit(grow).graph(0.0)
    assert mt.compile(mt.gradient(graph, mode="hvp"))(np.array(0.0), np.array(1.0)) == [1, 2, 2]
    second = mt.gradient(mt.gradient(graph), of="grad_x")
    assert mt.compile(second)(np.array(0.0))[-1] == 4
    with pytest.raises(mt.Error, match="not traced for a derivative of this order"):
        mt.gradient(second, of="grad_x_2")


def test_custom_rules_that_call_one_another() -> None:
    sine, cosine = mt.custom_vjp(mt.sin), mt.custom_vjp(mt.cos)
    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * cosine(x),))
    cosine.defvjp(lambda x: (cosine(x), x), lambda x, g: (-g * sine(x),))
    assert_allclose([mt.hessian(sine)(1.0), mt.hvp(sine, 1.0, 1.0)], -np.sin(1))

    power = mt.custom_vjp(lambda n, x: x**n, nondiff_argnums=0)
    power.defvjp(lambda n, x: (x**n, x), lambda n, x, g: (g * n * power(n - 1, x),))
    assert mt.grad(mt.grad(power, 1), 1)(4, 3.0) == 108

    turn = mt.custom_vjp(lambda x: x.T)
    kept = mt.function(turn)
    turn.defvjp(lambda x: (kept(x), None), lambda _, g: (kept(g),))
    assert mt.vjp(kept, np.ones((1, 2)))[1](np.array([[3.0], [4.0]]))[0].tolist() == [[3, 4]]


def test_misuse() -> None:
    x = np.ones(2)
    wrong = mt.custom_vjp(lambda x: x.sum())
    wrong.defvjp(lambda x: (x.sum(), None), lambda _, g: (g,))
    for call, message in [
        (lambda: mt.grad(mt.tanh)(x), "one float scalar"),
        (lambda: mt.grad(mt.tanh)(1), "must be floats"),
        (lambda: mt.grad(mt.tanh, argnums=1)(1.0), "argnums"),
        (lambda: mt.grad(mt.tanh, has_aux=True)(1.0), "pair"),
        (lambda: mt.jvp(mt.tanh, (x,), (np.ones(3),)), "tangents must be like"),
        (lambda: mt.vjp(mt.tanh, x)[1]((x, x)), "cotangent must be like"),
        (lambda: mt.grad(wrong)(x), "gradients must be like"),
    ]:
        with pytest.raises(mt.Error, match=message):
            call()
