"""The optimizer passes over each weight, its gradient and its moments once."""

import re
from pathlib import Path

import numpy as np
import pytest
from training_models import (
    Optimizer,
    assert_near,
    batches,
    loss_and_gradients,
    perceptron,
    samples,
    weights_of,
)

import minitvm as mt


def kernels_in_step(path: Path, model: object, **options: object) -> int:
    """A library names each of its kernels for the profiler."""
    mt.Trainer(model, **options).save_library(path, samples(8, np.float32))
    return len(set(re.findall(rb"k(\d+)_[a-z]", path.read_bytes())))


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam", "weight_decay": 0.1, "clip_norm": 0.5},
        {"optimizer": "adamw", "clip_norm": 0.5},
        {"optimizer": "sgd", "momentum": 0.9, "nesterov": True, "clip_norm": 0.5},
    ],
    ids=lambda options: options["optimizer"],
)
def test_each_weight_has_one_kernel(options: dict, tmp_path: Path) -> None:
    """With clipping, plain SGD has exactly one for each. Adam has three more, for its biases."""
    model = perceptron(np.float32)
    plain = kernels_in_step(tmp_path / "plain.so", model, optimizer="sgd", clip_norm=0.5)
    assert kernels_in_step(tmp_path / "step.so", model, **options) - plain < len(weights_of(model))

    trainer, reference = mt.Trainer(model, **options), Optimizer(weights_of(model), **options)
    for batch in batches(samples(96, np.float32), 32):
        trainer.step(batch)
        reference.step(loss_and_gradients(reference.weights, batch)[1])
    assert_near(trainer.weights(), reference.weights, 1e-6)


def test_a_filter_is_updated_from_a_gradient_whose_axes_are_reversed() -> None:
    update = mt.jit(lambda w, g: w - mt.transpose(g, (3, 2, 0, 1)) / 4)
    random = np.random.default_rng(0)
    w, g = (random.standard_normal(s, np.float32) for s in [(70, 130, 3, 3), (3, 3, 130, 70)])
    assert "cache_read" in mt.inspect(update.graph(w, g), "kernels")
    np.testing.assert_array_equal(update(w, g), w - g.transpose(3, 2, 0, 1) / 4)
