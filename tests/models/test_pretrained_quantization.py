"""Pretrained models in int8, against ONNX Runtime's float32."""

import calibration
import embeddings
import models
import numpy as np
import onnx_models
import pytest
from quantized_models import integer_products

import minitvm as mt


@pytest.mark.parametrize("mode", ["static", "dynamic", "weight-only"])
def test_minilm_keeps_its_embeddings(mode: str) -> None:
    models.fetch("minilm")
    path, feed = models.path("minilm"), embeddings.inputs()
    graph = mt.quantize(path, calibration.sentences(), mode)
    assert integer_products(graph) == (0 if mode == "weight-only" else 48)
    (expected,) = onnx_models.onnx_runtime(path).run(None, feed)
    assert embeddings.cosines(mt.compile(graph).run(feed)[0], expected, feed).min() >= 0.99


def test_resnet18_sees_the_same_in_photographs() -> None:
    models.fetch("resnet18")
    path = models.path("resnet18")
    executable = mt.compile(
        mt.quantize(path, calibration.crops(calibration.CALIBRATION_PHOTOGRAPHS, 8))
    )
    oracle = onnx_models.onnx_runtime(path)
    for picture in calibration.crops(calibration.JUDGED_PHOTOGRAPHS, 3)["input"]:
        feed = {"input": picture[None]}
        assert oracle.run(None, feed)[0].argmax() in np.argsort(executable.run(feed)[0][0])[-5:]
