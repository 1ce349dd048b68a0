"""ONNX Runtime's QLinear operators give its bytes, and their kernels work on integers."""

import re
from typing import Any

import numpy as np
import onnx
import onnx_models
import pytest
from against_runtime import one_node
from onnx import numpy_helper

import minitvm as mt

RANDOM = np.random.default_rng(0)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}


def with_constant_scales(op: str, inputs: list[Any], **attributes: Any) -> tuple[Any, Any]:
    """A model whose scalars are weights, as a quantizer writes them, and its feed."""
    model = one_node(f"com.microsoft.QLinear{op}", *map(np.asarray, inputs), **attributes)
    feed = {f"x{i}": x for i, x in enumerate(inputs) if x.ndim}
    weights = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if not x.ndim}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    del model.graph.input[:]
    for name, x in feed.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, x.shape))
    return model, feed


def tensor(dtype: Any, scale: float, offset: int) -> list[Any]:
    """Bytes, their scale, and a zero point that is `offset` above the least byte."""
    least = np.iinfo(dtype).min
    return [
        RANDOM.integers(least, least + 256, (2, 5, 9, 11), dtype),
        np.float32(scale),
        dtype(least + offset),
    ]


def case(op: str, dtype: Any) -> list[Any]:
    a, b, y = tensor(dtype, 0.0317, 120), tensor(dtype, 0.0562, 97), tensor(dtype, 0.0431, 131)[1:]
    return {
        "Concat": y + a + b,
        "Where": [a[0] > b[0], *a, *b, *y],
        "Softmax": a + tensor(dtype, 1 / 256, 0)[1:],
    }.get(op, a + y)


@pytest.mark.parametrize(
    ("op", "dtype", "attributes", "reduction"),
    [
        ("LeakyRelu", np.int8, {"alpha": 0.1}, ""),
        ("Sigmoid", np.uint8, {}, ""),
        ("Concat", np.uint8, {"axis": 1}, ""),
        ("Where", np.int8, {}, ""),
        ("AveragePool", np.uint8, WINDOW, "add"),
        ("AveragePool", np.int8, WINDOW | {"channels_last": 1, "count_include_pad": 1}, "add"),
        ("GlobalAveragePool", np.uint8, {}, "add"),
        ("GlobalAveragePool", np.int8, {"channels_last": 1}, "add"),
        ("Softmax", np.uint8, {"axis": 1, "opset": 13}, "max"),
        ("Softmax", np.int8, {"axis": 2, "opset": 11}, "max"),
    ],
)
def test_the_bytes_and_the_kernels(op: str, dtype: Any, attributes: dict, reduction: str) -> None:
    model, feed = with_constant_scales(op, case(op, dtype), **attributes)
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    np.testing.assert_array_equal(mt.InferenceSession(model).run(None, feed), expected, strict=True)
    kernels = mt.inspect(model, "kernels")
    if reduction:
        types = re.findall(
            rf"combiner={reduction}.*accumulator=(\w+)", mt.inspect(model, "optimized")
        )
        assert types == ["int32"]
        assert "exp(" not in kernels
    else:
        assert "float" not in kernels


@pytest.mark.parametrize("ratio", [0.5, 1.5, 40])
def test_scales_that_fixed_point_would_round_otherwise(ratio: float) -> None:
    """The first two make ties, and the last overflows."""
    x, y = tensor(np.uint8, 0.03 * ratio, 120), tensor(np.uint8, 0.03, 131)[1:]
    model, feed = with_constant_scales("LeakyRelu", x + y, alpha=0.25)
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    np.testing.assert_array_equal(mt.InferenceSession(model).run(None, feed), expected)


def test_a_mean_of_bytes() -> None:
    """ONNX Runtime defines this operator, but cannot run it."""
    inputs = x, scale, zero, y_scale, y_zero = case("ReduceMean", np.int8)
    model, feed = with_constant_scales("ReduceMean", inputs, axes=[1, -1], keepdims=0)
    expected = np.round((x.mean((1, 3)) - zero) * scale / y_scale) + y_zero
    np.testing.assert_array_equal(mt.InferenceSession(model).run(None, feed)[0], expected)
