"""What ONNX Runtime's quantizer and optimizer write in their own domain runs, on integers."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import onnxruntime
import pytest
from onnx_models import ModelBuilder
from onnxruntime import quantization
from quantized_models import Reader, as_written, integer_products, relative_error

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

IMAGES = {"x": np.random.default_rng(0).standard_normal((6, 4, 8, 8), np.float32)}
# With the full range, ONNX Runtime's own kernels would saturate on AVX2.
SAFE = {"reduce_range": True}


def network() -> onnx.ModelProto:
    b = ModelBuilder()

    def convolve(x: str, channels: int) -> str:
        return b.node("Conv", x, b.weight(8, channels, 3, 3, scale=0.15), b.weight(8), pads=[1] * 4)

    x = b.node("LeakyRelu", convolve(b.input("x", ["n", 4, 8, 8]), 4))
    x = b.node("Add", x, b.node("Mul", x, b.node("Sigmoid", convolve(x, 8))))
    pools = [
        b.node(op, x, kernel_shape=[2, 2], strides=[2, 2]) for op in ("AveragePool", "MaxPool")
    ]
    x = b.node("GlobalAveragePool", convolve(b.node("Concat", *pools, axis=1), 16))
    x = b.node("Reshape", x, b.constant([-1, 8], np.int64))
    logits = b.node("Gemm", x, b.weight(5, 8), b.weight(5), transB=1)
    return b.model(logits, b.node("Softmax", logits))


def operators_of(path: str) -> set[str]:
    return {node.op_type for node in onnx.load(path).graph.node if node.domain}


def optimize(path: str, level: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    onnxruntime.InferenceSession(path, options)


def assert_runs_on_integers(path: str, feed: onnx_models.Feed, products: int, error: float) -> None:
    model = onnx.load(path)
    assert integer_products(model) >= products
    for actual, expected in zip(mt.compile(model).run(feed), as_written(model, feed), strict=True):
        assert relative_error(actual, expected) < error


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_the_qoperator_form(activations: str) -> None:
    onnx.save(network(), "float.onnx")
    options = SAFE | {"activation_type": quantization.QuantType[activations], "per_channel": True}
    form = quantization.QuantFormat.QOperator
    quantization.quantize_static("float.onnx", "int8.onnx", Reader(IMAGES), form, **options)
    names = "Add AveragePool Concat GlobalAveragePool LeakyRelu Mul Sigmoid Softmax"
    assert operators_of("int8.onnx") >= {"QGemm", *(f"QLinear{op}" for op in names.split())}
    assert_runs_on_integers("int8.onnx", IMAGES, 4, 1e-2)


def test_its_own_quantize_and_dequantize_and_what_its_optimizer_makes_of_them() -> None:
    onnx.save(network(), "float.onnx")
    options = SAFE | {"activation_type": quantization.QuantType.QUInt8}
    options["extra_options"] = {"UseQDQContribOps": True}
    quantization.quantize_static("float.onnx", "int8.onnx", Reader(IMAGES), **options)
    assert operators_of("int8.onnx") == {"QuantizeLinear", "DequantizeLinear"}
    assert_runs_on_integers("int8.onnx", IMAGES, 4, 1e-2)
    optimize("int8.onnx", "ORT_ENABLE_ALL")
    assert "QLinearConv" in operators_of("optimized.onnx")
    assert_runs_on_integers("optimized.onnx", IMAGES, 4, 1e-2)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_recurrent_network_with_dynamic_scales(per_channel: bool) -> None:
    b = ModelBuilder()
    weights = b.weight(2, 64, 12), b.weight(2, 64, 16), b.weight(2, 128)
    x = b.input("x", ["steps", "n", 12])
    y = b.node("LSTM", x, *weights, hidden_size=16, direction="bidirectional")
    heads = [b.node("Add", b.node("MatMul", y, b.weight(16, 9)), b.weight(9)) for _ in range(2)]
    onnx.save(b.model(b.node("MatMul", b.node("Mul", *heads), b.weight(9, 4))), "float.onnx")
    quantization.quantize_dynamic("float.onnx", "int8.onnx", per_channel=per_channel, **SAFE)
    optimize("int8.onnx", "ORT_ENABLE_EXTENDED")
    fused = {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"}
    assert operators_of("optimized.onnx") == fused
    feed = {"x": np.random.default_rng(0).standard_normal((7, 1, 12), np.float32)}
    for path in ("int8.onnx", "optimized.onnx"):
        assert_runs_on_integers(path, feed, 5, 1e-2)


def test_a_fused_transformer_with_dynamic_scales() -> None:
    b, fused = ModelBuilder(), {"domain": "com.microsoft"}
    ids, mask = (b.input(name, ["n", "length"], np.int32) for name in ("ids", "mask"))
    tables = b.weight(50, 16), b.weight(20, 16), "", b.weight(16, mean=1), b.weight(16)
    x, lengths = b.node_with_outputs(
        "EmbedLayerNormalization", [ids, "", *tables, mask], ["x", "lengths"], **fused
    )
    y = b.node("Attention", x, b.weight(16, 48), b.weight(48), lengths, num_heads=2, **fused)
    model = b.model(y)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(y, 1, ["n", "length", 16]))
    onnx.save(model, "float.onnx")
    options = SAFE | {"extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    quantization.quantize_dynamic(Path("float.onnx"), "int8.onnx", **options)
    assert "QAttention" in operators_of("int8.onnx")
    feed = {
        "ids": np.random.default_rng(0).integers(0, 50, (3, 9), np.int32),
        "mask": onnx_models.padding_mask(3, 9).astype(np.int32),
    }
    assert_runs_on_integers("int8.onnx", feed, 1, 1e-2)


def test_the_further_outputs_of_a_skip_layer_normalization() -> None:
    random = np.random.default_rng(0)
    x, skip = random.standard_normal((2, 2, 3, 8), np.float32)
    scale, shift, bias = random.standard_normal((3, 8), np.float32)
    op, inputs = "com.microsoft.SkipLayerNormalization", [x, skip, scale, shift, bias]
    model, feed = onnx_models.single(op, inputs, "y,mean,inverse,sum", epsilon=1e-5)
    total = x + skip + bias
    mean, inverse = total.mean(-1, keepdims=True), (total.var(-1, keepdims=True) + 1e-5) ** -0.5
    expected = [(total - mean) * inverse * scale + shift, mean, inverse, total]
    onnx_models.assert_close(mt.compile(model).run(feed), expected)
