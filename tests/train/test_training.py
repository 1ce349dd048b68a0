"""Losses, optimizers and the loop over data, against NumPy."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import ModelBuilder
from training_models import (
    CLASSES,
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

pytestmark = pytest.mark.usefixtures("folder")

SGD: dict[str, Any] = {"optimizer": "sgd", "lr": 0.1}


@pytest.mark.parametrize(
    "options",
    [
        SGD,
        SGD | {"momentum": 0.9, "weight_decay": 0.1},
        SGD | {"momentum": 0.8, "nesterov": True, "clip_norm": 0.9},
        {},
        {"lr": 0.02, "beta1": 0.5, "beta2": 0.9, "epsilon": 1e-3, "weight_decay": 0.1},
        {"optimizer": "adamw", "lr": 0.02},
    ],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-6)])
def test_optimizers(options: dict[str, Any], dtype: type, tolerance: float) -> None:
    model = perceptron(dtype)
    trainer, reference = mt.Trainer(model, **options), Optimizer(weights_of(model), **options)
    for batch in batches(samples(48, dtype), 8):
        loss, gradients = loss_and_gradients(reference.weights, batch)
        reference.step(gradients)
        assert trainer.step(batch) == pytest.approx(loss, rel=1e-5)
    assert_near(trainer.weights(), reference.weights, tolerance)


@pytest.mark.parametrize(
    ("loss", "ending"),
    [
        ("cross-entropy", ()),
        ("cross-entropy", ("Softmax",)),
        ("cross-entropy", ("LogSoftmax",)),
        ("binary-cross-entropy", ()),
        ("binary-cross-entropy", ("Sigmoid", "Flatten")),
        ("mse", ()),
    ],
)
def test_losses_see_past_a_final_softmax_or_sigmoid(loss: str, ending: tuple[str, ...]) -> None:
    model = perceptron(np.float64, "batch", *ending)
    batch = samples(7) | {"labels": np.random.default_rng(0).dirichlet(np.ones(CLASSES), 7)}
    trainer, reference = mt.Trainer(model, loss=loss, **SGD), Optimizer(weights_of(model), **SGD)
    value, gradients = loss_and_gradients(reference.weights, batch, loss)
    reference.step(gradients)
    assert trainer.evaluate(batch).loss == pytest.approx(value)
    assert trainer.step(batch) == pytest.approx(value)
    assert_near(trainer.weights(), reference.weights)


def test_classes_may_lie_along_the_second_axis() -> None:
    b = ModelBuilder()
    model = b.model(b.node("Conv", b.input("x", ["batch", 2, 4, 5]), b.weight(3, 2, 1, 1)))
    random = np.random.default_rng(0)
    x, labels = random.standard_normal((6, 2, 4, 5), np.float32), random.integers(0, 3, (6, 4, 5))
    (logits,) = onnx_models.onnx_runtime(model).run(None, {"x": x})
    chosen = np.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    metrics = mt.Trainer(model).evaluate({"x": x, "labels": labels})
    assert metrics.loss == pytest.approx(np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen), 1e-5)
    assert metrics.accuracy == pytest.approx(np.mean(logits.argmax(axis=1) == labels))
    one_hot = np.moveaxis(np.eye(3, dtype=bool)[labels], -1, 1)
    assert mt.Trainer(model).evaluate({"x": x, "labels": one_hot}).loss == pytest.approx(
        metrics.loss
    )


def test_a_loss_of_the_users_own() -> None:
    batch = samples(6) | {"labels": np.ones((6, CLASSES))}
    reference = Optimizer(weights_of(perceptron()), **SGD)
    reference.step(loss_and_gradients(reference.weights, batch, "mse")[1])

    def squares(last: Any, labels: Any) -> Any:
        return (last - labels) ** 2

    def whole(x: Any, labels: Any, w: Any) -> Any:
        return squares(mt.load(perceptron())(x, **w)[0], labels)

    first = weights_of(perceptron())
    rows = mt.ArrayType(("rows", CLASSES), np.float64)
    built = mt.jit(whole).graph(batch["x"], batch["labels"], first)
    names = dict(zip(sorted(first), [info.name for info in built.inputs[2:]], strict=True))
    for trainer in [
        mt.Trainer(perceptron(), loss=squares, **SGD),
        mt.Trainer(perceptron(), loss=mt.jit(squares).graph(rows, rows), **SGD),
        mt.Trainer(built, loss="output", weights={names[k]: w for k, w in first.items()}, **SGD),
    ]:
        trainer.step(batch)
        weights = trainer.weights()
        assert_near({k: weights.get(k, weights.get(names[k])) for k in first}, reference.weights)


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1, 1]),
        (
            {"schedule": "linear", "warmup_steps": 2, "decay_steps": 6},
            [0.5, 1, 1, 0.75, 0.5, 0.25, 0],
        ),
        ({"schedule": "cosine", "decay_steps": 3}, [1, 0.75, 0.25, 0, 0]),
        ({"schedule": "step", "decay_steps": 2, "gamma": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
    ],
)
def test_schedules(options: dict[str, Any], factors: list[float]) -> None:
    trainer, batch = mt.Trainer(perceptron(), **SGD, **options), samples(8)
    weights = weights_of(perceptron())
    for factor in factors:
        assert trainer.lr == pytest.approx(0.1 * factor)
        trainer.step(batch)
        for name, gradient in loss_and_gradients(weights, batch)[1].items():
            weights[name] -= 0.1 * factor * gradient
    assert_near(trainer.weights(), weights)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (perceptron(), {"batch_size": 8}),
        (perceptron(), {"batch_size": 4, "accumulate": 2}),
        (perceptron(batch=1), {"batch_size": 8}),
    ],
    ids=["whole", "accumulated", "fixed batch"],
)
def test_an_epoch_with_a_short_last_batch(model: onnx.ModelProto, options: dict[str, int]) -> None:
    data, reference = samples(21), Optimizer(weights_of(model), lr=0.01, clip_norm=1)
    total = 0.0
    for batch in batches(data, 8):
        loss, gradients = loss_and_gradients(reference.weights, batch)
        reference.step(gradients)
        total += loss * len(batch["x"])
    trainer = mt.Trainer(model, lr=0.01, clip_norm=1, accumulate=options.get("accumulate", 1))
    history = trainer.fit(data, batch_size=options["batch_size"], shuffle=False, eval=samples(11))
    assert_near(trainer.weights(), reference.weights)
    (epoch,) = history.epochs
    assert epoch.loss == pytest.approx(total / 21)
    assert epoch.eval.loss == pytest.approx(loss_and_gradients(reference.weights, samples(11))[0])


def test_shuffling_meets_each_sample_once_an_epoch() -> None:
    b = ModelBuilder()
    model = b.model(b.node("Mul", b.input("x", ["batch", 1]), b.constant([1])))
    data = {"x": np.arange(50, dtype=np.float32)[:, None]}

    def orders(seed: int) -> np.ndarray:
        trainer = mt.Trainer(model, loss=model.graph.output[0].name, lr=0, seed=seed)
        return np.reshape(trainer.fit(data, batch_size=1, epochs=2).losses, (2, 50))

    first, second = orders(0)
    assert sorted(first) == sorted(second) == list(range(50))
    assert abs(np.corrcoef([first, second, range(50), orders(1)[0]]) - np.eye(4)).max() < 0.5


def test_frozen_weights_stay_and_cost_nothing() -> None:
    batch, model = samples(8), perceptron()
    gradients = loss_and_gradients(weights_of(model), batch)[1]
    reference = Optimizer(weights_of(model), optimizer="adamw")
    reference.step({name: gradients[name] for name in ("last.w", "last.b")})

    def flops(**options: Any) -> float:
        mt.Trainer(model, **options).save_library("step.so", batch)
        step = mt.load_library("step.so")
        inputs = {info.name: np.zeros(info.shape, info.dtype) for info in step.inputs}
        kernels = mt.bench(step, inputs, profile=True, seconds=0).kernels
        return sum(kernel.flops for kernel in kernels if "Gemm_0" in kernel.sources)

    for options in {"freeze": "first.*"}, {"only": ["l??t.*"]}:
        trainer = mt.Trainer(model, optimizer="adamw", **options)
        trainer.step(batch)
        trainer.graph().save("trained.onnx")
        assert_near(weights_of(onnx.load("trained.onnx")), reference.weights)
    assert flops(freeze="first.*") < 0.6 * flops()


def test_the_trained_model_keeps_its_structure_and_has_learnt() -> None:
    model, data = perceptron(np.float32, "batch", "Softmax"), samples(500, np.float32)
    mt.train(model, data, epochs=10, lr=0.02, schedule="cosine").save("trained.onnx")
    trained = onnx.load("trained.onnx")
    (scores,) = onnx_models.onnx_runtime(trained).run(None, {"x": data["x"]})
    assert np.mean(scores.argmax(axis=1) == data["labels"]) > 0.95
    for initializer in *trained.graph.initializer, *model.graph.initializer:
        initializer.ClearField("raw_data")
    assert trained == model


def test_a_formulas_numbers_are_not_trained() -> None:
    model = onnx_models.transformer()
    batch = dict(onnx_models.transformer_inputs(3, 7)) | {"labels": np.zeros((3, 7), np.int32)}
    trainer = mt.Trainer(model, lr=0.01)
    losses = [trainer.step(batch) for _ in range(10)]
    assert losses[-1] < losses[0] / 4
    floats = {name: w for name, w in weights_of(model).items() if w.dtype == np.float32}
    assert set(trainer.weights()) == {name for name, w in floats.items() if w.ndim}
    assert "being a scalar" in trainer.notes[0]


def test_narrow_weights_are_trained_in_float32() -> None:
    trainer = mt.Trainer(perceptron(np.float16), optimizer="sgd", lr=1e-5)
    trainer.step(samples(8, np.float16))
    first = weights_of(perceptron(np.float16))
    assert np.all(trainer.weights()["last.b"] != first["last.b"])
    trainer.graph().save("trained.onnx")
    assert_same_bits({"b": weights_of(onnx.load("trained.onnx"))["last.b"]}, {"b": first["last.b"]})


def test_the_same_bits_at_any_thread_count() -> None:
    def weights(threads: int, seed: int = 5) -> dict[str, np.ndarray]:
        trainer = mt.Trainer(regularised(), threads=threads, seed=seed, clip_norm=0.5)
        trainer.fit(images(2048), batch_size=1024)
        return trainer.weights()

    assert_same_bits(weights(1), weights(3))
    assert np.any(weights(1)["head"] != weights(1, seed=6)["head"])


def test_a_memory_limit_is_kept_and_changes_only_rounding() -> None:
    b = ModelBuilder()
    x = b.input("x", ["batch", 16])
    for _ in range(16):
        x = b.node("Tanh", b.node("MatMul", x, b.weight(16, 16)))
    model, random = b.model(x), np.random.default_rng(0)
    batch = {"x": random.standard_normal((512, 16), np.float32), "labels": np.arange(512) % 16}

    def run(**options: Any) -> tuple[int, dict[str, np.ndarray]]:
        trainer = mt.Trainer(model, **SGD, **options)
        trainer.step(batch)
        trainer.save_library(path := Path(f"step{len(options)}.so"), batch)
        return workspace_bytes(path), trainer.weights()

    most, expected = run()
    used, weights = run(memory_limit=most * 2 // 3)
    assert used <= most * 2 // 3
    assert_near(weights, expected, 1e-6)
    with pytest.raises(mt.Error, match="too low: the least possible is"):
        run(memory_limit=1000)


def workspace_bytes(library: Path) -> int:
    import ctypes

    info = getattr(ctypes.CDLL(str(library.resolve())), f"{library.stem}_info")
    info.restype = ctypes.POINTER(ctypes.c_int64)
    return info()[4]  # after three counts and two pointers


def test_a_checkpoint_in_the_middle_of_accumulating() -> None:
    def trainer() -> mt.Trainer:
        return mt.Trainer(regularised(), accumulate=2, warmup_steps=9)

    first, second = trainer(), trainer()
    data = list(batches(images(48), 8))
    for batch in data[:3]:
        first.step(batch)
    first.lr = 0.01
    first.save_checkpoint("state")
    second.step(data[0])
    second.load_checkpoint("state")
    assert [first.step(batch) for batch in data[3:]] == [second.step(batch) for batch in data[3:]]
    assert_same_bits(second.weights(), first.weights())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": -1}, "lr must be at least 0, not -1"),
        ({"lr": "fast"}, "lr cannot be 'fast'"),
        ({"optimizer": "lion"}, "no optimizer 'lion'; there are sgd, adam, adamw"),
        ({"momentum": 0.9}, "momentum is an option of sgd"),
        ({"loss": "hinge"}, "no loss 'hinge'"),
        ({"freeze": "frist.*"}, r"'frist.\*' matches no weight; the model has 'first.w'"),
        ({"freeze": "*"}, "nothing to train"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"resume": True}, "resume needs the path of a checkpoint"),
        ({"eval": {"x": np.ones((2, 5))}}, "evaluation, the data has no array 'labels'"),
        ({"loss": "mse"}, r"labels of a batch are int64\[10\] and the model's output is"),
    ],
)
def test_bad_options(options: dict[str, Any], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        mt.train(perceptron(), samples(10), **options)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": np.zeros(9, int)}, "'x' has 10 samples, and 'labels' has 9"),
        ({"labels": np.arange(10)}, "label 3 of sample 3 is out of range.*0 to 2"),
        ({"labels": -np.arange(10)}, "label -1 of sample 1 is out of range"),
        ({"x": np.zeros((0, 5))}, "'x' has no samples"),
        ({"x": np.zeros((10, 4))}, r"'x'.*shape"),
        ({"x": np.zeros((10, 5), np.uint8)}, "'x' is uint8, and must be float64"),
        ({"x": np.where(np.eye(10, 5, -7), np.nan, 0)}, "'x' holds .*, in sample 7"),
    ],
)
def test_bad_data_changes_no_weight(arrays: dict[str, np.ndarray], message: str) -> None:
    for trainer in mt.Trainer(perceptron()), mt.Trainer(perceptron(), accumulate=2):
        for learn in trainer.step, trainer.fit:
            with pytest.raises(mt.Error, match=message):
                learn(samples(10) | arrays)
        trainer.step(samples(10))
        trainer.flush()
        reference = Optimizer(weights_of(perceptron()))
        reference.step(loss_and_gradients(reference.weights, samples(10))[1])
        assert_near(trainer.weights(), reference.weights)


def test_a_fixed_batch_that_does_not_fit() -> None:
    with pytest.raises(mt.Error, match="fixes its batch at 4, which does not divide a batch of 2"):
        mt.train(perceptron(batch=4), samples(10))
    mt.train(perceptron(batch=4), samples(10), drop_last=True)
    with pytest.raises(mt.Error, match="batch normalisation needs all 8 samples at once"):
        mt.train(regularised(batch=1), images(8))
