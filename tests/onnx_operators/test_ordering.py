"""TopK, Unique, NonZero, Compress and NonMaxSuppression, at lengths that take each way through."""

from pathlib import Path

import numpy as np
import onnx_models
import processors
import pytest
from onnx_models import assert_identical, parsed, single

import minitvm as mt

TOP_K = "({0}[rows, n] x, int64[1] k) => (y, i) {{ y, i = TopK<largest = {1}>(x, k) }}"
SUPPRESS = """(float[b, n, 4] boxes, float[b, c, n] scores, int64 most, float overlap, float least)
    => (y) {{
    y = NonMaxSuppression<center_point_box = {}>(boxes, scores, most, overlap, least) }}"""


def stable_order(x: np.ndarray, largest: int) -> np.ndarray:
    """NumPy puts NaN last, so it counts as the greatest."""
    if not largest:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]


def rows_of(dtype: np.dtype, length: int) -> np.ndarray:
    """The rows have any values, many ties, a rising order and a falling one."""
    random = np.random.default_rng(length)
    any_bits = np.frombuffer(random.bytes(length * dtype.itemsize), dtype)
    ties = random.integers(-2, 3, length).astype(dtype)
    if dtype.kind == "f":
        ties[::3] *= -1
    return np.stack([any_bits, ties, np.sort(any_bits), np.sort(any_bits)[::-1]])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    "dtype", ["float", "double", "float16", "int8", "uint32", "int64", "uint64"]
)
def test_top_k_is_a_stable_sort(dtype: str, largest: int) -> None:
    executable = mt.compile(parsed(TOP_K.format(dtype, largest)))
    for length in (1, 5, 33, 300, 5000):
        x = rows_of(executable.inputs[0].dtype, length)
        for k in {0, 1, min(length, 6), length // 7, length // 2, length}:
            values, places = executable(x, np.array([k]))
            np.testing.assert_array_equal(places, stable_order(x, largest)[:, :k])
            np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_cannot_take_what_is_not_there(k: int) -> None:
    with pytest.raises(mt.Error, match="TopK"):
        mt.compile(parsed(TOP_K.format("float", 1)))(np.ones((2, 3), np.float32), np.array([k]))


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": 1}])
def test_unique(is_sorted: int, axis: dict) -> None:
    x = np.random.default_rng(0).integers(-3, 3 if axis else 900, (700, 3))
    model, feed = single("Unique", [x], "y,first,inverse,counts", sorted=is_sorted, **axis)
    assert_identical(mt.compile(model).run(feed), onnx_models.onnx_runtime(model).run(None, feed))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_compaction(share: float) -> None:
    executable = mt.compile(
        parsed("""(bool[a, b] mask, float[a, b] x) => (places, kept) <int64[1] flat = {-1}> {
        places = NonZero(mask) row = Reshape(mask, flat) kept = Compress(x, row) }""")
    )
    for shape in ((0, 3), (1, 1), (3, 21), (70, 131)):
        x = np.random.default_rng(0).random(shape, np.float32)
        assert_identical(executable(x < share, x), [np.array(np.nonzero(x < share)), x[x < share]])


def detections(boxes: int, most: int, overlap: float, least: float) -> dict[str, np.ndarray]:
    """Some boxes are flipped or have no area, and some scores are equal."""
    random = np.random.default_rng(boxes)
    first = random.integers(0, 60, (2, boxes, 2))
    return {
        "boxes": np.concatenate(
            [first, first + random.integers(-9, 30, first.shape)], 2, dtype="f"
        ),
        "scores": random.integers(-20, 200, (2, 3, boxes)).astype(np.float32) / 200,
        "most": np.array(most),
        "overlap": np.array(overlap, np.float32),
        "least": np.array(least, np.float32),
    }


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression(centered: int) -> None:
    model = parsed(SUPPRESS.format(centered))
    executable, oracle = mt.compile(model), onnx_models.onnx_runtime(model)
    for boxes in (1, 17, 900):
        for limits in ((2**62, 0.47, -1), (5, 0.31, 0.2), (300, 0, 0.9), (0, 0.5, 0), (40, 1, 2)):
            feed = detections(boxes, *limits)
            assert_identical(executable.run(feed), oracle.run(None, feed))


def test_the_definitions_give_what_the_routines_do(tmp_path: Path) -> None:
    """A GPU, the evaluator and an exported model all use the definitions."""
    top_k = {"x": rows_of(np.dtype("int64"), 77), "k": np.array([20])}
    for text, feed in (
        (TOP_K.format("int64", 1), top_k),
        (SUPPRESS.format(0), detections(50, 9, 0.3, 0)),
    ):
        expected = mt.compile(parsed(text)).run(feed)
        assert mt.verify(parsed(text), feed)
        assert_identical(mt.compile(parsed(text), target="opencl").run(feed), expected)
        (tmp_path / "graph.mtg").write_text(mt.load(parsed(text)).text())
        mt.load(tmp_path / "graph.mtg").save(tmp_path / "exported.onnx")
        assert_identical(
            onnx_models.onnx_runtime(tmp_path / "exported.onnx").run(None, feed), expected
        )


def test_sorting_on_arm(arm: processors.ArmRunner) -> None:
    x = rows_of(np.dtype("float32"), 500)
    model = parsed("(float[4, 500] x) => (i) { y, i = TopK(x, k) }", k=[99])
    expected = [stable_order(x, 1)[:, :99]]
    assert_identical(arm.run(model, {"x": x}, expected), expected)
