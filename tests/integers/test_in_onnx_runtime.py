"""ONNX Runtime runs the default file in integers, and its sums do not saturate."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_models
import onnxruntime
import pytest
from onnx_models import Feed, parsed
from quantized_models import as_proto, as_written, integer_products, relative_error

import minitvm as mt
from minitvm.precision import Quantization

pytestmark = pytest.mark.usefixtures("folder")

FLOAT_PRODUCTS = {"Conv", "FusedConv", "MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulNBits"}

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    **{name: RANDOM.normal(0, 0.3, (16, 16)) for name in "uvw"},
    **{name: RANDOM.normal(0, 0.2, (16, 16, 3, 3)) for name in "kl"},
    "depthwise": RANDOM.normal(0, 0.3, (16, 1, 3, 3)),
    "channels": RANDOM.normal(1, 0.3, (16, 1, 1)),
    "column": RANDOM.normal(0, 0.3, (16, 1)),
    "b": RANDOM.normal(size=16),
    "low": -1.0,
    "zero": 0.0,
    "six": 6.0,
}
PRODUCTS = {
    "bias": "p = MatMul(x, w) q = Add(p, b) r = Relu(q) y = MatMul(r, v)",
    "shared": "p = MatMul(x, u) q = MatMul(x, v) r = MatMul(x, w) s = Mul(p, q) y = Add(s, r)",
    "relu": "p = MatMul(x, w) q = Relu(p) y = Neg(q)",
    "residual": "p = MatMul(x, w) q = Add(x, p) y = MatMul(q, column)",
    "transposed": "t = Transpose(w) p = MatMul(x, t) y = Add(p, b)",
}
GEMMS = {
    "gemm": "p = Gemm<transB=1>(x, w, b) q = Relu(p) y = Gemm(q, v, b)",
    "clipped gemm": "p = Gemm(x, w, b) q = Clip(p, low, six) y = Gemm(q, v)",
    "transposed gemm": "t = Transpose(w) y = Gemm(x, t, b)",
}
CONVOLUTIONS = {
    "relu": "p = Conv<pads=[1,1,1,1]>(x, k, b) q = Relu(p) y = Conv(q, l)",
    "relu6": "p = Conv(x, k) q = Clip(p, zero, six) y = Conv<group=16>(q, depthwise, b)",
    "clip": "p = Conv(x, k) q = Clip(p, low, six) y = Conv(q, l, b)",
    "scaled": "p = Conv(x, k, b) q = Mul(channels, p) r = Add(q, channels) y = Conv(r, l)",
    "swish": "p = Conv(x, k, b) q = Sigmoid(p) r = Mul(p, q) y = Conv<strides=[2,2]>(r, l)",
}
CASES = [
    *(
        pytest.param(text, shape, id=f"{name} {shape}")
        for name, text in PRODUCTS.items()
        for shape in ("n,16", "8,5,16", "n,5,16")
    ),
    *(pytest.param(text, "n,16", id=name) for name, text in GEMMS.items()),
    *(pytest.param(text, "n,16,7,7", id=name) for name, text in CONVOLUTIONS.items()),
]


def model_and_feed(text: str, shape: str) -> tuple[onnx.ModelProto, Feed]:
    sizes = [int(size) for size in shape.replace("n", "8").split(",")]
    unknown = ",".join("?" * len(sizes))
    model = parsed(f"(float[{shape}] x) => (float[{unknown}] y) {{ {text} }}", **WEIGHTS)
    return model, {"x": np.random.default_rng(1).standard_normal(sizes, np.float32)}


def optimized(graph: mt.Graph, feed: Feed) -> tuple[list[str], np.ndarray]:
    """The operators that ONNX Runtime runs, and its first output."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimized.onnx"
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(as_proto(graph).SerializeToString(), options)
    nodes = onnx.load(Path("optimized.onnx")).graph.node
    return [node.op_type for node in nodes], session.run(None, feed)[0]


def assert_in_integers(model: onnx.ModelProto, graph: mt.Graph, feed: Feed) -> None:
    operators, actual = optimized(graph, feed)
    assert not FLOAT_PRODUCTS & set(operators)
    assert relative_error(actual, onnx_models.onnx_runtime(model).run(None, feed)[0]) < 0.04
    assert relative_error(actual, mt.compile(graph).run(feed)[0]) < 0.003


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize(("text", "shape"), CASES)
def test_every_layer_runs_in_integers(text: str, shape: str, mode: str) -> None:
    model, feed = model_and_feed(text, shape)
    graph = mt.quantize(model, feed, mode)
    assert_in_integers(model, graph, feed)
    assert integer_products(graph) == sum(n.op_type in FLOAT_PRODUCTS for n in model.graph.node)


