"""Where a processor multiplies bfloat16 faster, both passes of a gradient round their factors."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import ModelBuilder
from processors import running_on

import minitvm as mt
from minitvm.precision import PrecisionConfig


def rounded(x: np.ndarray) -> np.ndarray:
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def encoder() -> onnx.ModelProto:
    """A strided convolution, attention among its pixels, and a dense layer."""
    b = ModelBuilder()
    image = b.input("x", [4, 16, 12, 12])
    pixels = b.node("Conv", image, b.weight(32, 16, 3, 3), strides=[2, 2], pads=[1] * 4)
    features = b.node("Reshape", pixels, b.constant([4, 32, 36], np.int64))
    tokens = b.node("Transpose", features, perm=[0, 2, 1])
    scores = b.node("Mul", b.node("MatMul", tokens, features), b.constant(0.125))
    mixed = b.node("MatMul", b.node("Softmax", scores), tokens)
    return b.model(b.node("Tanh", b.node("MatMul", mixed, b.weight(32, 24))))


def gradient_of(model: onnx.ModelProto, **options: object) -> mt.Graph:
    weights = [each.name for each in model.graph.initializer if len(each.dims) > 1]
    return mt.gradient(model, ["x", *weights], **options)


@pytest.mark.parametrize("precision", ["bf16", "auto"])
@pytest.mark.parametrize(
    ("target", "instruction"), [("znver4", "vdpbf16ps"), ("neoverse-v1", "bfdot")]
)
def test_every_product_uses_the_instruction(precision: str, target: str, instruction: str) -> None:
    graph = gradient_of(encoder(), precision=precision, target=target)
    kernels = mt.inspect(graph, "kernels", target=target)
    products = 3 + 7 + 3  # the convolution's, attention's and the dense layer's
    assert len(re.findall(f"tensorize .* {instruction}", kernels)) == products
    assert not re.search(r"add= mul\(in\d", kernels)


def test_without_excess_precision_the_activations_are_rounded_too() -> None:
    config = PrecisionConfig.named("bf16")
    usual = gradient_of(encoder(), precision=config, target="znver4").text()
    config.excess_precision = False
    strict = gradient_of(encoder(), precision=config, target="znver4").text()
    assert strict != usual
    assert strict == gradient_of(encoder(), precision="bf16", target="x86-64-v3").text()


@running_on("znver4", "x86-64-v3")
def test_only_factors_and_their_gradients_are_rounded(target: str) -> None:
    b, random = ModelBuilder(), np.random.default_rng(0)
    x, w, bias, slope = (
        np.float32(random.integers(-999, 1000, shape) / 256)
        for shape in [(21, 32), (32, 16), (16,), (21, 16)]
    )
    weights = b.constant(w, name="w"), b.constant(bias, name="bias")
    model = b.model(
        b.node(
            "Mul", b.node("Gemm", b.input("x", ["n", 32]), *weights), b.input("slope", ["n", 16])
        )
    )
    graph = mt.gradient(model, ["x", "w", "bias"], precision="bf16", target="znver4")
    _, dx, dw, dbias = mt.compile(graph, target=target).run({"x": x, "slope": slope})
    np.testing.assert_array_equal(dx, rounded(rounded(slope) @ rounded(w).T))
    np.testing.assert_array_equal(dw, rounded(rounded(x).T @ rounded(slope)))
    np.testing.assert_array_equal(dbias, slope.sum(0))


@running_on("znver4", "x86-64-v3")
def test_the_gradients_are_near_those_in_float32(target: str) -> None:
    feed = {"x": np.random.default_rng(0).standard_normal((4, 16, 12, 12), np.float32)}
    narrow = gradient_of(encoder(), precision="bf16", target="znver4")
    actual = mt.compile(narrow, target=target).run(feed)
    for got, wanted in zip(actual, mt.compile(gradient_of(encoder())).run(feed), strict=True):
        assert 1e-4 < np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 2e-2


@running_on("znver4")
def test_a_convolution_by_winograds_method(target: str) -> None:
    b = ModelBuilder()
    y = b.node("Conv", b.input("x", [8, 64, 16, 16]), b.weight(128, 64, 3, 3), pads=[1] * 4)
    model = b.model(b.node("Mul", y, b.input("slope", [8, 128, 16, 16])))
    narrow = gradient_of(model, precision="bf16", target=target)
    kernels = mt.inspect(narrow, "kernels", target=target)
    assert "winograd" in kernels
    assert "vdpbf16ps" in kernels
    random = np.random.default_rng(0)
    feed = {
        name: random.standard_normal((8, channels, 16, 16), np.float32)
        for name, channels in [("x", 64), ("slope", 128)]
    }
    actual = mt.compile(narrow, target=target).run(feed)
    for got, wanted in zip(actual, mt.compile(gradient_of(model)).run(feed), strict=True):
        assert np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 2e-2


@running_on("znver4")
def test_training_is_nearer_to_float32_than_with_narrow_activations(target: str) -> None:
    def changes(precision: object) -> np.ndarray:
        model, random = encoder(), np.random.default_rng(0)
        options = {"optimizer": "sgd", "lr": 0.1, "clip_norm": 1, "target": target}
        trainer = mt.Trainer(model, loss="mse", precision=precision, **options)
        first = trainer.weights()
        for _ in range(3):
            x, y = (random.standard_normal(s, np.float32) for s in [(4, 16, 12, 12), (4, 36, 24)])
            trainer.step({"x": x, "labels": y})
        return np.concatenate([(w - first[name]).ravel() for name, w in trainer.weights().items()])

    strict = PrecisionConfig.named("bf16")
    strict.excess_precision = False
    wide = changes("fp32")
    errors = [np.linalg.norm(changes(x) - wide) / np.linalg.norm(wide) for x in ("bf16", strict)]
    assert 1e-4 < errors[0] < errors[1] < 0.1
