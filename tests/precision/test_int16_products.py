"""Where a processor multiplies int16 faster than any 16-bit float, `auto` uses that."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import ModelBuilder, assert_close, assert_identical, onnx_runtime
from processors import running_on

import minitvm as mt
from minitvm import autoschedule as auto
from minitvm.precision import MixedPrecisionConverter, PrecisionConfig, PrecisionPolicy

INSTRUCTIONS = {"cascadelake": "vpdpwssd", "x86-64-v3": "vpmaddwd.i16"}
DEPTH, COLUMNS = 193, 130
WEIGHTS = np.random.default_rng(0).standard_normal((DEPTH, COLUMNS)).astype(np.float16)


def converter(target: str = "x86-64-v3") -> MixedPrecisionConverter:
    return MixedPrecisionConverter(PrecisionConfig(PrecisionPolicy.AUTO_MIXED, target=target))


def product(w: np.ndarray = WEIGHTS, rows: int | str = "n") -> onnx.ModelProto:
    b = ModelBuilder()
    return b.model(b.node("MatMul", b.input("x", [rows, len(w)]), b.constant(w)))


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def assert_rows_are_near(actual: np.ndarray, x: np.ndarray, w: np.ndarray = WEIGHTS) -> None:
    """Each factor is off by at most half a step, and a step is a 32767th of its vector's length."""
    x, w = np.float64(x), np.float64(w)
    x_step, w_step = (np.linalg.norm(v, axis=a, keepdims=True) / 32767 for v, a in [(x, 1), (w, 0)])
    most = x_step * np.abs(w).sum(0) + w_step * np.abs(x).sum(1, keepdims=True)
    assert (np.abs(actual - x @ w) <= 0.51 * most).all()


@pytest.mark.parametrize(("target", "instruction"), INSTRUCTIONS.items())
def test_each_target_gets_its_instruction(target: str, instruction: str) -> None:
    assert f"add= {instruction}" in mt.inspect(product(), "loops", precision="auto", target=target)
    (node,) = converter(target).explain(product())
    assert (node.activations, node.reason) == ("int16", "the target multiplies int16 faster")


def test_a_product_that_is_too_small_to_pay_for_its_scales_is_left() -> None:
    for model in product(rows=1), product(WEIGHTS[:20]), product(WEIGHTS[:, :20]):
        assert converter().explain(model)[0].activations == "float32"


@running_on("x86-64", *INSTRUCTIONS)
def test_rows_of_any_scale_keep_their_accuracy(target: str) -> None:
    executable = mt.compile(converter().convert_graph(product()), target=target)
    x = normal(9, DEPTH) * np.float32([1, 1e-25, 1e25, 0, 1e-3, 1e3, 1, 1, 1])[:, None]
    x[6, 5] = 3000  # an outlier
    x[7] = np.eye(DEPTH)[3]  # the whole length in one element
    (y,) = executable(x)
    assert_rows_are_near(y, x)
    assert 1e-5 < np.linalg.norm(y[0] - x[0] @ np.float64(WEIGHTS)) / np.linalg.norm(y[0]) < 3e-4
    assert_identical(executable(x[4:5]), [y[4:5]])


@running_on(*INSTRUCTIONS)
@pytest.mark.parametrize("depth", [64, 16384])
def test_the_largest_sums_fit(target: str, depth: int) -> None:
    w = np.ones((depth, 128)) * np.resize([1, -1], 128)
    x = np.full((8, depth), 3, np.float32)
    (y,) = mt.compile(product(w), precision="auto", target=target)(x)
    assert_rows_are_near(y, x, w)


@running_on(*INSTRUCTIONS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_alone(target: str, value: float) -> None:
    x = normal(8, DEPTH)
    x[2, 7] = value
    (y,) = mt.compile(product(), precision="auto", target=target)(x)
    assert not np.isfinite(y[2]).any()
    assert_rows_are_near(np.delete(y, 2, 0), np.delete(x, 2, 0))


@running_on(*INSTRUCTIONS)
def test_a_pointwise_convolution(target: str) -> None:
    b = ModelBuilder()
    model = b.model(
        b.node("Conv", b.input("x", ["n", 70, 5, 6]), b.weight(128, 70, 1, 1), b.weight(128))
    )
    assert INSTRUCTIONS[target] in mt.inspect(model, "loops", precision="auto", target=target)
    feed = {"x": normal(2, 70, 5, 6)}
    actual = mt.compile(model, precision="auto", target=target).run(feed)
    assert_close(actual, onnx_runtime(model).run(None, feed), 1e-3)


def test_a_saved_graph_computes_the_same(tmp_path: Path) -> None:
    graph, feed = converter().convert_graph(product()), {"x": normal(8, DEPTH)}
    expected = mt.compile(graph).run(feed)
    for name in "model.mtvm", "model.onnx":
        graph.save(tmp_path / name)
        assert_close(mt.compile(tmp_path / name).run(feed), expected, 1e-6)
    assert_close(onnx_runtime(tmp_path / "model.onnx").run(None, feed), expected, 1e-4)


@pytest.mark.parametrize("instruction", INSTRUCTIONS.values())
@pytest.mark.parametrize("depth", [0, 1, 2, 7, 40])
@running_on("x86-64", "native")
def test_any_target_runs_the_instruction(instruction: str, depth: int, target: str) -> None:
    kernel = mt.kernel("""
        input A: int16[5, K]; input B: int16[K, 19]
        S[i, j] += int32(A[i, k]) * int32(B[k, j]); C[i, j] = S[i, j]""")
    schedule = auto.ScheduleConfig().tensorize("S:k", instruction).vectorize("S:j", 8)
    random = np.random.default_rng(depth)
    a, b = (random.integers(-5000, 5000, shape, np.int16) for shape in [(5, depth), (depth, 19)])
    [c] = kernel.compile(schedule, target=target)(a, b)
    np.testing.assert_array_equal(c, np.int64(a) @ b)
