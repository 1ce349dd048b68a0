"""The `seed` attribute of the random operators, and Dropout in training mode."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import onnx_runtime, single

import minitvm as mt

X = {"x": np.full((2, 64), 0.5, np.float32)}
NODES = {
    "RandomNormal": "RandomNormal<shape = [2, 64], seed = {}.0>()",
    "RandomUniform": "RandomUniform<shape = [2, 64], seed = {}.0>()",
    "RandomNormalLike": "RandomNormalLike<seed = {}.0>(x)",
    "RandomUniformLike": "RandomUniformLike<seed = {}.0>(x)",
    "Bernoulli": "Bernoulli<seed = {}.0>(x)",
    "Multinomial": "Multinomial<sample_size = 64, seed = {}.0>(x)",
    "Dropout": "Dropout<seed = {}>(x, , on)",
}


def parse(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)


def repeats(session_type: type, model: onnx.ModelProto) -> list[list[bool]]:
    """Which of the outputs of two runs of two sessions are equal."""
    sessions = [session_type(model) for _ in range(2)]
    draws = [y for session in sessions for _ in range(2) for y in session.run(None, X)]
    return [[np.array_equal(a, b) for a in draws] for b in draws]


@pytest.mark.parametrize("op", NODES)
def test_a_seed_repeats_what_it_does_in_onnx_runtime(op: str, tmp_path: Path) -> None:
    node = NODES[op].format
    kind = "int32[2, 64]" if op == "Multinomial" else "float[2, 64]"
    model = parse(f"""main (float[2, 64] x) => ({kind} a, {kind} b) <bool on = {{1}}> {{
        a = {node(3)}
        b = {node(70)}
    }}""")
    assert repeats(mt.InferenceSession, model) == repeats(onnx_runtime, model)

    first = mt.InferenceSession(model).run(None, X)
    executable = mt.compile(model)
    executable.save(tmp_path / "model.so")
    np.testing.assert_array_equal(executable.run(X), first)
    np.testing.assert_array_equal(mt.load_library(tmp_path / "model.so").run(X), first)


def test_only_the_seed_decides_and_only_for_its_own_node() -> None:
    model = parse("""main (float[2, 64] x) => (a, b, free, looped) <int64 two = {2}> {
        a = RandomNormalLike<seed = 3.0>(x)
        b = RandomNormalLike<seed = 3.0>(x)
        free = RandomNormalLike(x)
        looped = Loop(two, ) <body = body (int64 i, bool on) => (bool on_, float[4] y) {
            on_ = Identity(on)
            y = RandomUniform<shape = [4], seed = 1.0>()
        }>
    }""")
    (a, b, free, looped), again = (mt.InferenceSession(model).run(None, X) for _ in range(2))
    assert np.array_equal(a, b)
    assert not np.array_equal(free, again[2])
    assert np.array_equal(looped, again[3])
    assert not np.array_equal(*looped)


def test_dropout_drops_only_in_training_mode() -> None:
    x = np.arange(1, 100_001, dtype=np.float32)
    model, feed = single("Dropout", [x, np.array(0.25, np.float32), np.array(True)], "y,mask")
    executable = mt.compile(model)
    y, mask = executable.run(feed)
    assert abs(mask.mean() - 0.75) < 0.006
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-6)
    y, mask = executable.run(feed | {"x2": np.array(False)})
    assert mask.all()
    np.testing.assert_array_equal(y, x)
