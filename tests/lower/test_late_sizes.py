"""Buffers whose size is found at run time share an arena, as those of a fixed size do."""

import numpy as np
import onnx_models
import pytest

import minitvm as mt

LAYERS = 6


def tower() -> object:
    """Its length is read from an input. Each layer's result is wider than the one before."""
    random = np.random.default_rng(0)
    weights = {f"w{i}": random.standard_normal((8 << i, 16 << i)) / (3 << i) for i in range(LAYERS)}
    layers = " ".join(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(p{i})" for i in range(LAYERS))
    return onnx_models.parsed(
        f"""(float[1, 8] x, int64[2] shape) => (float[n, 1] y) {{
            h0 = Expand(x, shape) {layers} y = ReduceMax<axes = [1]>(h{LAYERS}) }}""",
        **weights,
    )


def test_they_take_one_allocation() -> None:
    assert mt.inspect(tower(), "loops").count("allocate") == 1


def test_every_length_is_right_and_a_bad_one_is_named() -> None:
    executable, session = mt.compile(tower()), onnx_models.onnx_runtime(tower())
    x = np.linspace(-1, 1, 8, dtype=np.float32)[None]
    for length in 3, 700, 1:
        inputs = {"x": x, "shape": np.array([length, 8])}
        onnx_models.assert_close(executable.run(inputs), session.run(None, inputs))
    with pytest.raises(mt.Error, match="Expand"):
        executable.run({"x": x, "shape": np.array([1 << 39, 5])})
