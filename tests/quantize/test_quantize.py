"""Whole models are quantized, and ONNX Runtime agrees on what the result computes."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import Feed, ModelBuilder
from quantized_models import as_proto, as_written, integer_products, relative_error

import minitvm as mt
from minitvm.precision import (
    MixedPrecisionConverter,
    PrecisionConfig,
    PrecisionPolicy,
    Quantization,
)


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def checked(
    model: onnx.ModelProto, graph: mt.Graph, feed: Feed, most_error: float
) -> onnx.ModelProto:
    """The result is near the float model's, and nearer to what ONNX Runtime makes of the file."""
    saved = as_proto(graph)
    actual = mt.compile(graph).run(feed)[0]
    error = relative_error(actual, onnx_models.onnx_runtime(model).run(None, feed)[0])
    assert 1e-5 < error < most_error
    assert relative_error(actual, as_written(saved, feed)[0]) < error / 3
    assert onnx_models.onnx_runtime(saved).run(None, feed)[0].shape == actual.shape
    return saved


def dense(weights: np.ndarray, batch: int | str = "n") -> onnx.ModelProto:
    b = ModelBuilder()
    return b.model(b.node("MatMul", b.input("x", [batch, len(weights)]), b.constant(weights)))


def conv_and_dense() -> onnx.ModelProto:
    b = ModelBuilder()
    x = b.node(
        "Conv",
        b.input("x", ["n", 4, 6, 6]),
        b.weight(8, 2, 3, 3),
        b.weight(8),
        pads=[1] * 4,
        group=2,
    )
    x = b.node("Flatten", b.node("Relu", b.node("Conv", x, b.weight(5, 8, 3, 3), pads=[1] * 4)))
    return b.model(b.node("Gemm", x, b.weight(11, 180), b.weight(11), transB=1))


@pytest.mark.parametrize(
    ("settings", "most_error", "products"),
    [
        ({"dtype": "uint8", "per_channel": False, "calibration": "percentile"}, 0.04, 3),
        ({"symmetric_activations": True, "calibration": "least-error"}, 0.04, 3),
        ({"symmetric_weights": False, "calibration": "entropy"}, 0.2, 4),
        ({"weight_bits": 4}, 0.3, 3),
        ({"mode": "dynamic"}, 0.03, 3),
        ({"mode": "dynamic", "dtype": "uint8", "symmetric_activations": True}, 0.03, 3),
        ({"mode": "weight-only", "symmetric_weights": False}, 0.02, 0),
        ({"mode": "weight-only", "weight_bits": 4}, 0.3, 0),
    ],
)
def test_settings(settings: dict[str, Any], most_error: float, products: int) -> None:
    model, feed = conv_and_dense(), {"x": normal(100, 4, 6, 6)}
    graph = mt.quantize(model, feed, **settings)
    checked(model, graph, feed, most_error)
    assert integer_products(graph) == products


def test_a_cnn_stays_in_integers_between_its_layers() -> None:
    model, feed = onnx_models.cnn(), onnx_models.cnn_inputs(6)
    graph = mt.quantize(model, feed)
    saved = checked(model, graph, feed, 0.03)
    assert {node.domain for node in saved.graph.node} == {""}
    assert "BatchNormalization" not in {node.op_type for node in saved.graph.node}
    assert [each.name for each in saved.graph.output] == [each.name for each in model.graph.output]
    assert integer_products(graph) == 7
    # Floats are stored only by the kernels that give the two outputs.
    kernels = mt.inspect(graph, "kernels", dims={"batch": 1})
    stored = Counter(re.findall(r"output out: (\w+)", kernels))
    assert set(stored) == {"uint8", "float32"}
    assert stored["float32"] <= 3


def test_concatenation_stays_in_integers() -> None:
    b = ModelBuilder()
    x = b.input("x", ["n", 4, 5, 5])
    parts = [b.node("Relu", b.node("Conv", x, b.weight(8, 4, 1, 1, scale=s))) for s in (0.3, 0.5)]
    x = b.node("AveragePool", b.node("Concat", *parts, axis=1), kernel_shape=[2, 2])
    model, feed = b.model(b.node("Conv", x, b.weight(1, 16, 1, 1))), {"x": normal(8, 4, 5, 5)}
    graph = mt.quantize(model, feed)
    checked(model, graph, feed, 0.05)
    assert mt.inspect(graph, "kernels").count("output out: float32") == 1


