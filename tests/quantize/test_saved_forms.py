"""Unusual models survive quantizing, in memory and in the saved file."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx_models import parsed
from quantized_models import as_proto, as_written, relative_error

import minitvm as mt
from minitvm.precision import Quantization

PRODUCT = "(float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def statistics(channels):
    names = ["scale", "shift", "mean"]
    given = {name: normal(channels, seed=10 + i) for i, name in enumerate(names)}
    return {**given, "variance": np.full(channels, 2, np.float32)}


def check_file(graph, model, feed):
    """The saved file computes nearly what the float model does."""
    saved = as_proto(graph)
    for actual, expected in zip(as_written(saved, feed), as_written(model, feed), strict=True):
        assert relative_error(actual, expected) < 0.04
    return saved


def test_a_branch_does_not_decide_the_range_of_a_value_that_is_also_rounded_outside_it():
    model = parsed(
        """(float[n, 4, 6] x) => (float[n, 4, 6] y, float[n, 4, 6] z) {
            features = Conv(x, w)
            pooled = MaxPool<kernel_shape = [1]>(features)
            y = Conv(pooled, w)
            total = ReduceSum<keepdims = 0>(x)
            is_huge = Greater(total, limit)
            z = If(is_huge) <
                then_branch = rare () => (float[n, 4, 6] a) { a = Conv(features, w) },
                else_branch = usual () => (float[n, 4, 6] b) { b = Neg(x) }>
        }""",
        w=normal(4, 4, 1),
        limit=1e6,
    )
    feed = {"x": normal(8, 4, 6)}
    check_file(mt.quantize(model, feed), model, feed)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_a_quantized_graph_has_no_gradient(mode):
    x = normal(16, 8)
    graph = mt.quantize(parsed(PRODUCT, w=normal(8, 8)), {"x": x}, mode)
    with pytest.raises(mt.Error, match=r"no derivative: onnx\.QuantizeLinear"):
        mt.jit(mt.grad(lambda x: mt.sum(graph(x)[0])))(x)


def test_a_table_that_is_read_at_constant_positions_is_quantized():
    model = parsed(
        "(float[3, 16] x) => (float[3, 16] y) { rows = Gather(table, at) y = Add(rows, x) }",
        table=normal(256, 16),
        at=[0, 1, 2],
    )
    saved = check_file(mt.quantize(model, mode="weight-only"), model, {"x": normal(3, 16)})
    assert saved.ByteSize() < model.ByteSize() / 2


@pytest.mark.parametrize("bits", [8, 4])
def test_a_table_that_is_tied_to_a_product_is_converted(bits):
    model = parsed(
        """(int64[n] tokens) => (float[n, 256] y) {
            rows = Gather(table, tokens)
            columns = Transpose(table)
            y = MatMul(rows, columns)
        }""",
        table=normal(256, 16),
    )
    feed = {"tokens": np.arange(32)}
    quantization = Quantization(weight_bits=bits)
    prepared = quantization.quantization_aware_training_prepare(model, feed)
    check_file(quantization.quantization_aware_training_convert(prepared), as_proto(prepared), feed)


def test_a_model_that_is_compiled_at_first_use_is_refused_with_the_reason():
    model = parsed(PRODUCT, w=normal(8, 8))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(mt.Error, match="fix the shape of the input 'x'"):
        mt.quantize(model, mode="weight-only")


@pytest.mark.parametrize(
    "rest",
    ["y = CastLike(sums, w)", "unread = Gather(other, at) y = Relu(sums)"],
    ids=["type-of-weight", "unread-gather"],
)
def test_the_metadata_is_kept(rest):
    text = f"(float[n, 8] x) => (float[n, 8] y) {{ sums = MatMul(x, w) {rest} }}"
    model = parsed(text, w=normal(8, 8), other=normal(8, 8), at=1)
    onnx.helper.set_model_props(model, {"labels": "cat dog"})
    saved = check_file(mt.quantize(model, mode="weight-only"), model, {"x": normal(4, 8)})
    assert list(saved.metadata_props) == list(model.metadata_props)


def test_a_call_of_a_function_can_be_kept_float():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[n, 8] x) => (float[n, 8] y) {
            [call] hidden = local.product(x, first)
            [last] y = MatMul(hidden, second)
        }
        <domain: "local", opset_import: ["": 17]>
        product (a, b) => (c) { c = MatMul(a, b) }"""
    )
    for seed, name in enumerate(["first", "second"]):
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 8, seed=seed), name))
    graph = mt.quantize(model, mode="weight-only", keep_float=["call"])
    saved = check_file(graph, model, {"x": normal(4, 8)})
    assert "first" in {weight.name for weight in saved.graph.initializer}


