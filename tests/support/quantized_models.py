"""Helpers for judging quantized models."""

import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx_models import Feed, onnx_runtime
from onnxruntime import quantization

import minitvm as mt


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def as_proto(graph: mt.Graph) -> onnx.ModelProto:
    """The saved model, which must pass ONNX's checker."""
    with tempfile.TemporaryDirectory() as folder:
        graph.save(Path(folder) / "model.onnx")
        model = onnx.load(Path(folder) / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    return model


def as_written(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray]:
    """By ONNX Runtime, node for node, so that its own integer kernels stay out of it."""
    return onnx_runtime(model, as_written=True).run(None, feed)


def integer_products(model: onnx.ModelProto | mt.Graph) -> int:
    """How many products and convolutions are left that sum in int32, as a softmax of bytes does."""
    plain = r"= (?:conv|contract)\b.*accumulator=int32"
    online = rf'"softmax_product".*weights={onnx.TensorProto.UINT8}\b'
    return len(re.findall(f"{plain}|{online}", mt.inspect(model, "optimized")))


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
