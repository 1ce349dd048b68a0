"""Pretrained models in mixed precision, against ONNX Runtime's float32."""

from collections.abc import Callable

import embeddings
import models
import numpy as np
import onnx_models
import pytest

import minitvm as mt


@pytest.mark.parametrize("precision", ["fp16", "bf16", "auto", "measured"])
def test_minilm_keeps_its_embeddings(precision: str) -> None:
    models.fetch("minilm")
    path, feed = models.path("minilm"), embeddings.inputs()
    config = mt.precision.PrecisionConfig.named(precision)
    config.samples = [{name: array[::2] for name, array in feed.items()}]
    (actual,) = mt.compile(path, precision=config).run(feed)
    (expected,) = onnx_models.onnx_runtime(path).run(None, feed)
    assert not np.array_equal(actual, mt.compile(path).run(feed)[0])
    assert embeddings.cosines(actual, expected, feed).min() >= 0.999


def test_distilgpt2_is_compiled_once_for_any_step() -> None:
    models.fetch(models.DECODER)
    path = models.path(models.DECODER)
    executable, oracle = mt.compile(path), onnx_models.onnx_runtime(path)
    for size in ((1, 1, models.CACHED_TOKENS), (1, 9, 0), (3, 2, 17)):
        feed = models.decoder_inputs(*size)
        feed["attention_mask"][1:, :5] = 0
        onnx_models.assert_close(executable.run(feed), oracle.run(None, feed))


def test_distilgpt2_in_float16_writes_what_float32_does() -> None:
    def generate(run: Callable[[onnx_models.Feed], list[np.ndarray]]) -> list[int]:
        feed = models.decoder_inputs(1, 4, 0)
        feed["input_ids"] = np.int64([[464, 3139, 286, 4881]])  # "The capital of France"
        tokens = []
        for length in range(5, 21):
            logits, *cache = run(feed)
            tokens.append(int(logits[0, -1].argmax()))
            values = [np.int64([tokens[-1:]]), np.ones((1, length), np.int64), *cache]
            feed = dict(zip(feed, values, strict=True))
        return tokens

    models.fetch(models.DECODER)
    path = models.path(models.DECODER)
    oracle = onnx_models.onnx_runtime(path)
    expected = generate(lambda feed: oracle.run(None, feed))
    assert generate(mt.compile(path, precision="fp16").run) == expected
