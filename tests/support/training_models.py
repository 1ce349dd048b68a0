"""Small models to train, and the same training in NumPy."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import numpy_helper
from onnx_models import ModelBuilder

import minitvm as mt

Arrays = dict[str, np.ndarray]

FEATURES, HIDDEN, CLASSES = 5, 19, 3


def perceptron(
    dtype: DTypeLike = np.float64, batch: int | str = "batch", *ending: str
) -> onnx.ModelProto:
    """tanh(x @ first.w + first.b) @ last.w + last.b, and then the operators in `ending`."""
    b, random = ModelBuilder(), np.random.default_rng(1)

    def linear(x: str, name: str, *shape: int) -> str:
        weight = b.constant(random.normal(0, 0.5, shape), dtype, f"{name}.w")
        bias = b.constant(random.normal(0, 0.5, shape[1]), dtype, f"{name}.b")
        return b.node("Gemm", x, weight, bias, output=name)

    x = linear(b.input("x", [batch, FEATURES], dtype), "first", FEATURES, HIDDEN)
    x = linear(b.node("Tanh", x), "last", HIDDEN, CLASSES)
    for op in ending:
        x = b.node(op, x)
    return b.model(x)


def regularised(batch: int | str = "batch") -> onnx.ModelProto:
    """A convolution, batch normalisation, dropout and a classifier."""
    b, random = ModelBuilder(), np.random.default_rng(2)
    x = b.node(
        "Conv",
        b.input("x", [batch, 3, 6, 6]),
        b.constant(random.normal(0, 0.3, (4, 3, 3, 3)), name="conv"),
    )
    firsts = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
    norm = [b.constant(np.full(4, first), name=f"norm.{name}") for name, first in firsts.items()]
    x = b.node("Flatten", b.node("Relu", b.node("BatchNormalization", x, *norm)))
    x = b.node("Dropout", x, b.constant(0.25))
    return b.model(
        b.node("MatMul", x, b.constant(random.normal(0, 0.1, (64, CLASSES)), name="head"))
    )


def weights_of(model: onnx.ModelProto) -> Arrays:
    return {each.name: numpy_helper.to_array(each).copy() for each in model.graph.initializer}


def samples(count: int, dtype: DTypeLike = np.float64) -> Arrays:
    """For `perceptron`, with labels that can be learnt."""
    x = np.random.default_rng(count).standard_normal((count, FEATURES)).astype(dtype)
    return {"x": x, "labels": x[:, :CLASSES].argmax(axis=1)}


def images(count: int) -> Arrays:
    """For `regularised`."""
    x = np.random.default_rng(count).standard_normal((count, 3, 6, 6), np.float32)
    return {"x": x, "labels": x.mean(axis=(2, 3)).argmax(axis=1)}


def batches(data: Mapping[str, np.ndarray], size: int) -> Iterator[Arrays]:
    for first in range(0, len(data["x"]), size):
        yield {name: array[first : first + size] for name, array in data.items()}


def loss_and_gradients(
    w: Arrays, batch: Arrays, loss: str = "cross-entropy"
) -> tuple[float, Arrays]:
    """The loss and the gradients of `perceptron`."""
    x, labels = batch["x"], batch["labels"]
    hidden = np.tanh(x @ w["first.w"] + w["first.b"])
    out = hidden @ w["last.w"] + w["last.b"]
    if loss == "cross-entropy":
        wanted = np.eye(CLASSES)[labels] if labels.ndim == 1 else labels
        p = np.exp(out) / np.exp(out).sum(axis=1, keepdims=True)
        value, slope = -np.sum(wanted * np.log(p)) / len(x), (p - wanted) / len(x)
    elif loss == "binary-cross-entropy":
        p = 1 / (1 + np.exp(-out))
        value = -np.mean(labels * np.log(p) + (1 - labels) * np.log(1 - p))
        slope = (p - labels) / out.size
    else:
        value, slope = np.mean((out - labels) ** 2), 2 * (out - labels) / out.size
    inner = slope @ w["last.w"].T * (1 - hidden**2)
    gradients = x.T @ inner, inner.sum(axis=0), hidden.T @ slope, slope.sum(axis=0)
    return value, dict(zip(w, gradients, strict=True))


class Optimizer:
    """The algorithms that PyTorch documents, with a Trainer's names for their options."""

    def __init__(self, weights: Arrays, **options: float | str) -> None:
        self.weights = {name: weight.astype(np.float64) for name, weight in weights.items()}
        self._options = options
        self._moments = {name: [0.0, 0.0] for name in weights}
        self._steps = 0

    def step(self, gradients: Arrays) -> None:
        get = self._options.get
        kind, lr, momentum = get("optimizer", "adam"), get("lr", 1e-3), get("momentum", 0)
        decay = get("weight_decay", 0.01 if kind == "adamw" else 0)
        beta1, beta2 = get("beta1", 0.9), get("beta2", 0.999)
        norm = np.sqrt(sum(np.sum(g**2) for g in gradients.values()))
        self._steps += 1
        for name, g in gradients.items():
            w, moments = self.weights[name], self._moments[name]
            g = g * min(1, get("clip_norm", np.inf) / (norm + 1e-6))
            if kind == "adamw":
                w *= 1 - lr * decay
            else:
                g = g + decay * w
            if kind == "sgd":
                moments[0] = momentum * moments[0] + g
                w -= lr * (g + momentum * moments[0] if get("nesterov") else moments[0])
            else:
                moments[0] = beta1 * moments[0] + (1 - beta1) * g
                moments[1] = beta2 * moments[1] + (1 - beta2) * g**2
                spread = np.sqrt(moments[1] / (1 - beta2**self._steps)) + get("epsilon", 1e-8)
                w -= lr * moments[0] / (1 - beta1**self._steps) / spread


def assert_near(actual: Arrays, expected: Arrays, tolerance: float = 1e-10) -> None:
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=tolerance, err_msg=name)


def assert_same_bits(actual: Arrays, expected: Arrays) -> None:
    assert {name: array.tobytes() for name, array in actual.items()} == {
        name: array.tobytes() for name, array in expected.items()
    }


def traced_trainer(data: Arrays, limit: float = 5) -> mt.Trainer:
    """Neither its model nor its loss comes from a file."""
    w = np.full((data["x"].shape[1], 1), 0.1, np.float32)

    def model(w: mt.Tracer, x: mt.Tracer) -> mt.Tracer:
        return mt.clip(x @ w, -limit, limit)

    def loss(y: mt.Tracer, labels: mt.Tracer) -> mt.Tracer:
        return mt.mean(mt.clip(y[:, 0] - labels, -limit, limit) ** 2)

    graph = mt.jit(model).graph(w, mt.ArrayType(("batch", len(w)), "float32"))
    return mt.Trainer(graph, weights={"w": w}, loss=loss, lr=0.05)
