"""Giving a classifier a last layer for other classes, and an encoder a head."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import ModelBuilder, assert_close, onnx_runtime
from PIL import Image
from sequence_models import cross_entropy, features, initial, padded, sentences, tagger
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


POOLINGS = {"auto": lambda x: x.mean(0)[None], "first": lambda x: x[:1], "none": lambda x: x}


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_an_encoder_gets_a_head(pooling: str, opset: int) -> None:
    model, data = tagger("features"), sentences()
    model.opset_import[0].version = opset
    if pooling != "none":
        data["labels"] = [each[0] for each in data["labels"]]
    trainer = mt.Trainer(model, classes=7, pooling=pooling, only="new_head.*", lr=0.1)
    losses = trainer.fit(data, epochs=10, quiet=True).losses
    assert losses[-1] < 0.8 * losses[0]

    w = trainer.weights()
    rows = [POOLINGS[pooling](features(initial(model), ids)) for ids in data["input_ids"]]
    logits = np.concatenate(rows) @ w["new_head.weight"] + w["new_head.bias"]
    expected = cross_entropy(logits, np.hstack(data["labels"]))
    trainer.graph().save("new.onnx")
    onnx.checker.check_model("new.onnx", full_check=True)
    feed = padded(data)
    labels = feed.pop("labels")
    (scores,) = onnx_runtime(onnx.load("new.onnx")).run(["logits"], feed)
    assert cross_entropy(scores, labels) == pytest.approx(expected, rel=1e-5)
    assert trainer.step(data) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("shape", [(2, 5, 4), (2, 4)])
def test_traced_features_get_a_head(shape: tuple[int, ...]) -> None:
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    trainer = mt.Trainer(mt.jit(lambda x: mt.layer_norm(x)).graph(x), classes=3)
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    logits = normal.reshape(2, -1, 4).mean(1) @ trainer.weights()["new_head.weight"]
    loss = trainer.step({"x": x, "labels": np.arange(2)})
    assert loss == pytest.approx(cross_entropy(logits, np.arange(2)), rel=1e-5)


def test_pooling_that_is_unclear_is_refused() -> None:
    b = ModelBuilder()
    b.input("key_padding_mask", ["batch", "length"], bool)
    with pytest.raises(mt.Error, match="unclear which tokens 'key_padding_mask' hides"):
        mt.Trainer(b.model(b.node("Tanh", b.input("x", ["batch", "length", 4]))), classes=2)
    with pytest.raises(mt.Error, match=r"pooling needs an output .* not float32\[batch, 7\]"):
        mt.Trainer(classifier(HEADS["gemm"]), classes=2, pooling="mean")
    with pytest.raises(mt.Error, match="pooling needs classes"):
        mt.Trainer(tagger(), pooling="mean")


def test_what_cannot_be_replaced_is_named() -> None:
    with pytest.raises(mt.Error, match=r"last layer: node 'Tanh_1' \(Tanh\)"):
        mt.Trainer(classifier(lambda b, x: b.node("Tanh", x)), classes=3)
    quantized = mt.quantize(classifier(HEADS["gemm"]), images(8), mode="dynamic")
    with pytest.raises(mt.Error, match="cannot replace the last layer"):
        mt.Trainer(quantized, classes=3)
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