@pytest.mark.parametrize(
    ("text", "shape"),
    [(PRODUCTS["bias"], "n,16"), (GEMMS["gemm"], "n,16"), (CONVOLUTIONS["relu"], "n,16,7,7")],
)
def test_so_it_does_without_bias_correction_and_after_training(text: str, shape: str) -> None:
    model, feed = model_and_feed(text, shape)
    assert_in_integers(model, mt.quantize(model, feed, bias_correction=False), feed)
    prepared = Quantization().quantization_aware_training_prepare(model, feed)
    assert_in_integers(model, Quantization.quantization_aware_training_convert(prepared), feed)


def test_a_cnn_takes_the_kernels_that_give_bytes() -> None:
    operators, _ = optimized(
        mt.quantize(onnx_models.cnn(), onnx_models.cnn_inputs(6)), onnx_models.cnn_inputs(6)
    )
    # One of the convolutions gives an output, which is not rounded to bytes.
    assert (operators.count("QLinearConv"), operators.count("ConvInteger")) == (5, 1)
    assert not FLOAT_PRODUCTS & set(operators)


@pytest.mark.parametrize("name", ["relu", "relu6", "scaled", "swish"])
def test_so_does_any_convolution_that_leads_only_to_another(name: str) -> None:
    model, feed = model_and_feed(CONVOLUTIONS[name], "n,16,7,7")
    operators, _ = optimized(mt.quantize(model, feed), feed)
    assert (operators.count("QLinearConv"), operators.count("ConvInteger")) == (1, 1)


def test_a_layer_that_stays_float_gets_no_rounded_input() -> None:
    model, feed = model_and_feed(CONVOLUTIONS["swish"], "n,16,7,7")
    operators, _ = optimized(mt.quantize(model, feed, keep_float="Conv_3"), feed)
    assert (operators.count("QuantizeLinear"), operators.count("ConvInteger")) == (1, 1)


def test_values_that_a_swish_shuts_off_take_no_steps() -> None:
    text = "p = Conv(x, k, shut) q = Sigmoid(p) r = Mul(p, q) y = Conv(r, l)"
    model, feed = model_and_feed(text, "n,16,7,7")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.float32([-900] + [0] * 15), "shut")
    )
    assert_in_integers(model, mt.quantize(model, feed), feed)


@pytest.mark.parametrize(
    ("text", "sample", "shape"),
    [
        ("y = MatMul(x, w)", [33], (33, 20)),
        ("y = Gemm<transB=1>(x, w)", [64], (20, 64)),
        *(
            (f"p = Conv<group={groups}>(x, w) y = Conv(p, same)", [c, 5, 5], (8, c // groups, 3, 3))
            for c, groups in [(16, 1), (3, 1), (1, 1), (4, 4), (8, 8)]
        ),
    ],
)
@pytest.mark.parametrize("batch", [1, 9])
def test_the_largest_sums_do_not_saturate(
    text: str, sample: list[int], shape: tuple[int, ...], batch: int
) -> None:
    """Only x86 without VNNI could fail this."""
    random = np.random.default_rng(0)
    sizes, unknown = ",".join(map(str, sample)), ",".join("?" * len(sample))
    model = parsed(
        f"(float[n,{sizes}] x) => (float[n,{unknown}] y) {{ {text} }}",
        w=random.uniform(0, 1, shape) ** 2,
        same=np.eye(8).reshape(8, 8, 1, 1),
    )
    feed = {"x": np.ones((batch, *sample), np.float32)}
    graph = mt.quantize(model, feed)
    (expected,) = as_written(as_proto(graph), feed)
    np.testing.assert_allclose(optimized(graph, feed)[1], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        ({}, np.uint8),
        ({"unsigned_activations": True}, np.uint8),
        ({"unsigned_activations": False}, np.int8),
        ({"symmetric_activations": True}, np.int8),
        ({"symmetric_activations": True, "unsigned_activations": True}, np.uint8),
    ],
)
def test_the_type_of_activations_changes_no_result(settings: dict[str, Any], dtype: type) -> None:
    model, feed = model_and_feed(CONVOLUTIONS["relu"], "n,16,7,7")
    graph = mt.quantize(model, feed, **settings)
    saved = as_proto(graph).graph
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in saved.initializer}
    zero_points = [weights[n.input[2]] for n in saved.node if n.op_type == "QuantizeLinear"]
    assert [zero.dtype for zero in zero_points] == [dtype] * 2
    other = mt.quantize(model, feed, **settings | {"unsigned_activations": dtype == np.int8})
    (actual,) = mt.compile(graph).run(feed)
    onnx_models.assert_identical([actual], mt.compile(other).run(feed))
    assert relative_error(optimized(graph, feed)[1], actual) < 0.003