@pytest.mark.parametrize("mode", ["static", "dynamic", "weight-only"])
def test_a_transformer(mode: str) -> None:
    model = onnx_models.transformer()
    graph = mt.quantize(model, onnx_models.transformer_inputs(16, 12), mode)
    saved = checked(model, graph, onnx_models.transformer_inputs(3, 7), 0.04)
    assert integer_products(graph) == (0 if mode == "weight-only" else 8)
    assert max(np.prod(w.dims) for w in saved.graph.initializer if w.data_type == 1) <= 100


def test_a_dynamic_result_does_not_depend_on_its_batch() -> None:
    executable, x = mt.compile(mt.quantize(conv_and_dense(), mode="dynamic")), normal(3, 4, 6, 6)
    x[1] *= 1000
    x[2] = 0
    (together,) = executable(x)
    assert np.isfinite(together).all()
    onnx_models.assert_identical(
        [np.concatenate([executable(row[None])[0] for row in x])], [together]
    )


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("bits", "share"), [(8, 0.3), (4, 0.2)])
def test_files_and_libraries_shrink(bits: int, share: float) -> None:
    model = dense(normal(768, 768))
    graph = mt.quantize(model, mode="weight-only", weight_bits=bits)
    graph.save("small.onnx")
    mt.compile(graph).save("small.so")
    for file in ("small.onnx", "small.so"):
        assert Path(file).stat().st_size < share * model.ByteSize()


def test_tied_weights_are_stored_once() -> None:
    b = ModelBuilder()
    table = b.weight(300, 32)
    x = b.node("Gather", table, b.input("tokens", ["n", 4], np.int64))
    model = b.model(b.node("MatMul", b.node("Tanh", x), b.node("Transpose", table)))
    feed = {"tokens": np.arange(40).reshape(10, 4)}
    saved = checked(model, mt.quantize(model, feed), feed, 0.03)
    assert [w.data_type for w in saved.graph.initializer if w.dims == [300, 32]] == [
        onnx.TensorProto.INT8
    ]


def test_smoothing_tames_an_outlying_channel() -> None:
    weights, x = normal(64, 16), normal(200, 64, seed=1)
    weights[5] /= 100
    x[:, 5] *= 100
    errors = [
        relative_error(
            mt.compile(mt.quantize(dense(weights), {"x": x}, smoothing=strength))(x)[0], x @ weights
        )
        for strength in (0, 0.5, None)
    ]
    assert max(errors[1:]) < errors[0] / 10


def test_bias_correction_removes_the_mean_error() -> None:
    weights, x = normal(64, 16), normal(100, 64, seed=1) + 5

    def mean_error(corrects: bool) -> float:
        graph = mt.quantize(dense(weights), {"x": x}, weight_bits=4, bias_correction=corrects)
        return np.abs((mt.compile(graph)(x)[0] - x @ weights).mean(0)).max()

    assert mean_error(True) < mean_error(False) / 50


def test_a_large_bias_beside_tiny_weights_survives() -> None:
    b = ModelBuilder()
    weights = np.float32([[1e-12, 0, 1]] * 4)
    model = b.model(
        b.node("Gemm", b.input("x", ["n", 4]), b.constant(weights), b.constant([50, -7, 0]))
    )
    x = normal(20, 4)
    np.testing.assert_allclose(
        mt.compile(mt.quantize(model, {"x": x}))(x)[0], x @ weights + [50, -7, 0], atol=0.05
    )


def test_a_fixed_batch_and_other_floats() -> None:
    model, x = dense(normal(8, 3), batch=4), normal(7, 8)
    checked(model, mt.quantize(model, {"x": np.float64(x)}), {"x": x[:4]}, 0.02)


