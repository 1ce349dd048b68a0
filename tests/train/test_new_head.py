"""Giving a classifier a last layer for other classes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import ModelBuilder, assert_close, onnx_runtime
from PIL import Image
from training_models import images, regularised, weights_of

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

Head = Callable[[ModelBuilder, str], str]


def pooled(b: ModelBuilder, x: str) -> str:
    return b.node("Flatten", b.node("GlobalAveragePool", x))


HEADS: dict[str, Head] = {
    "gemm": lambda b, x: b.node("Gemm", pooled(b, x), b.weight(7, 8), b.weight(7), transB=1),
    "no bias": lambda b, x: b.node("Softmax", b.node("Gemm", pooled(b, x), b.weight(8, 7))),
    "product": lambda b, x: b.node(
        "Add", b.weight(7), b.node("MatMul", pooled(b, x), b.weight(8, 7))
    ),
    "convolution": lambda b, x: b.node(
        "Reshape",
        b.node("GlobalAveragePool", b.node("Conv", x, b.weight(7, 8, 1, 1), b.weight(7))),
        b.constant([-1, 7], np.int64),
    ),
}


def classifier(head: Head) -> onnx.ModelProto:
    b = ModelBuilder()
    body = b.constant(np.random.default_rng(0).standard_normal((8, 3, 1, 1)), name="body")
    return b.model(head(b, b.node("Conv", b.input("x", ["batch", 3, 6, 6]), body)))


@pytest.mark.parametrize("head", HEADS)
def test_only_the_new_layer_learns(head: str) -> None:
    model, data = classifier(HEADS[head]), images(64)
    mt.train(model, data, classes=3, only="new_head.*", epochs=60, lr=0.1).save("new.onnx")
    new = onnx.load("new.onnx")
    onnx.checker.check_model(new, full_check=True)
    weights = weights_of(new)
    assert set(weights) == {"body", "new_head.weight", "new_head.bias"}
    np.testing.assert_array_equal(weights["body"], weights_of(model)["body"])
    (scores,) = onnx_runtime(new).run(None, {"x": data["x"]})
    assert scores.shape == (64, 3)
    assert np.mean(scores.argmax(axis=1) == data["labels"]) > 0.9
    assert_close(mt.compile(new)(data["x"]), [scores])


def test_what_cannot_be_replaced_is_named() -> None:
    with pytest.raises(mt.Error, match=r"last layer: node 'Tanh_1' \(Tanh\)"):
        mt.Trainer(classifier(lambda b, x: b.node("Tanh", x)), classes=3)
    with pytest.raises(mt.Error, match="classes must be at least 1"):
        mt.Trainer(regularised(), classes=0)


@pytest.mark.parametrize("classes", [None, 2])
def test_a_folders_classes_are_said(classes: int | None) -> None:
    for name in ("dog", "cat"):
        Path("pets", name).mkdir(parents=True)
        Image.new("RGB", (6, 6)).save(f"pets/{name}/0.png")
    trainer = mt.Trainer(classifier(HEADS["gemm"]), classes=classes)
    trainer.fit("pets")
    assert "in the order cat, dog" in trainer.notes[-1]
    assert ("the model has 7" in trainer.notes[-1]) == (classes is None)
