"""Products and convolutions at sizes that reach each path of the default schedules."""

import numpy as np
import onnx
import pytest
from onnx_models import ModelBuilder

import minitvm as mt

# Rows, depth and columns: single rows, tails of tiles and vectors, several blocks, odd depths.
PRODUCTS = [(1, 1, 1), (1, 64, 1001), (7, 33, 5), (7, 256, 515), (129, 17, 67), (400, 8, 24)]
# Few rows of a wide factor that is too large for the cache.
PRODUCTS += [(1, 777, 301), (5, 203, 700), (13, 300, 500)]

# Channels in and out, the input's extents, the window, and the attributes.
CONVOLUTIONS = {
    "stem": (3, 20, [19, 22], [7, 7], {"strides": [2, 2], "pads": [3] * 4}),
    "pointwise": (33, 70, [5, 7], [1, 1], {}),
    "strided pointwise": (16, 32, [7, 8], [1, 1], {"strides": [2, 2]}),
    "uneven padding": (8, 17, [6, 9], [3, 2], {"pads": [2, 0, 1, 3], "dilations": [2, 3]}),
    "one position": (24, 100, [3, 3], [3, 3], {}),
    "groups": (12, 27, [6, 5], [3, 3], {"group": 3, "pads": [1] * 4}),
    "depthwise": (37, 37, [41, 13], [3, 3], {"group": 37, "pads": [1] * 4}),
    "strided depthwise": (8, 8, [12, 19], [5, 5], {"group": 8, "strides": [2, 2], "pads": [2] * 4}),
    "multiplier": (5, 15, [7, 7], [3, 3], {"group": 5}),
    "one filter": (19, 1, [6, 6], [3, 3], {"pads": [1] * 4}),
    "line": (6, 10, [50], [4], {"strides": [3], "pads": [1, 2]}),
    "volume": (4, 9, [4, 5, 6], [2, 3, 2], {"pads": [1, 0, 1, 0, 1, 1]}),
}


def assert_verified(model: onnx.ModelProto, **shapes: list[int]) -> None:
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    assert [check.mismatch for check in mt.verify(model, inputs, threads=3).checks] == [""]


@pytest.mark.parametrize("form", ["constant", "input", "transposed", "symbolic"])
@pytest.mark.parametrize(("m", "k", "n"), PRODUCTS)
def test_product(m: int, k: int, n: int, form: str) -> None:
    b = ModelBuilder()
    shapes = {"x": [m, k], "w": [n, k] if form == "transposed" else [k, n]}
    declared = {"x": ["m", "k"], "w": ["k", "n"]} if form == "symbolic" else shapes
    x = b.input("x", declared["x"])
    w = b.weight(*shapes.pop("w")) if form == "constant" else b.input("w", declared["w"])
    product = b.node("Gemm", x, w, b.weight(1), transB=int(form == "transposed"))
    assert_verified(b.model(b.node("Relu", product)), **shapes)


def test_one_packed_weight_serves_any_number_of_rows() -> None:
    b = ModelBuilder()
    model = b.model(b.node("MatMul", b.input("x", ["batch", "rows", 31]), b.weight(31, 50)))
    for batch, rows in [(0, 3), (1, 1), (1, 7), (3, 43)]:
        assert_verified(model, x=[batch, rows, 31])


@pytest.mark.parametrize("form", ["constant", "input", "symbolic"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name: str, form: str) -> None:
    before, after, extents, window, attributes = CONVOLUTIONS[name]
    b = ModelBuilder()
    shapes = {
        "x": [2, before, *extents],
        "w": [after, before // attributes.get("group", 1), *window],
    }
    names = ["batch", before, *(f"extent{i}" for i in range(len(extents)))]
    x = b.input("x", names if form == "symbolic" else shapes["x"])
    w = b.input("w", shapes["w"]) if form == "input" else b.weight(*shapes.pop("w"))
    convolved = b.node("Conv", x, w, b.weight(after), **attributes)
    assert_verified(b.model(b.node("Relu", convolved)), **shapes)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 4096, 40), (13, 6 * 1031, 35), (9, 2053, 20)])
def test_a_long_reduction_is_cut_into_equal_parts_if_it_can_be(m: int, k: int, n: int) -> None:
    random = np.random.default_rng(0)
    a, b = (np.float32(random.integers(-8, 9, (k, width))) for width in (m, n))
    graph = mt.jit(lambda a, b: mt.relu(a.T @ b)).graph(a, b)
    assert ("rfactor" in mt.inspect(graph, "kernels")) == (k % 2 == 0)
    np.testing.assert_array_equal(mt.compile(graph, threads=3)(a, b)[0], np.maximum(a.T @ b, 0))


@pytest.mark.parametrize(("batch", "side", "groups"), [(1, 48, 1), (12, 21, 1), (4, 25, 2)])
def test_the_gradient_of_a_filter_over_many_positions(batch: int, side: int, groups: int) -> None:
    random = np.random.default_rng(0)
    shapes = (6, 4 // groups, 3, 3), (batch, 4, side + 2, side + 2), (batch, 6, side, side)
    w, x, g = (np.float32(random.integers(-4, 5, shape)) for shape in shapes)
    gradient = mt.jit(mt.grad(lambda w, x, g: mt.sum(mt.conv(x, w, groups=groups) * g)))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    pairs = zip(np.split(g, groups, 1), np.split(windows, groups, 1), strict=True)
    expected = np.concatenate([np.einsum("nkyx,ncyxij->kcij", *pair) for pair in pairs])
    assert "rfactor" in mt.inspect(gradient.graph(w, x, g), "kernels")
    np.testing.assert_array_equal(gradient(w, x, g), expected)
