"""Kernels at the edges of the default rules get a legal schedule on every target."""

import numpy as np
import onnx
import onnx_models
import processors
import pytest
from onnx_models import ModelBuilder

import minitvm as mt


def gram(*shape: int | str) -> onnx.ModelProto:
    b = ModelBuilder()
    x = b.input("x", shape)
    return b.model(b.node("MatMul", x, b.node("Transpose", x, perm=[0, 2, 1])))


def shallow_integer_product(depth: int) -> onnx.ModelProto:
    b = ModelBuilder()
    weight = b.constant(np.random.default_rng(0).integers(-60, 60, (depth, 200)), np.int8)
    return b.model(b.node("MatMulInteger", b.input("x", [3, depth], np.uint8), weight))


def largest_byte(dtype: type) -> onnx.ModelProto:
    b = ModelBuilder()
    return b.model(b.node("ReduceMax", b.input("x", [4096], dtype)))


def sums_of_many_rows() -> onnx.ModelProto:
    b = ModelBuilder()
    axes = b.constant([2], np.int64)
    return b.model(b.node("ReduceSum", b.input("x", [3, 200, 200]), axes, keepdims=0))


def suppression() -> onnx.ModelProto:
    b = ModelBuilder()
    boxes, scores = b.input("boxes", [1, 3000, 4]), b.input("scores", [1, 2, 3000])
    limits = b.constant([5], np.int64), b.constant([0.5])
    return b.model(b.node("NonMaxSuppression", boxes, scores, *limits))


MODELS = {
    "gram": gram(8, 27, 16),
    "open gram": gram("batch", "n", 64),
    **{f"int8 depth {depth}": shallow_integer_product(depth) for depth in (1, 2, 4)},
    **{f"largest {dtype.__name__}": largest_byte(dtype) for dtype in (np.int8, np.uint8)},
    "sums of many rows": sums_of_many_rows(),
    "suppression": suppression(),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_it_is_scheduled_everywhere_and_right_here(model: onnx.ModelProto) -> None:
    for target in processors.ALL_TARGETS:
        assert "launch" in mt.inspect(model, "loops", target=target)
    random, feed = np.random.default_rng(0), {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        shape = [extent.dim_value or 5 for extent in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feed[port.name] = random.uniform(0, 100, shape).astype(dtype)
    [actual], [expected] = (
        mt.compile(model).run(feed),
        onnx_models.onnx_runtime(model).run(None, feed),
    )
    np.testing.assert_allclose(actual, expected, 1e-6 * (expected.dtype.kind == "f"), strict=True)
