"""A strided transposed convolution runs in phases, and multiplies none of the inserted zeros."""

import numpy as np
import onnx
import onnx_models
import pytest

import minitvm as mt


def random_case(seed: int) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    random = np.random.default_rng(seed)
    rank, groups = 1 + seed % 2, int(random.choice([1, 1, 2, 4]))
    window, strides = random.integers(1, 6, rank), random.integers(2, 5, rank)
    dilations = random.choice([1, 1, 2, 3], rank)
    pads = [int(random.integers(0, w)) for w in [*window, *window]]
    extra = [int(random.integers(0, s)) for s in strides]
    lengths = random.integers(4, 9, rank).tolist()
    declared = ", ".join(f"n{i}" if seed % 3 == 0 else str(n) for i, n in enumerate(lengths))
    model = onnx_models.parsed(
        f"""(float[2, 4, {declared}] x) => (float[{", ".join("abcd"[: rank + 2])}] y) {{
            y = ConvTranspose<strides = {strides.tolist()}, dilations = {dilations.tolist()},
                pads = {pads}, output_padding = {extra}, group = {groups}>(x, w, bias) }}""",
        w=random.standard_normal((4, 3, *window)),
        bias=random.standard_normal(3 * groups),
    )
    return model, {"x": random.standard_normal((2, 4, *lengths), np.float32)}


@pytest.mark.parametrize("seed", range(24))
def test_it_matches_onnx_runtime(seed: int) -> None:
    model, inputs = random_case(seed)
    expected = onnx_models.onnx_runtime(model).run(None, inputs)
    onnx_models.assert_close(mt.compile(model).run(inputs), expected)


def flops(model: object, inputs: dict[str, np.ndarray]) -> float:
    kernels = mt.bench(mt.compile(model), inputs, profile=True, seconds=0).kernels
    return sum(kernel.flops for kernel in kernels)


@pytest.mark.parametrize(("window", "stride"), [(3, 2), (4, 2), (16, 8)])
def test_only_useful_products_are_made(window: int, stride: int) -> None:
    model = onnx_models.parsed(
        f"""(float[1, 16, 200] x, float[16, 16, {window}] w) => (float y) {{
            t = ConvTranspose<strides = [{stride}]>(x, w) s = Mul(t, t)
            y = ReduceSum<keepdims = 0>(s) }}"""
    )
    inputs = {"x": np.ones((1, 16, 200), "f"), "w": np.ones((16, 16, window), "f")}
    useful = 2 * 200 * window * 16 * 16
    assert flops(model, inputs) == pytest.approx(useful, rel=0.1)
    assert flops(mt.gradient(model, wrt=["x", "w"]), inputs) == pytest.approx(3 * useful, rel=0.1)


def test_an_infinite_weight_reaches_only_its_own_outputs() -> None:
    model = onnx_models.parsed(
        "(float[1, 1, 3] x) => (float[1, 1, 7] y) { y = ConvTranspose<strides = [2]>(x, w) }",
        w=[[[1.0, np.inf, 1.0]]],
    )
    [y] = mt.compile(model)(np.ones((1, 1, 3), np.float32))
    np.testing.assert_array_equal(y.ravel(), [1, np.inf, 2, np.inf, 2, np.inf, 1])
