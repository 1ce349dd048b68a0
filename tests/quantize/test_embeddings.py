"""Judging an encoder, whose output holds vectors and not scores."""

import numpy as np
import pytest
from onnx_models import ModelBuilder, transformer, transformer_inputs

import minitvm as mt
from minitvm.precision import Quantization


def test_agreement_is_the_mean_cosine() -> None:
    model, data = transformer(), transformer_inputs(8, 5)
    report = Quantization(embeddings=True, weight_bits=3).quantize(model, data)
    assert report.judged_samples == 8
    (exact,), (rounded,) = (mt.compile(each).run(data) for each in (model, report.graph))
    lengths = np.linalg.norm(exact, axis=-1) * np.linalg.norm(rounded, axis=-1)
    cosine = np.mean(np.sum(exact * rounded, axis=-1) / lengths)
    assert cosine < 0.999
    assert report.agreement == pytest.approx(100 * cosine, abs=1e-3)
    assert not any("embeddings" in note for note in report.notes)
    assert any("embeddings" in note for note in Quantization().quantize(model, data).notes)


def test_an_output_without_vectors_is_refused() -> None:
    b = ModelBuilder()
    scores = b.node("MatMul", b.input("x", ["batch", 4]), b.weight(4, 3))
    model = b.model(b.node("ArgMax", scores, axis=1))
    with pytest.raises(mt.Error, match=r"int64.* holds no embeddings"):
        mt.quantize(model, {"x": np.ones((4, 4), np.float32)}, max_drop=1, embeddings=True)
