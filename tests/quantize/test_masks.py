"""A mask in a weight costs the values beside it no precision."""

import numpy as np
import pytest
from onnx_models import parsed

import minitvm as mt
from minitvm.precision import Quantization

SIDE = 72
RANDOM = np.random.default_rng(0)
W = RANDOM.normal(0, 0.1, (SIDE, SIDE))
X = RANDOM.standard_normal((SIDE, SIDE), np.float32)
MASKS = [-100, -1e4, np.finfo(np.float32).min, -np.inf]
MODES = ["static", "dynamic", "weight-only"]


def softmax(x: np.ndarray) -> np.ndarray:
    exp = np.exp(x - x.max(1, keepdims=True))
    return exp / exp.sum(1, keepdims=True)


def masked_table(mask: float) -> np.ndarray:
    return np.random.default_rng(1).normal(size=(SIDE, SIDE)) + np.where(np.tri(SIDE), 0, mask)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("mask", MASKS)
def test_a_table(mask: float, mode: str) -> None:
    text = """(float[n,72] x, int64[n] rows) => (float[n,72] y) {
        p = MatMul(x, w) bias = Gather(table, rows) q = Add(p, bias) y = Softmax(q)}"""
    table, feed = masked_table(mask), {"x": X, "rows": np.arange(SIDE)}
    (actual,) = mt.compile(mt.quantize(parsed(text, w=W, table=table), feed, mode)).run(feed)
    np.testing.assert_allclose(actual, softmax(X @ W + table), atol=0.015)


def test_a_product_with_a_mask_stays_float_and_the_report_says_why() -> None:
    text = """(float[n,72] x, float[n,72] hot) => (float[n,72] y) {
        p = MatMul(x, w) bias = MatMul(hot, table) q = Sub(p, bias) y = Softmax(q)}"""
    table, feed = masked_table(1e4), {"x": X, "hot": np.eye(SIDE, dtype=np.float32)}
    report = Quantization().quantize(parsed(text, w=W, table=table), feed)
    assert [layer.type for layer in report.layers] == ["int8", "float32"]
    assert "mask" in report.layers[1].reason
    (actual,) = mt.compile(report.graph).run(feed)
    np.testing.assert_allclose(actual, softmax(X @ W - table), atol=0.015)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("mask", MASKS[2:])
def test_a_bias(mask: float, mode: str) -> None:
    text = "(float[n,72] x) => (float[n,72] y) { p = Gemm(x, w, bias) y = Softmax(p) }"
    bias = masked_table(mask)[30]
    graph = mt.quantize(parsed(text, w=W, bias=bias), {"x": X}, mode, per_channel=False)
    np.testing.assert_allclose(mt.compile(graph)(X)[0], softmax(X @ W + bias), atol=0.015)


def test_large_and_heavy_tailed_weights_are_no_mask() -> None:
    text = "(int64[n] rows) => (float[n,72] y) { y = Gather(table, rows) }"
    for table in W * 1e5, abs(W) * 1e5, np.random.default_rng(0).standard_t(2, W.shape) * 20:
        graph = mt.quantize(parsed(text, table=table), mode="weight-only")
        error = abs(mt.compile(graph)(np.arange(SIDE))[0] - table)
        assert 0 < (error / abs(table).max(1, keepdims=True)).max() < 0.004
