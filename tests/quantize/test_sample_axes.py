"""Data for inputs without an axis of samples, and samples of different lengths."""

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import ModelBuilder, assert_close
from quantized_models import as_proto, integer_products, relative_error

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

RANDOM = np.random.default_rng(0)
SCALES, GAIN = np.float32([0.5, 1, 2]), np.float32(3)
LENGTHS = [5, 9, 2, 9, 14, 1, 7, 3]
SEQUENCES = [RANDOM.standard_normal((n, 16), np.float32) for n in LENGTHS]
TARGETS = [RANDOM.standard_normal((n, 3), np.float32) for n in LENGTHS]
SGD = {"loss": "mse", "optimizer": "sgd", "lr": 0.01, "momentum": 0, "weight_decay": 0}


def voice() -> onnx.ModelProto:
    """As in a Piper voice, `scales` and `gain` hold for a whole batch."""
    b = ModelBuilder()
    x = b.node("Mul", b.input("x", ["n", "length", 16]), b.input("gain", []))
    x = b.node("MatMul", x, b.constant(np.linspace(-1, 1, 48).reshape(16, 3), name="w"))
    return b.model(b.node("Mul", x, b.input("scales", [3])))


def weight_of(graph: mt.Graph) -> np.ndarray:
    return onnx.numpy_helper.to_array(as_proto(graph).graph.initializer[0])


def stepped(w: np.ndarray, *samples: tuple) -> np.ndarray:
    """Gives the weight after one step on the samples' mean loss."""
    slopes = [
        (gain * x).T @ ((gain * x @ w * scales - y) * scales) * 2 / y.size
        for x, y, gain, scales in samples
    ]
    return np.float32(w - SGD["lr"] * np.mean(slopes, 0))


def test_every_form_of_the_same_data_quantizes_alike() -> None:
    shared = {"gain": GAIN, "scales": SCALES}
    np.savez("data.npz", **shared, **{f"x/{i}": x for i, x in enumerate(SEQUENCES)})
    forms = [
        shared | {"x": SEQUENCES},
        shared | {"x": [x[None] for x in SEQUENCES]},
        {"x": SEQUENCES, "gain": np.full(8, GAIN), "scales": np.tile(SCALES, (8, 1))},
        "data.npz",
    ]
    first, *others = (mt.quantize(voice(), data) for data in forms)
    assert all(as_proto(other) == as_proto(first) for other in others)
    assert integer_products(first) == 1
    feed = shared | {"x": SEQUENCES[4][None], "gain": np.array(GAIN)}
    (expected,) = onnx_models.onnx_runtime(voice()).run(None, feed)
    assert relative_error(mt.compile(first).run(feed)[0], expected) < 0.03


def test_training_on_samples_of_different_lengths() -> None:
    gains = np.linspace(0.5, 2, 8, dtype=np.float32)
    data = {"x": SEQUENCES, "labels": TARGETS, "gain": gains, "scales": SCALES}
    w = weight_of(mt.load(voice()))
    for sample in zip(SEQUENCES, TARGETS, gains, [SCALES] * 8, strict=True):
        w = stepped(w, sample)
    trained = mt.train(
        voice(), data, **SGD, epochs=1, shuffle=False, schedule="constant", quiet=True
    )
    assert_close([weight_of(trained)], [w])


@pytest.mark.parametrize("gains", [GAIN, np.float32([1, 1]), np.float32([1, 2])])
def test_a_step_with_values_for_all_its_samples_or_for_each(gains: np.ndarray) -> None:
    x, y = (np.stack([each[1], each[3]]) for each in (SEQUENCES, TARGETS))
    trainer = mt.Trainer(voice(), **SGD)
    trainer.step({"x": x, "labels": y, "gain": np.array(gains), "scales": SCALES})
    samples = zip(x, y, np.broadcast_to(gains, 2), [SCALES] * 2, strict=True)
    assert_close([weight_of(trainer.graph())], [stepped(weight_of(mt.load(voice())), *samples)])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": SEQUENCES[:3]}, r"'scales' could be one value for all 3 samples.*\[3, 3\]"),
        ({"x": [*SEQUENCES, SEQUENCES[0][:, :5]]}, r"'x': sample 8 is \[5, 5\]"),
        ({"x": [*SEQUENCES, SEQUENCES[0][0]]}, "sample 8 of 'x' is float32"),
        ({"x": [*SEQUENCES, SEQUENCES[0] * np.nan]}, "NaN, in sample 8"),
        ({"gain": np.ones(5, np.float32)}, "'gain'"),
    ],
)
def test_data_that_is_unclear_or_wrong_is_refused(changes: dict, words: str) -> None:
    with pytest.raises(mt.Error, match=words):
        mt.quantize(voice(), {"x": SEQUENCES, "gain": GAIN, "scales": SCALES} | changes)


def test_a_missing_sample_is_noticed() -> None:
    np.savez("data.npz", gain=GAIN, scales=SCALES, **{f"x/{i}": SEQUENCES[i] for i in (0, 1, 3)})
    with pytest.raises(mt.Error, match="has 'x/3', but not 'x/2'"):
        mt.quantize(voice(), "data.npz")


def test_an_array_that_is_short_of_a_fixed_batch_is_not_taken_for_a_shared_one() -> None:
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        m (float[4, 2] x, float[4, 2] mask) => (y) <float[2] w = {1, 2}> {
        h = Mul(x, mask) y = Mul(h, w) }""")
    x = np.ones((8, 2), np.float32)
    with pytest.raises(mt.Error, match="mask"):
        mt.Trainer(model, loss="mse").step({"x": x, "mask": x[:4], "labels": x})
