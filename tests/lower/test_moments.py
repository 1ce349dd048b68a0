"""A norm of long rows finds their mean and variance in one pass, as exactly as in two."""

import numpy as np
import onnx_models
import pytest

import minitvm as mt
from minitvm import autoschedule as auto

# The bodies, with the axes of x that each normalizes over.
NORMS = {
    "layer": ("y = LayerNormalization<axis = 1, epsilon = 0.0>(x, one)", (1, 2, 3)),
    "instance": ("y = InstanceNormalization<epsilon = 0.0>(x, ones, zeros)", (2, 3)),
    "channels last": (
        "c = Conv<group = 20>(x, taps) y = InstanceNormalization<epsilon = 0.0>(c, ones, zeros)",
        (2, 3),
    ),
    "spelt out": (
        """m = ReduceMean<axes = [0, 2, 3]>(x) d = Sub(x, m) s = Pow(d, two)
        v = ReduceMean<axes = [0, 2, 3]>(s) r = Sqrt(v) y = Div(d, r)""",
        (0, 2, 3),
    ),
}
WEIGHTS = {
    "one": [1.0],
    "two": 2.0,
    "ones": np.ones(20),
    "zeros": np.zeros(20),
    "taps": np.ones((20, 1, 1, 1)),
}


def normalized(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    wide = x.astype(float)
    return (wide - wide.mean(axes, keepdims=True)) / wide.std(axes, keepdims=True)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("height", [131, "h"])
def test_a_large_mean_and_an_outlier_cost_no_accuracy(norm: str, height: int | str) -> None:
    body, axes = NORMS[norm]
    kind = f"float[2, 20, {height}, 97]"
    model = onnx_models.parsed(f"({kind} x) => ({kind} y) {{ {body} }}", **WEIGHTS)
    assert any("moments=" in kernel.text() for kernel in auto.kernels_of(model))
    executable = mt.compile(model)
    for rows in [131] if height == 131 else [1, 131]:
        x = np.random.default_rng(0).normal(1000, 1, (2, 20, rows, 97)).astype(np.float32)
        x[:, :, 0, 0] = 990
        # Rounding the mean to float32 alone moves each result by up to 3e-5.
        np.testing.assert_allclose(executable(x)[0], normalized(x, axes), atol=1.5e-4)


MOMENTS = """(float[n] x) => (float[1] m, float[1] v) {
    m = ReduceMean(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean(s) }"""


def test_merging_many_blocks_loses_nothing() -> None:
    x = np.random.default_rng(0).normal(3, 1, 20_000_001).astype(np.float32)
    mean, variance = mt.compile(onnx_models.parsed(MOMENTS))(x)
    np.testing.assert_allclose([*mean, *variance], [x.mean(dtype=float), x.var(dtype=float)], 4e-7)


def test_what_is_not_finite_stays_as_in_two_passes() -> None:
    executable = mt.compile(onnx_models.parsed(MOMENTS))
    x = np.ones(30_000, np.float32)
    x[5] = np.inf
    np.testing.assert_equal(executable(x), [[np.inf], [np.nan]])
    np.testing.assert_equal(executable(x[:0]), [[np.nan], [np.nan]])
