"""The benchmark's pretrained models against ONNX Runtime. Needs bench/setup.sh's environment."""

from pathlib import Path

import gpus
import models
import numpy as np
import onnx_models
import pytest
from onnx_models import assert_close, assert_identical

import minitvm as mt

# A published file is the same for both exporters.
FILES = {models.path(name, each): name for name in models.NAMES for each in models.EXPORTERS}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_matches_onnx_runtime_on_any_number_of_threads(path: Path) -> None:
    models.fetch(FILES[path])
    feed = models.inputs(FILES[path])
    outputs = mt.compile(path, threads=1).run(feed)
    assert_close(outputs, onnx_models.onnx_runtime(path).run(None, feed))
    for threads in (2, 5):
        assert_identical(mt.compile(path, threads=threads).run(feed), outputs)


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_matches_onnx_runtime_on_a_gpu(name: str) -> None:
    models.fetch(name)
    path, feed = models.path(name), models.inputs(name)
    outputs = mt.compile(path, target="opencl").run(feed)
    assert_close(outputs, onnx_models.onnx_runtime(path).run(None, feed))


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_assembles_for_cuda(name: str) -> None:
    models.fetch(name)
    assert gpus.spilled_bytes(models.path(name)) == 0


def test_minilm_is_compiled_once_for_any_batch_and_length() -> None:
    models.fetch("minilm")
    path = models.path("minilm")
    executable, oracle = mt.compile(path), onnx_models.onnx_runtime(path)
    random = np.random.default_rng(0)
    for size in ((1, 1), (1, 7), (3, 50), (8, 16), (2, 129), (1, 512)):
        feed = {
            "input_ids": random.integers(1000, 30000, size),
            "attention_mask": onnx_models.padding_mask(*size),
            "token_type_ids": random.integers(0, 2, size),
        }
        assert_close(executable.run(feed), oracle.run(None, feed))
