"""AutoMixedPrecision and LossScaler."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx_models import ModelBuilder
from training_models import (
    Optimizer,
    assert_near,
    assert_same_bits,
    batches,
    images,
    loss_and_gradients,
    perceptron,
    regularised,
    samples,
    weights_of,
)

import minitvm as mt
from minitvm.precision import AutoMixedPrecision, LossScaler, PrecisionConfig


def half(**fields: object) -> PrecisionConfig:
    config = PrecisionConfig.named("fp16")
    vars(config).update(fields)
    return config


def product_trainer(amp: AutoMixedPrecision, **options: object) -> mt.Trainer:
    """The loss is x times a weight of 0.01, so x is its gradient."""
    b = ModelBuilder()
    y = b.node("MatMul", b.input("x", ["batch", 1]), b.constant([[0.01]], name="w"), output="y")
    return amp.wrap_model(b.model(y), loss="y", optimizer="sgd", lr=1e-4, **options)


def gradient_of(value: float) -> dict[str, np.ndarray]:
    return {"x": np.float32([[value]])}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 1e-3), ("bf16", 1e-2)])
def test_master_weights_follow_float64_to_the_narrow_types_rounding(
    precision: str, tolerance: float
) -> None:
    model, options = perceptron(np.float32), {"optimizer": "sgd", "lr": 0.1, "momentum": 0.5}
    config = PrecisionConfig.named(precision)
    config.excess_precision = False  # These layers are too small to be rounded for speed.
    trainer = mt.Trainer(model, precision=config, **options)
    reference = Optimizer(weights_of(model), clip_norm=1, **options)
    for batch in batches(samples(320, np.float32), 64):
        trainer.step(batch)
        reference.step(loss_and_gradients(reference.weights, batch)[1])
    weights = trainer.weights()
    assert trainer.loss_scale == 65536
    assert weights["last.w"].dtype == np.float32
    assert_near(weights, reference.weights, tolerance)
    assert abs(weights["last.w"] - reference.weights["last.w"]).max() > tolerance / 1000


@pytest.mark.parametrize("precision", ["fp16", "bf16", "auto", "measured"])
def test_batch_norm_and_dropout_train_as_in_float32(precision: str) -> None:
    def run(**options: object) -> dict[str, np.ndarray]:
        trainer = mt.Trainer(regularised(), optimizer="sgd", lr=0.05, clip_norm=1, **options)
        assert trainer.fit(images(192)).skipped == 0
        return trainer.weights()

    assert_near(run(precision=precision), run(), 5e-3)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_an_overflow_in_the_gradients_skips_the_step(accumulate: int) -> None:
    amp = AutoMixedPrecision(half(loss_scale=1024), clip_norm=None)
    trainer = product_trainer(amp, accumulate=accumulate)
    for _ in range(accumulate):
        assert trainer.step(gradient_of(100)) == pytest.approx(1, rel=1e-3)
    assert (trainer.weights()["w"], trainer.loss_scale) == (np.float32(0.01), 512)
    for _ in range(accumulate):
        trainer.step(gradient_of(50))
    assert trainer.weights()["w"] == pytest.approx(0.005)


def test_scaling_saves_a_gradient_that_float16_cannot_hold() -> None:
    def change(scale: float) -> float:
        b = ModelBuilder()
        y = b.node("MatMul", b.input("x", ["batch", 1]), b.constant([[0]], name="w"))
        amp = AutoMixedPrecision(half(loss_scale=scale))
        trainer = amp.wrap_model(b.model(y), loss=lambda y, k: y * k, optimizer="sgd", lr=1)
        trainer.step(gradient_of(1) | {"labels": np.float32([[1e-8]])})
        return -trainer.weights()["w"].item()

    assert change(1) == 0
    assert change(65536) == pytest.approx(1e-8, rel=1e-3)


@pytest.mark.parametrize("dynamic", [True, False])
def test_the_compiled_scaler_and_the_plain_one_agree(dynamic: bool) -> None:
    config = half(loss_scale=16, dynamic_loss_scale=dynamic)
    amp = AutoMixedPrecision(config, growth_interval=3, growth_factor=4)
    trainer, scales = product_trainer(amp), []
    for overflow in 0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0:
        trainer.step(gradient_of(np.inf if overflow else 1))
        amp.update_scale(overflow)
        assert trainer.loss_scale == amp.get_current_scale()
        scales.append(trainer.loss_scale)
    assert scales == ([16, 16, 8, 8, 8, 32, 32, 16, 8, 8, 8, 32] if dynamic else [16] * 12)


def test_too_many_skips_in_a_row_are_an_error() -> None:
    amp = AutoMixedPrecision(max_skips=3)
    trainer = product_trainer(amp)
    for value in np.nan, np.nan, 0, np.nan, np.nan:
        trainer.step(gradient_of(value))
        amp.update_scale(np.isnan(value))
    with pytest.raises(mt.Error, match=r"3 steps in a row were skipped.*'x' holds"):
        trainer.step(gradient_of(np.nan))
    with pytest.raises(mt.Error, match="3 steps in a row were skipped"):
        amp.update_scale(True)
    assert_same_bits(trainer.weights(), {"w": np.float32([[0.01]])})


def test_the_defaults() -> None:
    for scaler in LossScaler(), AutoMixedPrecision():
        scales = []
        for _ in range(2000):
            scales.append(scaler.get_current_scale())
            scaler.update_scale(False)
        assert set(scales) == {65536}
        assert scaler.get_current_scale() == 131072
        scaler.update_scale(True)
        assert scaler.get_current_scale() == 65536


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_plain_tensors(dtype: type) -> None:
    scaled = LossScaler().scale_loss(np.array(2, dtype))
    assert (scaled.dtype, scaled) == (np.float32, 131072)

    gradients = [np.array([24, 0], dtype), np.array([[32]], dtype)]
    unscaled = LossScaler(8).unscale_gradients(gradients)
    assert [g.tolist() for g in unscaled] == [[3, 0], [[4]]]
    clipped = AutoMixedPrecision(half(loss_scale=8)).unscale_gradients(gradients)
    np.testing.assert_allclose(np.concatenate(clipped, axis=None), [0.6, 0, 0.8], rtol=1e-6)

    assert LossScaler().check_gradients_finite(gradients)
    for bad in np.inf, np.nan:
        assert not LossScaler().check_gradients_finite([*gradients, np.array([1, bad], dtype)])


def test_the_scale_never_reaches_zero_or_infinity() -> None:
    scaler = LossScaler(growth_interval=1)
    for overflow in True, False:
        for _ in range(400):
            scaler.update_scale(overflow)
        assert scaler.get_current_scale() == (2.0**-126 if overflow else 2.0**127)
    with pytest.raises(mt.Error, match="the loss scale must be a float32 above 0, not 0"):
        LossScaler(0)


def test_a_filters_gradient_widens_the_image_and_not_its_windows() -> None:
    b = ModelBuilder()
    model = b.model(b.node("Conv", b.input("x", [2, 4, 9, 9]), b.constant(np.ones((8, 4, 3, 3)))))
    text = mt.inspect(mt.gradient(model, wrt="constant0", precision="fp16"), "kernels")
    assert "float32[2, 9, 9, 4]" in text
    assert "2, 7, 7]" not in text


@pytest.mark.parametrize("saved_with", [None, False])
def test_a_run_resumes_only_with_the_same_rounding(saved_with: bool | None, tmp_path: Path) -> None:
    def trainer(excess_precision: bool | None) -> mt.Trainer:
        return product_trainer(AutoMixedPrecision(half(excess_precision=excess_precision)))

    path = tmp_path / "run.npz"
    trainer(saved_with).save_checkpoint(path)
    trainer(saved_with is None).load_checkpoint(path)
    with pytest.raises(mt.Error, match="a different PrecisionConfig"):
        trainer(saved_with is not None).load_checkpoint(path)
