"""Long sums, and few long rows, on both GPU targets."""

import numpy as np
import onnx_models
import pytest
from onnx_models import ModelBuilder

import minitvm as mt


@pytest.mark.parametrize("shape", [[500_000, 3], ["rows", 3]], ids=str)
def test_long_sums_are_as_exact_as_pairwise_ones(shape: onnx_models.Shape, target: str) -> None:
    b = ModelBuilder()
    x = b.input("x", shape)
    model = b.model(b.node("ReduceMean", x), b.node("ReduceMean", x, axes=[0]))
    for mean in mt.compile(model, target=target)(np.full((500_000, 3), 0.1, np.float32)):
        np.testing.assert_allclose(mean, np.float32(0.1), 6e-7)


def test_a_block_with_spare_rows_sums_the_others(target: str) -> None:
    b = ModelBuilder()
    executable = mt.compile(b.model(b.node("Softmax", b.input("x", ["a", "b"]))), target=target)
    for length in 5, 30_000:
        np.testing.assert_allclose(
            executable(np.ones((3, length), np.float32))[0], 1 / length, 1e-6
        )


@pytest.mark.parametrize("rows", [1, 8])
def test_few_long_rows_match_onnx_runtime(rows: int, target: str) -> None:
    b = ModelBuilder()
    x = b.input("x", [rows, 50257])
    norm = b.node("LayerNormalization", x, b.weight(50257), b.weight(50257))
    model = b.model(b.node("Softmax", x), b.node("ArgMax", x, axis=1), norm)
    feed = {"x": np.random.default_rng(0).standard_normal((rows, 50257), np.float32)}
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    softmax, best, normalized = mt.compile(model, target=target).run(feed)
    np.testing.assert_allclose(softmax, expected[0], 1e-4)
    np.testing.assert_array_equal(best, expected[1])
    np.testing.assert_allclose(normalized, expected[2], 1e-4, 1e-5)