def test_folded_float64_weights_do_not_become_inputs():
    model = parsed(
        """(float[n, 8] x, double[8] mean) => (float[n, 8] y, double[n, 8] z) {
            y = MatMul(x, w)
            wide = Cast<to = 11>(x)
            sums = Gemm(wide, matrix, bias)
            z = BatchNormalization(sums, scale, shift, mean, variance)
        }""",
        w=normal(8, 8),
    )
    for name, value in {"matrix": normal(8, 8), "bias": normal(8), **statistics(8)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype(float), name))
    check_file(mt.quantize(model, mode="weight-only"), model, {"x": normal(4, 8)})


def test_a_weight_that_was_folded_can_no_longer_be_replaced():
    """Replacing it would change its other reader alone."""
    model = parsed(
        """(float[n, 8] x, float[8] scale) => (float[n, 8] y) {
            sums = Gemm(x, w, b)
            normal = BatchNormalization(sums, scale, shift, mean, variance)
            y = Mul(normal, scale)
        }""",
        w=normal(8, 8),
        b=normal(8),
        **statistics(8),
    )
    graph = mt.quantize(model, mode="weight-only")
    feed = {"x": normal(4, 8)}
    if "scale" in {port.name for port in as_proto(graph).graph.input}:
        feed["scale"] = normal(8, seed=1)
    check_file(graph, model, feed)


def test_folding_leaves_the_other_readers_of_a_weight_alone():
    model = parsed(
        """(float[n, 4, 6] x) => (float[n, 4, 6] y, float[4, 4, 1] w) {
            same = Identity(shift)
            first = Conv(x, w, same)
            normal = BatchNormalization(first, scale, shift, mean, variance)
            second = Conv(normal, w, shift)
            scaled = Mul(column, second)
            y = Add(scaled, column)
        }""",
        w=normal(4, 4, 1),
        column=normal(4, 1, seed=1),
        **statistics(4),
    )
    saved = check_file(mt.quantize(model, mode="weight-only"), model, {"x": normal(2, 4, 6)})
    assert {node.op_type for node in saved.graph.node} == {"Conv", "DequantizeLinear"}


@pytest.mark.parametrize("first_mode", ["static", "dynamic", "weight-only"])
def test_a_layer_that_was_kept_float_can_be_quantized_later(first_mode):
    model = parsed(
        """(float[n, 4, 6] x) => (float[n, 4, 6] y) {
            [early] sums = Conv(x, w)
            normal = BatchNormalization(sums, scale, shift, mean, variance)
            active = Relu(normal)
            [late] y = Conv(active, w)
        }""",
        w=normal(4, 4, 1),
        **statistics(4),
    )
    feed = {"x": normal(8, 4, 6)}
    half = mt.quantize(model, feed, first_mode, keep_float=["early"])
    saved = check_file(mt.quantize(half, feed), model, feed)
    assert {"early", "late"} <= {node.name for node in saved.graph.node}
    assert all(np.prod(w.dims) <= 4 for w in saved.graph.initializer if w.data_type == 1)


def test_the_text_form_keeps_four_bits(tmp_path):
    graph = mt.quantize(parsed(PRODUCT, w=normal(8, 8)), mode="weight-only", weight_bits=4)
    graph.save(tmp_path / "model.txt")
    saved = check_file(mt.load(tmp_path / "model.txt"), as_proto(graph), {"x": normal(4, 8)})
    assert onnx.TensorProto.INT4 in {weight.data_type for weight in saved.graph.initializer}
