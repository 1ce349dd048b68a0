"""Attention, transposed convolutions and recurrent layers are quantized too."""

import re

import numpy as np
import onnx
import onnx_models
import pytest
from attention_models import Attention
from onnx_models import Feed, ModelBuilder, onnx_runtime
from processors import ArmRunner, running_on
from quantized_models import as_proto, as_written, integer_products, relative_error

import minitvm as mt
from minitvm.precision import Quantization

Case = tuple[onnx.ModelProto, Feed]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def transposed(image: tuple[int, ...], window: tuple[int, ...], **attributes: object) -> Case:
    b = ModelBuilder()
    operands = b.input("x", ["n", *image]), b.weight(image[0], 10, *window), b.weight(10)
    return b.model(b.node("ConvTranspose", *operands, **attributes)), {"x": normal(4, *image)}


def recurrent(op: str, directions: int = 1, **attributes: object) -> Case:
    b, width = ModelBuilder(), 24
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * width
    weights = [
        b.weight(directions, *shape, scale=0.15)
        for shape in [(rows, 20), (rows, width), (2 * rows,)]
    ]
    attributes["direction"] = "forward" if directions == 1 else "bidirectional"
    y = b.node(op, b.input("x", ["steps", 3, 20]), *weights, hidden_size=width, **attributes)
    return b.model(y), {"x": normal(12, 3, 20)}


def spelled_out_attention(keys: int, causal: bool) -> Case:
    b = ModelBuilder()
    shapes = {"q": (2, 9, 16), "k": (2, 16, keys), "v": (2, keys, 24)}
    q, k, v = (b.node("Neg", b.input(name, ["n", *shape])) for name, shape in shapes.items())
    scores = b.node("Mul", b.node("MatMul", q, k), b.constant(0.25))
    if causal:
        scores = b.node("Add", scores, b.constant(np.triu(np.full((9, keys), -np.inf), 1)))
    model = b.model(b.node("MatMul", b.node("Softmax", scores), v))
    return model, {name: normal(4, *shape) for name, shape in shapes.items()}


# Each has the number of its products that must sum in int32.
CASES = {
    "upsampling": (transposed((12, 9), (8,), strides=[4], pads=[2, 2]), 1),
    "uneven phases": (transposed((8, 5, 6), (3, 3), strides=[2, 2], output_padding=[1, 0]), 1),
    "dilated": (transposed((8, 5, 6), (3, 2), dilations=[2, 1]), 1),
    "lstm": (recurrent("LSTM"), 2),
    "two-way lstm": (recurrent("LSTM", 2), 2),
    "gru": (recurrent("GRU"), 2),
    "gru of pytorch": (recurrent("GRU", 2, linear_before_reset=1), 2),
    "rnn": (recurrent("RNN"), 2),
    "attention": (spelled_out_attention(9, False), 2),
    "causal attention": (spelled_out_attention(9, True), 2),
    "transformer": ((onnx_models.transformer(), onnx_models.transformer_inputs(6, 12)), 8),
    "long attention": (spelled_out_attention(701, False), 2),
}


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_it_runs_in_integers_and_onnx_runtime_agrees(name: str, mode: str) -> None:
    (model, feed), products = CASES[name]
    graph = mt.quantize(model, feed, mode)
    assert integer_products(graph) >= products
    (actual,) = mt.compile(graph).run(feed)
    error = relative_error(actual, onnx_runtime(model).run(None, feed)[0])
    assert 1e-4 < error < 0.04
    saved = as_proto(graph)
    # Each block of a long softmax is rounded by its own greatest weight, and not by the row's.
    share = 1 if name == "long attention" else 0.5
    assert relative_error(actual, as_written(saved, feed)[0]) < share * error
    assert relative_error(actual, onnx_runtime(saved).run(None, feed)[0]) < error
    assert integer_products(saved) >= products


ONE_OF_EACH = ["uneven phases", "two-way lstm", "causal attention", "long attention"]


@running_on("x86-64", "x86-64-v3")
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_other_processors_agree(name: str, target: str) -> None:
    (model, feed), _ = CASES[name]
    graph = mt.quantize(model, feed)
    (here,), (there,) = (mt.compile(graph, target=each).run(feed) for each in ("native", target))
    assert relative_error(there, here) < 2e-3


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_arm_agrees(name: str, arm: ArmRunner) -> None:
    (model, feed), _ = CASES[name]
    graph = mt.quantize(model, feed)
    here = mt.compile(graph).run(feed)
    assert relative_error(arm.run(graph, feed, here, target="neoverse-v1")[0], here[0]) < 2e-3


@pytest.mark.parametrize("name", ["uneven phases", "two-way lstm", "transformer"])
def test_training_prepares_and_converts_them(name: str) -> None:
    (model, feed), products = CASES[name]
    prepared = Quantization().quantization_aware_training_prepare(model, feed)
    converted = Quantization.quantization_aware_training_convert(prepared)
    assert integer_products(converted) >= products
    (rehearsed,), (actual,) = (mt.compile(each).run(feed) for each in (prepared, converted))
    assert relative_error(actual, rehearsed) < 5e-3


def test_attention_stays_one_kernel() -> None:
    (model, feed), _ = CASES["long attention"]
    kernels = mt.inspect(mt.quantize(model, feed), "kernels", target="cascadelake").split("\n\n")
    assert [len(re.findall(r"tensorize .* vpdpbusd", each)) for each in kernels].count(2) == 1


@pytest.mark.parametrize(
    "case", [Attention(33, 33, heads=4, causal=True), Attention(20, 601, window=9)], ids=str
)
def test_the_attention_operator(case: Attention) -> None:
    feed = case.inputs()
    graph = mt.quantize(case.model(), feed)
    assert integer_products(graph) == integer_products(as_proto(graph)) == 2
    (actual,) = mt.compile(graph).run(feed)
    assert 1e-4 < relative_error(actual, case.expected(**feed)) < 0.05


def test_a_traced_attention() -> None:
    case = Attention(17, 17)
    inputs = case.inputs()
    graph = mt.jit(lambda q, k, v: mt.attention(q, k, v)).graph(*inputs.values())
    quantized = mt.quantize(
        graph, dict(zip((x.name for x in graph.inputs), inputs.values(), strict=True))
    )
    assert integer_products(quantized) == 2
    assert (
        relative_error(mt.compile(quantized)(*inputs.values())[0], case.expected(**inputs)) < 0.05
    )


def test_a_cache_of_keys_and_values_is_not_rounded_at_every_step() -> None:
    model = onnx_models.parsed(
        """(float[n,1,16] x, float[n,s,16] past) => (float[n,1,16] y) {
            q = MatMul(x, w) all = Concat<axis=1>(past, q) k = Transpose<perm=[0,2,1]>(all)
            scores = MatMul(q, k) p = Softmax(scores) y = MatMul(p, all) }""",
        w=normal(16, 16),
    )
    assert integer_products(mt.quantize(model, mode="dynamic")) == 1


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_gpu_schedules_them(name: str) -> None:
    (model, feed), _ = CASES[name]
    for target in ("opencl", "cuda"):
        assert "function main" in mt.inspect(mt.quantize(model, feed), "loops", target=target)
