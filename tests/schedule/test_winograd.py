"""Winograd's method, where the default rules choose it."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm

import minitvm as mt


def convolution(batch: int | str, side: int, channels: int) -> onnx.ModelProto:
    b = onnx_models.ModelBuilder()
    x = b.input("x", [batch, channels, side, side])
    return b.model(b.node("Conv", x, b.weight(channels, channels, 3, 3), pads=[1] * 4))


def image(batch: int, side: int, channels: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, channels, side, side), np.float32)


@pytest.mark.parametrize(("side", "channels"), [(30, 40), (13, 256)])
def test_it_matches_onnx_runtime_and_the_evaluator(side: int, channels: int) -> None:
    model = convolution("n", side, channels)
    assert "winograd" in mt.inspect(model, "kernels")
    executable, session = mt.compile(model), onnx_models.onnx_runtime(model)
    for batch in (1, 3):
        x = image(batch, side, channels)
        onnx_models.assert_close(executable(x), session.run(None, {"x": x}))
    assert channels > 64 or mt.verify(model)


@pytest.fixture(scope="module", params=[(2, 30, 40), ("n", 13, 256)], ids=str)
def both_methods(request: pytest.FixtureRequest) -> tuple[mt.Executable, mt.Executable, np.ndarray]:
    model = convolution(*request.param)
    assert "winograd" in mt.inspect(model, "kernels")
    return mt.compile(model), mt.compile(model, winograd=False), image(2, *request.param[1:])


@pytest.mark.parametrize("pixel", [np.nan, np.inf, -np.inf, -3e38, 1e30, 1e9, -9999])
@pytest.mark.parametrize(("y", "x"), [(0, 0), (5, 6), (7, 8), (-1, 3), (-2, -1)])
def test_a_pixel_reaches_only_the_outputs_that_read_it(
    both_methods: tuple[mt.Executable, mt.Executable, np.ndarray], pixel: float, y: int, x: int
) -> None:
    fast, direct, clean = both_methods
    spoiled = clean.copy()
    spoiled[1, 3, y, x] = pixel
    [actual], [expected] = fast(spoiled), direct(spoiled)
    is_reached = expected != direct(clean)[0]
    assert 4 <= is_reached.any((0, 1)).sum() <= 9
    np.testing.assert_allclose(
        actual[~is_reached], expected[~is_reached], 0, 1e-4 * expected[0].std()
    )
    scale = abs(pixel) if np.isfinite(pixel) else 0
    np.testing.assert_allclose(actual[is_reached], expected[is_reached], 0, 1e-5 * scale)


def test_outputs_that_read_only_zeros_are_zero(
    both_methods: tuple[mt.Executable, mt.Executable, np.ndarray],
) -> None:
    fast, _, clean = both_methods
    masked = clean.copy()
    masked[:, :, 3:10, 2:9] = 0
    assert not fast(masked)[0][:, :, 4:9, 3:8].any()


def test_ordinary_data_takes_the_fast_way(
    both_methods: tuple[mt.Executable, mt.Executable, np.ndarray],
) -> None:
    """The fallback adds in the direct method's order, so a tile that took it has the same bits."""
    fast, direct, clean = both_methods
    x = np.maximum(clean, 0)
    assert not (fast(x)[0] == direct(x)[0]).all(1).any()
    x[0, 0, 5, 5] = 1e9
    assert (fast(x)[0] == direct(x)[0])[0, :, 6, 6].all()


def signal_convolution(window: int, dilation: int, length: int | str, pad: int) -> onnx.ModelProto:
    b = onnx_models.ModelBuilder()
    x = b.input("x", ["batch", 72, length])
    weight = b.weight(68, 72, window)
    return b.model(b.node("Neg", b.node("Conv", x, weight, dilations=[dilation], pads=[pad, 1])))


def signal(batch: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, 72, length), np.float32)


@pytest.mark.parametrize(("window", "dilation"), [(4, 1), (7, 1), (7, 12), (8, 2), (11, 5)])
def test_a_signal_of_any_length(window: int, dilation: int) -> None:
    # Without the long padding, the signal would be expected to be too short for the method.
    model = signal_convolution(window, dilation, "length", 400)
    assert "winograd" in mt.inspect(model, "kernels")
    executable, session = mt.compile(model), onnx_models.onnx_runtime(model)
    for batch, length in [(1, 1), (2, 2), (3, 7), (1, 119), (2, 120), (2, 301)]:
        x = signal(batch, length)
        onnx_models.assert_close(executable(x), session.run(None, {"x": x}))


@pytest.mark.parametrize(("window", "dilation"), [(3, 3), (7, 1), (11, 5)])
def test_a_sample_reaches_only_the_outputs_that_read_it(window: int, dilation: int) -> None:
    model = signal_convolution(window, dilation, 403, 2)
    assert "winograd" in mt.inspect(model, "kernels")
    fast, direct, clean = mt.compile(model), mt.compile(model, winograd=False), signal(2, 403)
    [usual] = direct(clean)
    assert not (fast(clean)[0] == usual).all(1).any()
    for place in [*range(25), *range(378, 403)]:
        for sample in (np.nan, 1e30):
            spoiled = clean.copy()
            spoiled[place % 2, 3, place] = sample
            [actual], [expected] = fast(spoiled), direct(spoiled)
            is_reached = np.broadcast_to((expected != usual).any(1, keepdims=True), usual.shape)
            np.testing.assert_allclose(actual[~is_reached], usual[~is_reached], 0, 1e-4)
            np.testing.assert_allclose(actual[is_reached], expected[is_reached], 0, 1e25)


def test_it_can_be_switched_off(tmp_path: Path) -> None:
    onnx.save(convolution(1, 30, 40), path := tmp_path / "model.onnx")
    assert "winograd" not in minitvm("inspect", path, "--stage", "kernels", "--no-winograd").stdout
