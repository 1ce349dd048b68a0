"""On a GPU too, one kernel can have several accumulators, as attention has, or several outputs."""

import dataclasses

import numpy as np
import onnx_models
import pytest
from attention_models import Attention, assert_right

import minitvm as mt

CASES = [Attention(40, 70, heads=4), Attention(100, 100, causal=True, window=40)]


@pytest.mark.parametrize("case", CASES, ids=["grouped", "window"])
def test_attention_is_one_launch(target: str, case: Attention) -> None:
    assert mt.inspect(case.model(), "loops", target=target).count("nest ") == 1
    inputs = case.inputs()
    assert_right(mt.compile(case.model(), target=target).run(inputs)[0], case.expected(**inputs))


def test_attention_of_any_length(target: str) -> None:
    case = Attention(0, 0, causal=True, is_dynamic=True)
    executable = mt.compile(case.model(), target=target)
    for queries, keys in [(1, 1), (33, 65), (70, 20)]:
        sized = dataclasses.replace(case, queries=queries, keys=keys)
        inputs = sized.inputs()
        assert_right(executable.run(inputs)[0], sized.expected(**inputs))


def test_a_long_norm(target: str) -> None:
    model = onnx_models.parsed(
        "(float[2, n] x) => (float[2, n] y) { y = MeanVarianceNormalization<axes = [1]>(x) }"
    )
    x = np.random.default_rng(0).normal(50, 1, (2, 20001)).astype(np.float32)
    wide = x.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    np.testing.assert_allclose(mt.compile(model, target=target)(x)[0], expected, atol=2e-5)


def test_a_product_stores_its_result_both_wide_and_rounded(target: str) -> None:
    model = onnx_models.parsed(
        """(float[70, 32] x) => (float[70, 32] y) {
            first = MatMul(x, w)
            stream = Add(x, first)
            narrow = Cast<to = 16>(stream)
            weights = Cast<to = 16>(w)
            second = MatMul(narrow, weights)
            wide = Cast<to = 1>(second)
            y = Add(stream, wide)
        }""",
        w=np.eye(32, k=1, dtype=np.float32),
    )
    x = np.random.default_rng(0).integers(-9, 9, (70, 32)).astype(np.float32)
    step = np.eye(32) + np.eye(32, k=1)
    assert "out.1" in mt.inspect(model, "kernels", target=target)
    np.testing.assert_array_equal(mt.compile(model, target=target)(x)[0], x @ step @ step)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("keys", [15, 16, 17, 48])
def test_tensor_cores_take_a_partial_block_of_keys(keys: int) -> None:
    def attend(q, k, v):
        return mt.softmax(q @ mt.swapaxes(k, 1, 2) * 0.125, axis=-1) @ v

    random = np.random.default_rng(keys)
    q, k, v = (random.standard_normal((3, rows, 64), np.float32) for rows in (16, keys, keys))
    graph, options = mt.jit(attend).graph(q, k, v), {"target": "cuda", "precision": "bf16"}
    assert mt.inspect(graph, "kernels", **options).count("tensorize s0.products") == 1
    scores = np.exp(np.float64(q) @ k.mT / 8)
    expected = scores / scores.sum(-1, keepdims=True) @ v
    # Bfloat16 has eight bits, and the values reach 4.
    np.testing.assert_allclose(mt.compile(graph, **options)(q, k, v)[0], expected, atol=4 / 2**7)
