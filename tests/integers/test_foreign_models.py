"""Models that other tools quantized run on integers, and give what the operators define."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from onnx import helper, numpy_helper
from onnx_models import ModelBuilder
from onnxruntime import quantization
from quantized_models import Reader, as_written, integer_products, relative_error

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")


def small_network() -> onnx.ModelProto:
    b = ModelBuilder()
    x = b.node(
        "Conv", b.input("x", ["n", 4, 8, 8]), b.weight(9, 4, 3, 3), b.weight(9), pads=[1] * 4
    )
    x = b.node("MaxPool", b.node("Relu", x), kernel_shape=[2, 2], strides=[2, 2])
    x = b.node("Conv", x, b.weight(6, 9, 3, 3), b.weight(6), pads=[1] * 4)
    return b.model(
        b.node("MatMul", b.node("Reshape", x, b.constant([-1, 96], np.int64)), b.weight(96, 5))
    )


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel", "operator"),
    [
        ("QDQ", "QInt8", "QInt8", True, "QuantizeLinear"),
        ("QDQ", "QUInt8", "QUInt8", False, "QuantizeLinear"),
        ("QOperator", "QUInt8", "QInt8", True, "QLinearConv"),
        ("QOperator", "QUInt8", "QUInt8", False, "QLinearMatMul"),
        ("dynamic", "", "QUInt8", False, "ConvInteger"),
    ],
)
def test_what_onnx_runtime_quantized(
    form: str, activations: str, weights: str, per_channel: bool, operator: str
) -> None:
    onnx.save(small_network(), "float.onnx")
    feed = {"x": np.random.default_rng(0).standard_normal((6, 4, 8, 8), np.float32)}
    # With the full range, ONNX Runtime's own kernels would saturate on AVX2.
    options = {
        "weight_type": quantization.QuantType[weights],
        "per_channel": per_channel,
        "reduce_range": form == "QOperator",
    }
    if form == "dynamic":
        quantization.quantize_dynamic("float.onnx", "int8.onnx", **options)
    else:
        options["activation_type"] = quantization.QuantType[activations]
        quantization.quantize_static(
            "float.onnx", "int8.onnx", Reader(feed), quantization.QuantFormat[form], **options
        )
    model = onnx.load("int8.onnx")
    assert operator in {node.op_type for node in model.graph.node}
    assert integer_products(model) >= 3
    assert relative_error(mt.compile(model).run(feed)[0], as_written(model, feed)[0]) < 3e-3


def test_attention_between_quantized_activations() -> None:
    b = ModelBuilder()
    x = b.input("x", [2, 18, 12])
    scores = b.node(
        "MatMul", b.node("MatMul", x, b.weight(12, 12)), b.node("Transpose", x, perm=[0, 2, 1])
    )
    onnx.save(b.model(b.node("MatMul", b.node("Softmax", scores), x)), "float.onnx")
    feed = {"x": np.random.default_rng(0).standard_normal((2, 18, 12), np.float32) / 2}
    quantization.quantize_static("float.onnx", "int8.onnx", Reader(feed))
    model = onnx.load("int8.onnx")
    assert integer_products(model) == 3
    assert relative_error(mt.compile(model).run(feed)[0], as_written(model, feed)[0]) < 3e-3


def test_a_scale_along_the_sum_stays_in_floats() -> None:
    b, random = ModelBuilder(), np.random.default_rng(0)
    x, w = random.integers(0, 256, (3, 8), np.uint8), random.integers(-128, 128, (8, 8), np.int8)
    scales = random.uniform(0.1, 1, 8).astype(np.float32)
    left = b.node("DequantizeLinear", b.input("x", [3, 8], np.uint8), b.constant(0.5))
    right = b.node("DequantizeLinear", b.constant(w, np.int8), b.constant(scales), axis=0)
    model = b.model(b.node("MatMul", left, right))
    assert integer_products(model) == 0
    onnx_models.assert_close(mt.compile(model)(x), [np.float32(0.5 * x @ (w * scales[:, None]))])


def test_a_sum_that_could_pass_int32_stays_in_floats() -> None:
    b, depth = ModelBuilder(), 70_000
    left = b.node("DequantizeLinear", b.input("x", [1, depth], np.uint8), b.constant(1))
    right = b.node("DequantizeLinear", b.constant(np.full((depth, 2), 127), np.int8), b.constant(1))
    (y,) = mt.compile(b.model(b.node("MatMul", left, right)))(np.full((1, depth), 255, np.uint8))
    np.testing.assert_allclose(y, 255 * 127 * depth, rtol=2e-3)


def test_pooling_with_a_negative_scale_is_not_done_on_the_integers() -> None:
    b = ModelBuilder()
    scale, zero = b.constant(-0.5), b.constant(3, np.uint8)
    x = b.node("DequantizeLinear", b.input("x", [1, 1, 2, 2], np.uint8), scale, zero)
    model = b.model(
        b.node("QuantizeLinear", b.node("MaxPool", x, kernel_shape=[2, 2]), scale, zero)
    )
    assert mt.compile(model)(np.uint8([[[[9, 4], [200, 7]]]]))[0].item() == 4


def in_opset(
    nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], depth: int
) -> onnx.ModelProto:
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["rows", depth])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "test", [x], [y], weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def library_bytes(model: onnx.ModelProto) -> int:
    mt.compile(model).save("model.so")
    return Path("model.so").stat().st_size


def assert_multiplies_by(
    model: onnx.ModelProto, weights: np.ndarray, bias: np.ndarray | int = 0
) -> None:
    executable = mt.compile(model)
    for rows in (1, 7):
        x = np.random.default_rng(rows).standard_normal((rows, len(weights)), np.float32)
        onnx_models.assert_close(executable(x), [np.float32(np.float64(x) @ weights + bias)])


@pytest.mark.parametrize(
    ("kind", "low", "high", "block", "has_zeros"),
    [
        ("INT4", -8, 8, 32, False),
        ("UINT4", 0, 16, 16, True),
        ("INT8", -128, 128, 24, True),
        ("UINT8", 0, 256, 5, True),
    ],
)
def test_weights_in_blocks(kind: str, low: int, high: int, block: int, has_zeros: bool) -> None:
    random, (depth, columns) = np.random.default_rng(0), (500, 530)
    groups = (-(-depth // block), columns)
    integers, zeros = (
        random.integers(low, high, (depth, columns)),
        random.integers(low, high, groups) * has_zeros,
    )
    scales = random.uniform(0.01, 0.1, groups).astype(np.float32)
    dtype = helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    arrays = {"q": integers.astype(dtype), "s": scales, "z": zeros.astype(dtype)}
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["w"], axis=0, block_size=block),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    model = in_opset(nodes, [numpy_helper.from_array(a, name) for name, a in arrays.items()], depth)
    spread = np.arange(depth) // block
    assert_multiplies_by(model, (integers - zeros[spread]) * scales[spread])
    if kind == "INT4":
        assert library_bytes(model) < depth * columns * 0.95


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, None)]
)
def test_matmul_n_bits(bits: int, zeros: str | None) -> None:
    random, (depth, columns, block) = np.random.default_rng(bits), (80, 21, 32)

    def packed(values: np.ndarray) -> np.ndarray:
        each = 8 // bits
        rows = np.pad(values, [(0, 0), (0, -values.shape[1] % each)]).reshape(columns, -1, each)
        return np.uint8((rows << np.arange(0, 8, bits)).sum(-1))

    integers = random.integers(0, 2**bits, (columns, 3 * block))
    scales, bias = (
        np.float32(random.uniform(0.01, 0.1, (columns, 3))),
        np.float32(random.normal(size=columns)),
    )
    points = (
        random.integers(0, 2**bits, (columns, 3)) + 0.25 * (zeros == "float")
        if zeros
        else np.full((columns, 3), 2 ** (bits - 1))
    )
    arrays = {"b": packed(integers).reshape(columns, 3, -1), "s": scales.ravel(), "bias": bias}
    if zeros:
        arrays["z"] = np.float32(points) if zeros == "float" else packed(np.int64(points))
    inputs = ["x", "b", "s", "z" if zeros else "", "", "bias"]
    node = helper.make_node(
        "MatMulNBits",
        inputs,
        ["y"],
        domain="com.microsoft",
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
    )
    model = in_opset(
        [node], [numpy_helper.from_array(a, name) for name, a in arrays.items()], depth
    )
    spread = np.arange(depth) // block
    weights = ((integers[:, :depth] - points[:, spread]) * scales[:, spread]).T
    assert_multiplies_by(model, weights, bias)
    assert re.search(r"constant \w+: uint32", mt.inspect(model, "kernels"))
    if bits == 4:
        feed = {"x": np.ones((2, depth), np.float32)}
        onnx_models.assert_close(mt.compile(model).run(feed), as_written(model, feed))