@pytest.mark.parametrize(("opset", "bits"), [(9, 8), (11, 4)])
def test_an_old_opset_is_brought_up(opset: int, bits: int) -> None:
    clip = "Clip <min = -2.0> (b)" if opset < 11 else "Relu (b)"
    model = onnx.parser.parse_model(f"""
        <ir_version: 6, opset_import: ["": {opset}]>
        old (float[n, 4, 8] x) => (float[n, 1, 2] y) {{
            a = MatMul (x, w)
            b = Unsqueeze <axes = [1]> (a)
            c = {clip}
            d = Softmax <axis = 2> (c)
            e, f = Split <axis = 2> (d)
            y = ReduceMax <axes = [3], keepdims = 0> (f)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 6) / 4, "w"))
    feed = {"x": normal(9, 4, 8, seed=1)}
    saved = checked(model, mt.quantize(model, feed, weight_bits=bits), feed, 0.2)
    assert {"Softmax", "Split"} <= {node.op_type for node in saved.graph.node}


def test_a_graph_that_did_not_come_from_onnx() -> None:
    model, feed = conv_and_dense(), {"x": normal(20, 4, 6, 6)}
    graph = mt.quantize(mt.load(mt.load(model).text().encode()), feed)
    checked(model, graph, feed, 0.04)
    assert integer_products(graph) == 3


def test_the_policy() -> None:
    model, feed = conv_and_dense(), {"x": normal(20, 4, 6, 6)}
    config = PrecisionConfig(PrecisionPolicy.INT8_QUANTIZED, samples=[feed, feed])
    converter = MixedPrecisionConverter(config)
    converter.set_operation_precision("Gemm", "float32")
    graph = converter.convert_graph(model)
    checked(model, graph, feed, 0.04)
    assert integer_products(graph) == 2
    assert [node.weights for node in converter.explain(model)] == ["int8", "int8", "float32"]
    assert converter.get_recommended_precision("Conv") == "int8"
    dynamic = mt.compile(mt.quantize(model, mode="dynamic")).run(feed)
    onnx_models.assert_identical(mt.compile(model, precision="int8").run(feed), dynamic)
    with pytest.raises(mt.Error, match="quantization-aware training"):
        mt.gradient(model, precision="int8")


def test_the_share_that_is_calibrated_on() -> None:
    def counts(samples: int, **settings: Any) -> tuple[int, int]:
        report = Quantization(**settings).quantize(dense(normal(4, 3)), {"x": normal(samples, 4)})
        return report.calibration_samples, report.judged_samples

    assert counts(3000) == (300, 2700)
    assert counts(50) == (50, 50)
    assert counts(50, calibration_share=0.2) == (10, 40)
    assert counts(50, max_drop=100, prefer_size=True) == (25, 25)


def spoiled(sample: int, value: float) -> np.ndarray:
    x = normal(9, 4)
    x[sample, 2] = value
    return x


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (None, {}, "needs data to calibrate on"),
        ({}, {}, "no array 'x'"),
        ({"x": normal(0, 4)}, {}, "the array 'x' has no samples"),
        ({"x": spoiled(6, np.nan)}, {}, "the array 'x' holds NaN, in sample 6"),
        ({"x": spoiled(3, np.inf)}, {}, "the array 'x' holds infinity, in sample 3"),
        ({"x": normal(9, 5)}, {}, r"the array 'x' .* sample 0 is \[5\], and the model takes \[4\]"),
        ({"x": np.ones((9, 4), np.uint8)}, {}, "the array 'x' is uint8, and must be float32"),
        ({"x": normal(9, 4), "labels": np.zeros(8)}, {}, "disagree in length"),
        (
            {"x": normal(9, 4), "labels": np.zeros((9, 2), int)},
            {"max_drop": 1},
            "the array 'labels'",
        ),
        ({"x": normal(1, 4)}, {"max_drop": 1}, "none of the 1 is left"),
        (None, {"mode": "dynamic", "max_drop": 1}, "a budget needs data"),
        (None, {"mode": "fast"}, "there is no mode 'fast'"),
        (None, {"weight_bits": 1}, "from 2 to 8 bits"),
        (None, {"block_size": 32}, "only the mode weight-only has blocks"),
        (None, {"smoothing": 2}, "from 0 to 1"),
        (None, {"colour": 2}, "no setting 'colour'"),
        (None, {"percentile": "high"}, "percentile cannot be 'high'"),
        (None, {"mode": "dynamic", "keep_float": "head"}, "no node named 'head'"),
        (None, {"mode": "dynamic", "keep_float": "MatMul_0"}, "nothing to quantize"),
    ],
)
def test_refusals(data: Feed | None, settings: dict[str, Any], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        mt.quantize(dense(normal(4, 3)), data, **settings)


@pytest.mark.parametrize("terms", [65_793, 65_794])
def test_the_report_tells_of_a_sum_that_is_too_long_for_integers(terms: int) -> None:
    report = Quantization(smoothing=0).quantize(dense(normal(terms, 2)), {"x": normal(4, terms)})
    is_float = integer_products(report.graph) == 0
    assert is_float == (terms == 65_794)
    assert ("sums in float32" in report.layers[0].reason) == is_float
