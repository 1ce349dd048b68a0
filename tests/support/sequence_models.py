"""Small models of token sequences to train, and their losses in NumPy."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx_models import ModelBuilder
from training_models import Arrays

WORDS, WIDTH = 7, 4
TABLE, MIX, BIAS, COPY = "embed.weight", "onnx::MatMul_31", "block.0.mix.bias", "onnx::MatMul_32"
# The options of the stored checkpoints in tests/fixtures.
PARTWAY = {"optimizer": "sgd", "lr": 0.5, "accumulate": 2, "freeze": "block.*"}
LENGTHS = [3, 6, 1, 4, 6, 2, 5, 3, 2, 4]


def tagger(ending: str = "scores", obeys_mask: bool = True) -> onnx.ModelProto:
    """Each token sees the mean of all. It is named as PyTorch exports it, with tied embeddings.

    It ends in "scores" for each token, in their "mean", or in the "features" before them.
    """
    b, random = ModelBuilder(), np.random.default_rng(3)
    ids, mask = (b.input(n, ["batch", "length"], np.int64) for n in ("input_ids", "attention_mask"))
    table = random.normal(0, 0.7, (WORDS, WIDTH))
    x = b.node("Gather", b.constant(table, np.float64, TABLE), ids)
    flags = b.node("Cast", mask, to=onnx.TensorProto.DOUBLE)
    flags = b.node("Unsqueeze", flags, b.constant([2], np.int64))
    axes = b.constant([1], np.int64)

    def mean(x: str, keepdims: int) -> str:
        parts = b.node("Mul", x, flags), flags
        return b.node("Div", *(b.node("ReduceSum", p, axes, keepdims=keepdims) for p in parts))

    context = mean(x, 1) if obeys_mask else b.node("ReduceMean", x, axes=[1])
    mix = b.constant(random.normal(0, 0.7, (WIDTH, WIDTH)), np.float64, MIX)
    x = b.node("MatMul", x, mix, output="/block.0/mix/")
    x = b.node("Add", b.constant(random.normal(0, 0.7, WIDTH), np.float64, BIAS), x)
    x = b.node("Tanh", b.node("Add", x, context), output="features")
    if ending != "features":
        x = b.node("MatMul", x, b.constant(table.T, np.float64, COPY), output="/head/")
    model = b.model(mean(x, 0) if ending == "mean" else x)
    for node in model.graph.node:
        if node.op_type == "MatMul":
            node.name = node.output[0] + "MatMul"
    return model


def features(w: Arrays, ids: Sequence[int]) -> np.ndarray:
    x = w[TABLE][ids]
    return np.tanh(x @ w[MIX] + w[BIAS] + x.mean(0))


def scores(w: Arrays, ids: Sequence[int]) -> np.ndarray:
    return features(w, ids) @ w.get(COPY, w[TABLE].T)


def cross_entropy(logits: np.ndarray, labels: np.ndarray, ignored: int = -100) -> float:
    logits, labels = logits[labels != ignored], labels[labels != ignored]
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    return -logs[np.arange(len(labels)), labels].mean()


def tagging_loss(w: Arrays, data: dict) -> float:
    """The samples have no padding."""
    logits = np.concatenate([scores(w, ids) for ids in data["input_ids"]])
    return cross_entropy(logits, np.concatenate(data["labels"]))


def sentences(lengths: Sequence[int] = LENGTHS, ignoring: float = 0.3) -> dict[str, list]:
    """This share of the labels is ignored, but never a sample's first."""
    random = np.random.default_rng(len(lengths))
    ids = [random.integers(0, WORDS, n) for n in lengths]
    is_ignored = [(random.random(n) < ignoring) & (np.arange(n) > 0) for n in lengths]
    labels = [np.where(no, -100, (x + 1) % WORDS) for x, no in zip(ids, is_ignored, strict=True)]
    return {"input_ids": ids, "labels": labels}


def some(data: dict, which: slice) -> dict:
    return {name: samples[which] for name, samples in data.items()}


def padded(data: dict[str, list]) -> Arrays:
    def pad(rows: list[np.ndarray], fill: int) -> np.ndarray:
        length = max(map(len, rows))
        return np.array([np.pad(x, (0, length - len(x)), constant_values=fill) for x in rows])

    ids, labels = data["input_ids"], data["labels"]
    return {
        "input_ids": pad(ids, 0),
        "attention_mask": pad([x**0 for x in ids], 0),
        "labels": pad(labels, -100) if np.ndim(labels[0]) else np.array(labels),
    }


def in_file(data: dict[str, list]) -> Arrays:
    return {f"{name}/{i}": x for name, samples in data.items() for i, x in enumerate(samples)}


def descended(
    loss: Callable[[Arrays], float], w: Arrays, lr: float, names: Sequence[str] = ()
) -> Arrays:
    """One step of SGD on these weights or on all, by central differences."""

    def gradient(name: str) -> np.ndarray:
        nudges = 1e-6 * np.eye(w[name].size).reshape(-1, *w[name].shape)
        rises = [loss(w | {name: w[name] + d}) - loss(w | {name: w[name] - d}) for d in nudges]
        return np.reshape(rises, w[name].shape) / 2e-6

    return w | {name: w[name] - lr * gradient(name) for name in names or w}


def initial(model: onnx.ModelProto, is_tied: bool = True) -> Arrays:
    names = {TABLE, MIX, BIAS} | (set() if is_tied else {COPY})
    return {
        t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name in names
    }


def with_copy(w: Arrays) -> Arrays:
    return w | {COPY: w[TABLE].T}
