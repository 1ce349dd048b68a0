"""Layers inside branches and loops are quantized, in ONNX models and in traced functions."""

import numpy as np
import onnx
import onnx.parser
import onnx_models
import pytest
from quantized_models import as_proto, as_written, integer_products, relative_error

import minitvm as mt
from minitvm.precision import Quantization

MODES = ["static", "dynamic", "weight-only"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def parse(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def branches():
    """The first branch keeps its filter to itself, and the second reads the model's weights."""
    model = parse(
        """g (float[n, 4, 6] x) => (float[n, 8, 6] y) {
            zero = Constant<value = float {0}>()
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            [choice] y = If(positive) <
                then_branch = yes () => (float[n, 8, 6] a) {
                    [first] sums = Conv<pads = [1, 1]>(x, own)
                    [norm] normal = BatchNormalization(sums, scale, shift, mean, variance)
                    [relu] active = Relu(normal)
                    [second] a = Conv(active, mixing)
                },
                else_branch = no () => (float[n, 8, 6] b) {
                    [other] b = Conv<pads = [1, 1]>(x, filter)
                }>
        }""",
        **{name: normal(8, seed=i) for i, name in enumerate(["scale", "shift", "mean"])},
        variance=np.full(8, 2, np.float32),
        mixing=normal(8, 8, 1, seed=4),
        filter=normal(8, 4, 3, seed=5),
    )
    own = onnx.numpy_helper.from_array(normal(8, 4, 3, seed=6), "own")
    model.graph.node[-1].attribute[0].g.initializer.append(own)
    return model


def loop():
    return parse(
        """g (float[n, 16] x) => (float[n, 16] y) {
            turns = Constant<value = int64 {3}>()
            go = Constant<value = bool {1}>()
            [repeat] y = Loop(turns, go, x) <body = step (int64 i, bool on, float[n, 16] state)
                                                      => (bool again, float[n, 16] next) {
                again = Identity(on)
                [cell] sums = Gemm<transB = 1>(state, w, b)
                next = Add(sums, state)
            }>
        }""",
        w=normal(16, 16) / 4,
        b=normal(16, seed=1),
    )


def check(graph, feed, expected, most_error=0.03):
    """The graph is near the float model, and ONNX Runtime computes the same from its file."""
    actual, saved = mt.compile(graph).run(feed)[0], as_proto(graph)
    error = relative_error(actual, expected)
    assert 1e-5 < error < most_error
    assert relative_error(actual, as_written(saved, feed)[0]) < error / 3
    assert relative_error(onnx_models.onnx_runtime(saved).run(None, feed)[0], expected) < most_error
    return saved


@pytest.mark.parametrize("mode", ["dynamic", "weight-only"])
def test_both_branches_are_quantized_and_keep_their_names(mode):
    model = branches()
    graph = mt.quantize(model, mode=mode)
    assert integer_products(graph) == (3 if mode == "dynamic" else 0)
    for offset in 1, -1:
        feed = {"x": normal(5, 4, 6) + offset}
        saved = check(graph, feed, as_written(model, feed)[0])
    names = {node.name for node in all_nodes(saved.graph)}
    assert {"choice", "first", "second", "other"} <= names
    assert "norm" not in names
    inner = [attribute.g for node in saved.graph.node for attribute in node.attribute]
    floats = [w for g in (saved.graph, *inner) for w in g.initializer if w.data_type == 1]
    assert max(np.prod(w.dims) for w in floats) <= 8


def test_a_branch_that_no_sample_takes_stays_float():
    model, feed = branches(), {"x": normal(40, 4, 6) + 1}
    report = Quantization().quantize(model, feed)
    assert [(layer.node, layer.type) for layer in report.layers] == [
        ("first", "int8"),
        ("second", "int8"),
        ("other", "float32"),
    ]
    assert report.layers[2].reason == "no calibration sample reached it"
    assert [layer.signal_to_noise is None for layer in report.layers] == [False, False, True]
    check(report.graph, feed, as_written(model, feed)[0])
    negative = {"x": -feed["x"]}
    onnx_models.assert_close(mt.compile(report.graph).run(negative), as_written(model, negative))


def test_keeping_a_branch_float_keeps_all_that_is_in_it():
    with pytest.raises(mt.Error, match="nothing to quantize: in 'first', asked for"):
        mt.quantize(branches(), mode="dynamic", keep_float=["choice"])


@pytest.mark.parametrize("mode", MODES)
def test_a_loop_is_calibrated_on_every_turn(mode):
    """The state grows at each turn, so a range from the first turn alone would clip the rest."""
    model, feed = loop(), {"x": normal(50, 16)}
    graph = mt.quantize(model, feed, mode)
    saved = check(graph, feed, as_written(model, feed)[0])
    assert integer_products(graph) == (0 if mode == "weight-only" else 1)
    assert {"repeat", "cell"} <= {node.name for node in all_nodes(saved.graph)}


def test_a_file_whose_nodes_share_a_name_is_saved_right():
    model = branches()
    for node in all_nodes(model.graph):
        node.name = ""
    graph = mt.quantize(model, mode="dynamic")
    for offset in 1, -1:
        feed = {"x": normal(5, 4, 6) + offset}
        check(graph, feed, as_written(model, feed)[0])


def test_a_weight_whose_shape_the_file_reads_is_saved_right():
    model = parse(
        """g (float[n, 8] x) => (float[m, 4] y) {
            sums = MatMul(x, w)
            columns = Shape<start = 1>(w)
            rest = Constant<value = int64[1] {-1}>()
            shape = Concat<axis = 0>(rest, columns)
            y = Reshape(sums, shape)
        }""",
        w=normal(8, 4),
    )
    feed = {"x": normal(20, 8)}
    check(mt.quantize(model, feed), feed, as_written(model, feed)[0])


@pytest.mark.parametrize(
    ("mode", "bits"), [("static", 8), ("dynamic", 8), ("weight-only", 8), ("weight-only", 4)]
)
def test_a_traced_function(mode, bits):
    kernel, bias, w = normal(8, 3, 3, 3) / 5, normal(8), normal(128, 128, seed=1) / 11

    def network(x):
        h = mt.reshape(mt.relu(mt.conv(x, kernel, bias)), (-1, 128))
        h, _ = mt.scan(lambda h, step: (mt.tanh(h @ w) + step, None), h, np.float32([0, 0.1]))
        return mt.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] @ w.T), (0, h))[1]

    x = normal(32, 3, 6, 6)
    traced = mt.jit(network).graph(x)
    feed = {traced.inputs[0].name: x}
    report = Quantization(mode=mode, weight_bits=bits).quantize(traced, feed)
    assert [layer.node for layer in report.layers] == ["Conv_0", "MatMul_1", "MatMul_2"]
    assert integer_products(report.graph) == (0 if mode == "weight-only" else 3)
    check(report.graph, feed, mt.compile(traced)(x)[0], 0.05 if bits == 8 else 0.3)
    assert report.after.bytes < report.before.bytes * (0.4 if bits == 8 else 0.3)
