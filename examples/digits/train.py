"""Trains the demo's model with MiniTVM, and writes model.onnx and samples.npz beside this file.

It needs the `onnx` and `scikit-learn` packages. The data is scikit-learn's copy of "Optical
Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak, from the UCI Machine Learning
Repository (CC BY 4.0), with pixels scaled to [0, 1].
"""

from pathlib import Path

import numpy as np
import onnx
from sklearn.datasets import load_digits

import minitvm as mt

HERE = Path(__file__).parent
HELD_OUT = 360
SAMPLES = 32

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
digits (float[batch, 1, 8, 8] image) => (float[batch, 10] probabilities) {
    [conv1] a = Conv <pads = [1, 1, 1, 1]> (image, conv1_weight, conv1_bias)
    [relu1] b = Relu (a)
    [pool1] c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    [conv2] d = Conv <pads = [1, 1, 1, 1]> (c, conv2_weight, conv2_bias)
    [relu2] e = Relu (d)
    [pool2] f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
    [flatten] g = Flatten (f)
    [dense] logits = Gemm <transB = 1> (g, dense_weight, dense_bias)
    [softmax] probabilities = Softmax (logits)
}
"""
LAYERS = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "dense": (10, 32 * 2 * 2)}


def untrained(random: np.random.Generator) -> onnx.ModelProto:
    model = onnx.parser.parse_model(NETWORK)
    for layer, shape in LAYERS.items():
        weight = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        for part, values in ("weight", weight), ("bias", np.zeros(shape[0])):
            tensor = onnx.numpy_helper.from_array(np.float32(values), f"{layer}_{part}")
            model.graph.initializer.append(tensor)
    return model


def main() -> None:
    digits, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.target))

    def part(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"image": np.float32(digits.images[rows, None] / 16), "labels": digits.target[rows]}

    trained = mt.train(
        untrained(random),
        part(order[HELD_OUT:]),
        eval=part(order[:HELD_OUT]),
        epochs=30,
        optimizer="adamw",
        lr=5e-3,
        schedule="cosine",
    )
    trained.save(HERE / "model.onnx")
    np.savez(HERE / "samples.npz", **part(order[:SAMPLES]))


if __name__ == "__main__":
    main()
