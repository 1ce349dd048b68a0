"""The derivative of attention is one kernel, which makes its own scores and keeps none."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from onnx_models import assert_close, assert_identical

import minitvm as mt
from minitvm import autoschedule as auto

Function = Callable[..., Any]


def arrays(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def operands(batch: int, queries: int, keys: int) -> list[np.ndarray]:
    """The queries, keys and values of three heads, and a cotangent."""
    sides = (queries, 24), (keys, 24), (keys, 20), (queries, 20)
    return arrays(*((batch, 3, *matrix) for matrix in sides))


def pulled_back(attention: Function) -> Function:
    return mt.jit(lambda q, k, v, g, *more: mt.vjp(attention, q, k, v, *more)[1](g))


def by_hand(q: Any, k: Any, v: Any, g: Any, is_causal: bool = False) -> list[np.ndarray]:
    q, k, v, g = (np.float64(x) for x in (q, k, v, g))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.swapaxes(-1, -2) * scale
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)
    p = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    dp = g @ v.swapaxes(-1, -2)
    ds = p * (dp - (dp * p).sum(-1, keepdims=True)) * scale
    return [np.float32(x) for x in (ds @ k, ds.swapaxes(-1, -2) @ q, p.swapaxes(-1, -2) @ g)]


def assert_near(actual: Any, expected: Any) -> None:
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, 0, 2e-5 * max(np.abs(wanted).max(initial=0), 1))


def kernels_with_products(graph: mt.Graph) -> list[str]:
    kernels = mt.inspect(graph, "kernels").split("\n\n")
    return [kernel for kernel in kernels if re.search(r"add= mul|softmax\w*=", kernel)]


def stores_scores(graph: mt.Graph, queries: int, keys: int) -> bool:
    """Whether any kernel reads or writes a whole batch of scores."""
    whole = rf"(input|output) \S+ \w+\[(2, 3|6), {queries}, {keys}\]"
    return re.search(whole, mt.inspect(graph, "kernels")) is not None


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("batch", [1, 2])
def test_it_is_one_kernel_of_five_products(batch: int, is_causal: bool) -> None:
    gradients = pulled_back(lambda q, k, v: mt.attention(q, k, v, is_causal=is_causal))
    given = operands(batch, 37, 70)
    [kernel] = kernels_with_products(gradients.graph(*given))
    assert len(re.findall(r", i2, i3\] add= mul", kernel)) == 5
    assert_near(gradients(*given), by_hand(*given, is_causal))


def test_a_task_holds_the_scores_of_one_head() -> None:
    loops = mt.inspect(pulled_back(mt.attention).graph(*operands(2, 37, 70)), "loops")
    assert "[1, 1, 37, 70]" in loops
    assert "[2, 3, 37, 70]" not in loops


def test_one_library_serves_every_size_with_the_same_bits_on_any_threads() -> None:
    sides = ("m", 24), ("n", 24), ("n", 20), ("m", 20)
    graph = pulled_back(mt.attention).graph(
        *(mt.ArrayType(("batch", 3, *matrix), np.float32) for matrix in sides)
    )
    assert len(kernels_with_products(graph)) == 1
    one, three = (mt.compile(graph, threads=threads) for threads in (1, 3))
    for sizes in [(1, 1, 1), (2, 5, 33), (3, 64, 16), (0, 4, 4), (2, 0, 3), (1, 130, 257)]:
        given = operands(*sizes)
        assert_near(one(*given), by_hand(*given))
        assert_identical(one(*given), three(*given))


def test_sizes_that_must_agree_are_checked_first() -> None:
    sides = ("m", "a"), ("n", "b"), ("keys", 20), ("m", 20)
    graph = pulled_back(mt.attention).graph(
        *(mt.ArrayType((2, 3, *matrix), np.float32) for matrix in sides)
    )
    executable, (q, k, v, g) = mt.compile(graph), operands(2, 9, 21)
    assert_near(executable(q, k, v, g), by_hand(q, k, v, g))
    with pytest.raises(mt.Error):
        executable(q, k, v[:, :, :2], g)


def test_a_factor_that_is_also_a_mask() -> None:
    def attention(q: Any, k: Any, v: Any) -> Any:
        return mt.softmax((q @ mt.tanh(k) + mt.tanh(k)) / 4) @ v

    gradients, given = pulled_back(attention), arrays(*4 * [(2, 3, 20, 20)])
    assert_near(gradients(*given), in_float64(gradients, given))


def with_dropout(q: Any, k: Any, v: Any) -> Any:
    weights = mt.softmax(q @ mt.swapaxes(k, -1, -2) / 5)
    position = mt.arange(2 * 3 * 37 * 70).reshape(weights.shape)
    return mt.where(position * 7919 % 11 < 8, weights * 1.375, 0) @ v


def with_heads_in_the_batch(q: Any, k: Any, v: Any) -> Any:
    """Older exporters join the batch and the heads for the products alone."""
    q, k, v = (x.reshape(6, *x.shape[2:]) for x in (q, k, v))
    scores = (q @ mt.swapaxes(k, -1, -2)).reshape(2, 3, 37, 70) + mt.arange(2).reshape(2, 1, 1, 1)
    return (mt.softmax(mt.tanh(scores / 5)).reshape(6, 37, 70) @ v).reshape(2, 3, 37, 20)


def with_hidden_rows(q: Any, k: Any, v: Any) -> Any:
    return mt.attention(q, k, v, mt.arange(70) < mt.arange(37).reshape(37, 1) - 3)


def with_shared_keys(q: Any, k: Any, v: Any) -> Any:
    return mt.attention(q, k[:, :1], v[:, :1])


def in_float64(function: Function, given: list[np.ndarray]) -> Any:
    """Nothing is fused in float64, so that is a reference."""
    wide = [np.float64(x) for x in given]
    assert "by_matrices" not in mt.inspect(function.graph(*wide), "kernels")
    return function(*wide)


@pytest.mark.parametrize(
    "attention", [with_dropout, with_heads_in_the_batch, with_hidden_rows, with_shared_keys]
)
def test_the_forward_pass_keeps_nothing_for_it(attention: Function) -> None:
    def loss(q: Any, k: Any, v: Any, g: Any) -> Any:
        return mt.sum(mt.sin(attention(q, k, v)) * g)

    gradients, given = mt.jit(mt.grad(loss, (0, 1, 2))), operands(2, 37, 70)
    backward = [
        kernel
        for kernel in mt.inspect(gradients.graph(*given), "kernels").split("\n\n")
        if "by_matrices" in kernel.partition("\n")[0]
    ]
    assert len(backward) == 1
    assert not re.search(r"input \S+ \w+\[(2, 3|6), 37, 70\]", backward[0])
    assert_near(gradients(*given), in_float64(gradients, given))


def test_the_forward_pass_is_online() -> None:
    gradients = mt.jit(mt.grad(lambda *x: mt.sum(mt.sin(mt.attention(*x))), (0, 1, 2)))
    graph = gradients.graph(*operands(2, 37, 70)[:3])
    forward, _ = kernels_with_products(graph)
    assert "softmax=" in forward
    assert not stores_scores(graph, 37, 70)


def test_a_mask_has_a_gradient() -> None:
    gradients, given = pulled_back(mt.attention), operands(2, 37, 70) + arrays((3, 37, 70))
    assert len(kernels_with_products(gradients.graph(*given))) == 1
    assert_near(gradients(*given), in_float64(gradients, given))


@pytest.mark.parametrize("by", [0, 1, 2])
def test_one_gradient_alone(by: int) -> None:
    gradient = mt.jit(mt.grad(lambda q, k, v, g: mt.sum(mt.attention(q, k, v) * g), by))
    given = operands(2, 37, 70)
    assert not stores_scores(gradient.graph(*given), 37, 70)
    assert_near([gradient(*given)], [by_hand(*given)[by]])


def test_the_keys_and_values_may_be_constant() -> None:
    q, k, v, g = operands(2, 37, 70)
    gradient = mt.jit(mt.grad(lambda q, g: mt.sum(mt.attention(q, k, v) * g)))
    assert_near([gradient(q, g)], by_hand(q, k, v, g)[:1])


def test_forward_mode_and_second_derivatives() -> None:
    def loss(q: Any, k: Any, v: Any) -> Any:
        return mt.sum(mt.sin(mt.attention(q, k, v, is_causal=True)))

    def all_orders(q: Any, k: Any, v: Any) -> Any:
        tangent = mt.jvp(mt.attention, (q, k, v), (q * q, k * k, v * v))[1]
        return tangent, *mt.grad(lambda *x: mt.sum(mt.grad(loss)(*x) ** 2), (0, 1, 2))(q, k, v)

    function, given = mt.jit(all_orders), operands(2, 17, 30)[:3]
    assert "by_matrices" in mt.inspect(function.graph(*given), "kernels")
    assert_close(function(*given), [np.float32(x) for x in in_float64(function, given)], 1e-3)


def test_attention_with_two_products_in_its_scores_is_not_taken_for_a_derivative() -> None:
    def relative(q: Any, k: Any, v: Any) -> Any:
        return mt.softmax(q @ mt.swapaxes(k, -1, -2) + (q * q) @ mt.swapaxes(k, -1, -2)) @ v

    kernels = mt.inspect(mt.jit(relative).graph(*operands(2, 37, 70)[:3]), "kernels")
    assert "softmax=" in kernels
    assert "by_matrices" not in kernels


def test_every_schedule_in_the_search_space_is_right() -> None:
    given = operands(2, 37, 70)
    graph = pulled_back(mt.attention).graph(*given)
    [kernel] = (each for each in auto.kernels_of(graph) if "by_matrices" in each.name)
    space = auto.AutoScheduler().analyze_and_create_search_space(kernel)
    for point in space.sample(4, 0):
        executable = mt.compile(graph, schedules={kernel.key: space.config(point)})
        assert_near(executable(*given), by_hand(*given))
