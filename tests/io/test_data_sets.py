"""Data sets as people save them serve for training, evaluating, quantizing and running."""

from collections.abc import Callable

import numpy as np
import onnx
import pytest
from command import minitvm, refusal
from training_models import (
    CLASSES,
    Optimizer,
    assert_near,
    loss_and_gradients,
    perceptron,
    samples,
    weights_of,
)

import minitvm as mt
from minitvm.precision import Quantization

pytestmark = pytest.mark.usefixtures("folder")

MODEL, DATA = perceptron(np.float32), samples(12, np.float32)
LABELS, ONE_HOT = DATA["labels"], np.eye(CLASSES)[DATA["labels"]]
NAMES = np.array(["cat", "dog", "owl"])
UNUSED = {
    "names": NAMES,
    "files": NAMES.astype("S"),
    "settings": np.array({"seed": 1}),
    "taken": np.arange(12).astype("datetime64[D]"),
    "records": np.zeros(12, [("id", int), ("note", "U3")]),
    "spectrum": np.zeros(2, complex),
    "paths": np.full(100_000, "pictures/0.png"),
}


@pytest.mark.parametrize(
    "labels",
    [
        *(LABELS.astype(dtype) for dtype in (np.float64, np.float16, np.uint8)),
        *(LABELS.astype(dtype)[:, None] for dtype in (np.float32, np.int32)),
        *(ONE_HOT.astype(dtype) for dtype in (np.int64, np.uint8, bool)),
    ],
    ids=lambda labels: f"{labels.dtype}{labels.shape}",
)
def test_every_form_of_labels_means_the_same(labels: np.ndarray) -> None:
    data, reference = DATA | {"labels": labels}, Optimizer(weights_of(MODEL), optimizer="sgd")
    reference.step(loss_and_gradients(reference.weights, DATA)[1])
    trainer = mt.Trainer(MODEL, optimizer="sgd")
    (epoch,) = trainer.fit(data, eval=data, quiet=True).epochs
    assert_near(trainer.weights(), reference.weights, 1e-6)
    assert epoch.eval.loss == pytest.approx(loss_and_gradients(reference.weights, DATA)[0], 1e-5)
    accuracy = np.mean(mt.compile(MODEL)(DATA["x"])[0].argmax(1) == LABELS)
    assert Quantization().quantize(MODEL, data).before.accuracy == pytest.approx(100 * accuracy)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.where(np.arange(12) == 4, 0.5, LABELS), "label 0.5 of sample 4 is not the number of a"),
        (LABELS + 3.0, "of sample 0 is out of range"),
        (np.ones((12, 3), int), "sample 0 are not one-hot, as they mark 3 .* binary-cross-entropy"),
        (np.zeros((12, 3), bool), "not one-hot, as they mark 0 of 3"),
        (NAMES[LABELS], "'labels': .*<U3.* not supported"),
    ],
)
def test_labels_that_are_no_classes(labels: np.ndarray, message: str) -> None:
    np.savez("data.npz", x=DATA["x"], labels=labels)
    for data in "data.npz", DATA | {"labels": labels}:
        with pytest.raises(mt.Error, match=message):
            mt.train(MODEL, data)


@pytest.mark.parametrize("given", [str, np.load, lambda _: DATA | UNUSED])
def test_unused_arrays_may_hold_anything(given: Callable) -> None:
    np.savez("data.npz", **UNUSED, **DATA)
    data = given("data.npz")
    trained = mt.train(MODEL, data, eval=data, quiet=True)
    assert trained.text() == mt.train(MODEL, DATA, quiet=True).text()
    assert mt.quantize(MODEL, data).text() == mt.quantize(MODEL, DATA).text()


def test_so_they_may_in_a_batch_and_beside_the_inputs_of_a_run() -> None:
    assert mt.Trainer(MODEL).step(DATA | UNUSED) == mt.Trainer(MODEL).step(DATA)
    onnx.save(MODEL, "m.onnx")
    np.savez("data.npz", **UNUSED, **DATA)
    for argument in "data.npz", "x=data.npz":
        minitvm("run", "m.onnx", "-i", argument, "-o", "y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), mt.compile(MODEL)(DATA["x"])[0])
    np.savez("words.npz", x=NAMES)
    assert "array 'x': NumPy's type '<U3' (strings)" in refusal("run", "m.onnx", "-i", "words.npz")


def test_quantizing_needs_numbers_for_labels_only_under_a_budget() -> None:
    np.savez("data.npz", x=DATA["x"], labels=NAMES[LABELS])
    for data in "data.npz", np.load("data.npz"):
        assert mt.quantize(MODEL, data).text() == mt.quantize(MODEL, DATA).text()
        with pytest.raises(mt.Error, match=r"'labels': .*<U3"):
            mt.quantize(MODEL, data, max_drop=1)
