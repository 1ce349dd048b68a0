"""Trains a small convolutional network on Fashion-MNIST, from random weights.

It needs the `onnx` package, and the data from `apt install dataset-fashion-mnist`. Fashion-MNIST is
by H. Xiao, K. Rasul and R. Vollgraf, of Zalando Research.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import onnx

import minitvm as mt

FOLDER = Path("/usr/share/datasets/fashion-mnist")
MEAN, DEVIATION = 0.286, 0.353  # of the training pixels
NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
fashion (float[batch, 1, 28, 28] image) => (float[batch, 10] logits) {
    a = Conv <pads = [1, 1, 1, 1]> (image, conv1_weight, conv1_bias)
    b = Relu (a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Conv <pads = [1, 1, 1, 1]> (c, conv2_weight, conv2_bias)
    e = Relu (d)
    f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
    g = Flatten (f)
    h = Gemm <transB = 1> (g, dense1_weight, dense1_bias)
    i = Relu (h)
    logits = Gemm <transB = 1> (i, dense2_weight, dense2_bias)
}
"""
LAYERS = {
    "conv1": (32, 1, 3, 3),
    "conv2": (64, 32, 3, 3),
    "dense1": (128, 64 * 7 * 7),
    "dense2": (10, 128),
}


def untrained(seed: int = 0) -> onnx.ModelProto:
    """The weights are drawn from the distribution that PyTorch's layers start with."""
    model, random = onnx.parser.parse_model(NETWORK), np.random.default_rng(seed)
    for layer, shape in LAYERS.items():
        bound = np.prod(shape[1:]) ** -0.5
        for part, size in ("weight", shape), ("bias", shape[0]):
            values = np.float32(random.uniform(-bound, bound, size))
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"{layer}_{part}"))
    return model


def read(part: str, standardise: bool = True) -> dict[str, np.ndarray]:
    """The part "train" or "t10k", with pixels of mean 0 and deviation 1, or else from 0 to 1."""
    if not FOLDER.is_dir():
        raise SystemExit(f"{FOLDER} is missing: install Debian's dataset-fashion-mnist")

    def array(name: str, header: int) -> np.ndarray:
        packed = (FOLDER / f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    pixels = array("images-idx3", 16).reshape(-1, 1, 28, 28) / np.float32(255)
    return {
        "image": (pixels - MEAN) / DEVIATION if standardise else pixels,
        "labels": array("labels-idx1", 8).astype(np.int64),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["fp32", "fp16", "bf16"], default="fp32")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("-o", "--output", default="fashion.onnx")
    arguments = parser.parse_args()

    trainer = mt.Trainer(untrained(), optimizer="adam", lr=1e-3, precision=arguments.precision)
    trainer.fit(read("train"), eval=read("t10k"), epochs=arguments.epochs, batch_size=64)
    trainer.graph().save(arguments.output)


if __name__ == "__main__":
    main()
