"""BatchNormalization and Dropout in training."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import ModelBuilder
from training_models import assert_near, batches, images, perceptron, regularised, weights_of

import minitvm as mt

EPSILON, MOMENTUM = 2.0**-10, 0.75
NAMES = "scale", "bias", "mean", "variance"


def normalising(exported_in_training: bool = False) -> onnx.ModelProto:
    """Multiplies by a weight first, so that gradients must pass through the statistics."""
    b, random = ModelBuilder(), np.random.default_rng(0)
    x = b.input("x", ["batch", 3, 2], np.float64)
    x = b.node("Mul", x, b.constant(random.uniform(1, 2, (3, 2)), np.float64, "w"))
    operands = [b.constant(random.uniform(1, 2, 3), np.float64, name) for name in NAMES]
    model = b.model(b.node("BatchNormalization", x, *operands, epsilon=EPSILON, momentum=MOMENTUM))
    if exported_in_training:
        model.graph.node[1].attribute.append(helper.make_attribute("training_mode", 1))
        model.graph.node[1].output.extend(["next_mean", "next_variance"])
    return model


def loss_of(w: dict[str, np.ndarray], batch: dict[str, np.ndarray], training: bool) -> float:
    x = batch["x"] * w["w"]
    mean, variance = (x.mean((0, 2)), x.var((0, 2))) if training else (w["mean"], w["variance"])
    normal = (x - mean[:, None]) / np.sqrt(variance[:, None] + EPSILON)
    return np.mean((normal * w["scale"][:, None] + w["bias"][:, None] - batch["labels"]) ** 2)


def slope(
    w: dict[str, np.ndarray], name: str, batch: dict[str, np.ndarray], training: bool
) -> np.ndarray:
    nudges = 1e-6 * np.eye(w[name].size).reshape(-1, *w[name].shape)
    ups, downs = (
        np.array([loss_of(w | {name: w[name] + n}, batch, training) for n in sign * nudges])
        for sign in (1, -1)
    )
    return (ups - downs).reshape(w[name].shape) / 2e-6


@pytest.mark.parametrize("exported_in_training", [False, True])
@pytest.mark.parametrize("frozen", [(), ("mean", "variance")])
def test_batch_norm(exported_in_training: bool, frozen: tuple[str, ...]) -> None:
    model, random = normalising(exported_in_training), np.random.default_rng(1)
    data = {"x": random.normal(3, 2, (11, 3, 2)), "labels": random.standard_normal((11, 3, 2))}
    w = weights_of(model)
    for batch in batches(data, 4):
        x = batch["x"] * w["w"]
        w |= {k: w[k] - 0.1 * slope(w, k, batch, not frozen) for k in ("w", "scale", "bias")}
        if not frozen:
            w["mean"] = MOMENTUM * w["mean"] + (1 - MOMENTUM) * x.mean((0, 2))
            w["variance"] = MOMENTUM * w["variance"] + (1 - MOMENTUM) * x.var((0, 2), ddof=1)

    trainer = mt.Trainer(model, loss="mse", optimizer="sgd", lr=0.1, freeze=frozen)
    trainer.fit(data, batch_size=4, shuffle=False)
    assert_near(trainer.weights(), {k: v for k, v in w.items() if k not in frozen}, 1e-7)
    assert trainer.evaluate(data).loss == pytest.approx(loss_of(w, data, training=False))
    assert any("run as at inference" in note for note in trainer.notes) == bool(frozen)


def test_statistics_that_an_exporter_merged_with_a_scale_are_refused() -> None:
    model = normalising()
    model.graph.node[1].input[4] = "scale"
    with pytest.raises(mt.Error, match="shares its statistics"):
        mt.Trainer(model)


@pytest.mark.parametrize("training_mode", [False, True])
def test_dropout(training_mode: bool) -> None:
    """One step at a rate of 1 takes from each weight its share of the mean: its mask, scaled."""
    b, size = ModelBuilder(), 4096
    x = b.input("x", ["batch", size], np.float64)
    rest = b.constant(0.25), b.constant(training_mode, bool)
    parts = [
        b.node("Dropout", b.node("Mul", x, b.constant(np.zeros(size), np.float64, name)), *rest)
        for name in "ab"
    ]
    model = b.model(b.node("Add", *parts, output="y"))
    batch = {"x": np.full((1, size), float(size))}
    trainer = mt.Trainer(model, loss="y", optimizer="sgd", lr=1)

    masks, before = [], trainer.weights()
    for _ in range(2):
        trainer.step(batch)
        masks += [before[name] - trainer.weights()[name] for name in "ab"]
        before = trainer.weights()
    assert set(np.round(np.ravel(masks), 5)) == {0, round(1 / 0.75, 5)}
    np.testing.assert_allclose(np.mean(masks, axis=1), 1, atol=0.04)
    neighbours = np.roll(masks[0], 1)
    assert abs(np.corrcoef([*masks, neighbours]) - np.eye(5)).max() < 0.06
    assert trainer.evaluate(batch).loss == pytest.approx(np.sum(before["a"] + before["b"]))


def test_a_note_says_when_there_are_none() -> None:
    assert "no BatchNormalization or Dropout node" in mt.Trainer(perceptron()).notes[0]
    trainer = mt.Trainer(regularised(), lr=0.01)
    assert trainer.notes == []
    history = trainer.fit(images(512), epochs=15, eval=images(200))
    assert history.epochs[-1].eval.accuracy > 0.6
