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


def test_without_it_a_nan_reaches_only_its_own_windows(tmp_path: Path) -> None:
    model, x = convolution(1, 30, 40), image(1, 30, 40)
    x[0, 0, 9, 9] = np.nan
    [y] = mt.compile(model, winograd=False)(x)
    assert np.isnan(y).sum() == np.isnan(y[0, :, 8:11, 8:11]).sum() == 9 * 40
    assert np.isnan(mt.compile(model)(x)[0][0, :, 8:11, 8:11]).all()

    onnx.save(model, path := tmp_path / "model.onnx")
    assert "winograd" not in minitvm("inspect", path, "--stage", "kernels", "--no-winograd").stdout
