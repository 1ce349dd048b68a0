"""Tracing, caching and control flow."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

import minitvm as mt

DIGITS = Path(__file__).parents[2] / "examples/digits"


class Point(NamedTuple):
    x: Any
    y: Any


def test_traces_once_for_each_structure_type_and_shape() -> None:
    traces = []

    @mt.jit
    def total(nest: Any) -> Any:
        traces.append(nest)
        return {"sum": nest["a"][0] + nest["b"].x, "rest": [None, "text", Point(1, nest["b"].y)]}

    def call(x: Any) -> Any:
        return total({"b": Point(x, 2.0), "a": [x]})

    assert call(np.float32(1)) == {"sum": 2, "rest": [None, "text", Point(1, 2)]}
    assert call(np.float32(4))["sum"] == 8
    assert len(traces) == 1
    assert call(np.ones(2))["sum"].tolist() == [2, 2]
    assert call(np.int8(1))["sum"].dtype == np.int8
    assert len(traces) == 3


def test_plain_arrays_are_told_apart() -> None:
    double = mt.jit(lambda x, y=2: x * y)
    for _ in range(2):
        for x in np.ones(2), np.ones(3), np.ones(2, np.int8):
            assert (double(x).dtype, double(x).tolist()) == (x.dtype, (2 * x).tolist())
            assert double(x, y=3).tolist() == double(x, 3 * x).tolist() == (3 * x).tolist()


def test_static_arguments() -> None:
    def repeat(x: Any, times: int) -> Any:
        return mt.stack([x] * times)

    for fast in mt.jit(repeat, static_argnums=1), mt.jit(repeat, static_argnames="times"):
        assert fast(2.0, 2).tolist() == [2, 2]
        assert fast(2.0, times=3).tolist() == [2, 2, 2]
        assert mt.jit(lambda x, fast=fast: fast(x, 2))(2.0).tolist() == [2, 2]
        with pytest.raises(mt.Error, match="hashable"):
            fast(2.0, [2])


def test_graph_with_named_sizes_becomes_a_library(tmp_path: Path) -> None:
    def loss(w: Any, x: Any) -> Any:
        return mt.sum((x[1:] @ w + mt.zeros(x[1:].shape[:1])) ** 2) / x.shape[0]

    graph = mt.jit(mt.grad(loss)).graph(np.ones(3), mt.ArrayType(("batch", 3), "float64"))
    assert [(info.name, info.shape) for info in graph.inputs] == [("w", (3,)), ("x", ("batch", 3))]
    graph.save(tmp_path / "loss.txt")
    mt.compile(tmp_path / "loss.txt").save(tmp_path / "loss.so")
    library, rng = mt.load_library(tmp_path / "loss.so"), np.random.default_rng(0)
    for batch in 2, 5:
        w, x = rng.standard_normal(3), rng.standard_normal((batch, 3))
        np.testing.assert_allclose(library(w, x)[0], 2 * x[1:].T @ x[1:] @ w / batch, rtol=1e-12)


def test_calls_a_loaded_graph() -> None:
    graph, images = mt.load(DIGITS / "model.onnx"), np.load(DIGITS / "samples.npz")["image"][:3]
    (expected,) = mt.compile(graph)(images)
    twice = mt.jit(lambda x: graph(x)[0] + graph(image=x[::-1])[0][::-1])
    np.testing.assert_allclose(twice(images), 2 * expected, atol=1e-5)
    for call, message in [
        (lambda: graph(), "also takes image"),
        (lambda: graph(images[:, :, 1:]), "shape"),
        (lambda: graph(images.astype(float)), "float64"),
        (lambda: graph(images, nothing=1.0), "no weight named"),
    ]:
        with pytest.raises(mt.Error, match=message):
            call()


def test_a_leaked_value_is_an_error() -> None:
    kept = []
    mt.jit(lambda x: kept.append(x))(1.0)
    for use in lambda: kept[0] + 1, lambda: mt.jit(lambda y: y * kept[0])(1.0):
        with pytest.raises(mt.Error, match="outside the trace"):
            use()

    def leak_from_branch(x: Any) -> Any:
        mt.cond(x > 0, lambda: kept.append(x * 2), lambda: None)
        return kept[-1] + 1

    with pytest.raises(mt.Error, match="outside the region"):
        mt.jit(leak_from_branch)(1.0)


def test_control_flow_on_plain_arrays() -> None:
    assert mt.cond(False, lambda x: 0, lambda x: -x, np.float32(2)) == -2

    def collatz(state: Any) -> Any:
        n, steps = state
        return mt.cond(n % 2, lambda: 3 * n + 1, lambda: n // 2), steps + 1

    assert mt.while_loop(lambda state: state[0] != 1, collatz, (27, 0)) == (1, 111)
    total, ys = mt.scan(lambda c, x: (c + x, {"c": c}), 0, np.float32([1, 2, 3]), reverse=True)
    assert (total, total.dtype, ys["c"].tolist()) == (6, np.float32, [5, 3, 0])
    assert mt.scan(lambda c, _: (2 * c, None), 1, length=10) == (1024, None)


def test_mismatched_control_flow() -> None:
    x = np.ones(2, np.float32)
    with pytest.raises(mt.Error, match=r"float32\[2\] and float64\[2\] differ"):
        mt.cond(True, lambda: x, lambda: x.astype(float))
    with pytest.raises(mt.Error, match=r"mt\.closure"):
        mt.cond(True, lambda: mt.sin, lambda: mt.cos)
    with pytest.raises(mt.Error, match="must be a scalar"):
        mt.cond(x > 0, lambda: 1, lambda: 2)
    with pytest.raises(mt.Error, match="carry of while_loop"):
        mt.while_loop(lambda c: c < 1, lambda c: (c, c), 0)
    with pytest.raises(mt.Error, match="steps"):
        mt.scan(lambda c, x: (c, x), 0, x, length=3)
