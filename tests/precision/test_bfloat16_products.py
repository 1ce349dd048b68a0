"""Where a processor multiplies bfloat16 faster, `auto` rounds the factors and nothing else."""

import dataclasses
import re

import ml_dtypes
import numpy as np
import onnx
import onnx_models
import pytest
from attention_models import Attention, weighted
from onnx_models import ModelBuilder, assert_close, assert_identical, onnx_runtime
from processors import ArmRunner, running_on

import minitvm as mt
from minitvm import autoschedule as auto
from minitvm.precision import MixedPrecisionConverter, PrecisionConfig, PrecisionPolicy

INSTRUCTIONS = {"znver4": "vdpbf16ps", "neoverse-v1": "bfdot"}
# The first multiplies bfloat16, and the second runs the same graph without the instruction.
anywhere = running_on("znver4", "x86-64-v3")


def converted(model: onnx.ModelProto) -> mt.Graph:
    config = PrecisionConfig(PrecisionPolicy.AUTO_MIXED, target="znver4")
    return MixedPrecisionConverter(config).convert_graph(model)


def rounded(x: np.ndarray) -> np.ndarray:
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def layers() -> tuple[onnx.ModelProto, onnx_models.Feed]:
    """The factors are small integers, so every sum is exact, even by Winograd's method."""
    b, random = ModelBuilder(), np.random.default_rng(0)
    feed = {}

    def given(*shape: int, names: tuple[str, ...] = ()) -> str:
        name = f"x{len(feed)}"
        feed[name] = np.float32(random.integers(-3, 4, shape))
        return b.input(name, [*names, *shape[len(names) :]])

    def fixed(*shape: int) -> str:
        return b.constant(random.integers(-3, 4, shape))

    def convolution(image: tuple, weights: tuple, op: str = "Conv", **more: object) -> str:
        return b.node(op, given(*image), fixed(*weights), **more)

    outputs = [
        b.node("MatMul", given(13, 200, names=("m",)), fixed(200, 37)),
        b.node("MatMul", given(9, 33), fixed(33, 70)),
        b.node("MatMul", given(7, 21, names=("p", "k")), given(21, 18, names=("k",))),
        b.node("MatMul", given(2, 40, 1301), given(2, 1301, 70)),
        b.node("Gemm", given(50, 11), given(19, 50), fixed(19), transA=1, transB=1),
        convolution((2, 3, 21, 18), (10, 3, 3, 3), strides=[2, 2], pads=[1] * 4),
        convolution((1, 17, 5, 6), (9, 17, 3, 2)),
        convolution((1, 24, 6, 6), (24, 8, 3, 3), group=3, pads=[1] * 4),
        convolution((1, 64, 27, 28), (64, 64, 3, 3), pads=[1] * 4),
        convolution((1, 67, 28, 28), (70, 67, 3, 3), pads=[1] * 4),
        convolution((1, 16, 30), (16, 8, 4), "ConvTranspose", strides=[2]),
    ]
    return b.model(*outputs), feed


@pytest.mark.parametrize(("target", "instruction"), INSTRUCTIONS.items())
def test_every_layer_uses_the_instruction(target: str, instruction: str) -> None:
    text = mt.inspect(layers()[0], "kernels", precision="auto", target=target)
    products = [kernel for kernel in text.split("\n\n") if "add= mul" in kernel]
    assert len(products) >= 11
    assert all(re.search(f"tensorize .* {instruction}", kernel) for kernel in products)
    assert re.search(r"winograd \S+ 2", text)


def test_a_processor_on_which_it_is_slow_does_not() -> None:
    loops = mt.inspect(converted(layers()[0]), "loops", target="sapphirerapids")
    assert "vdpbf16ps" not in loops


@anywhere
def test_layers_are_exact(target: str) -> None:
    model, feed = layers()
    actual = mt.compile(converted(model), target=target, winograd=target == "znver4").run(feed)
    for got, wanted in zip(actual, onnx_runtime(model).run(None, feed), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_layers_are_exact_on_arm(arm: ArmRunner) -> None:
    model, feed = layers()
    expected = onnx_runtime(model).run(None, feed)
    actual = arm.run(converted(model), feed, expected, target="neoverse-v1")
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    with pytest.raises(mt.Error, match="lacks bf16"):
        arm.run(converted(model), feed, expected, "neoverse-n1", "neoverse-v1")


@pytest.mark.parametrize("instruction", INSTRUCTIONS.values())
@pytest.mark.parametrize("depth", [0, 1, 2, 7, 40])
def test_any_target_runs_the_portable_definition(instruction: str, depth: int) -> None:
    kernel = mt.kernel("""
        input A: bfloat16[5, K]; input B: bfloat16[K, 19]
        S[i, j] += float32(A[i, k]) * float32(B[k, j]); C[i, j] = S[i, j]""")
    schedule = auto.ScheduleConfig().add_transform("S:k", auto.ScheduleParam.tensorize(instruction))
    random = np.random.default_rng(depth)
    a, b = (random.integers(-9, 10, shape) for shape in [(5, depth), (depth, 19)])
    [c] = kernel.compile(schedule, target="x86-64")(*(x.astype(ml_dtypes.bfloat16) for x in (a, b)))
    np.testing.assert_array_equal(c, a @ b)


@anywhere
def test_the_residual_stream_and_the_bias_are_not_rounded(target: str) -> None:
    b, random = ModelBuilder(), np.random.default_rng(1)
    x, w, bias = (random.standard_normal(s, np.float32) for s in [(20, 32), (32, 32), 32])
    stream, expected = b.input("x", ["n", 32]), x
    for _ in range(2):
        update = b.node("Gemm", stream, b.constant(w), b.constant(bias))
        stream = b.node("Add", stream, update)
        expected = np.float32(expected + (np.float64(rounded(expected)) @ rounded(w) + bias))
    graph = converted(b.model(stream))
    assert_close(mt.compile(graph, target=target).run({"x": x}), [expected], 1e-5)
    # The input is rounded by a kernel of its own, and the stream by the kernel that makes it.
    assert mt.inspect(graph, "loops", target="znver4").count("launch ") == 3


@running_on("znver4", "x86-64")
def test_rounding_is_exact_for_every_kind_of_number(target: str) -> None:
    halves = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    x = (halves | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32).ravel()
    kernel = mt.kernel("input X: float32[N]; Y[i] = float32(bfloat16(X[i]))")
    [y] = kernel.compile(target=target)(x)
    assert np.isnan(y[np.isnan(x)]).all()
    assert_identical([y[~np.isnan(x)]], [rounded(x[~np.isnan(x)])])


def assert_attends(executable: mt.Executable, case: Attention) -> None:
    inputs = {name: rounded(x) for name, x in case.inputs().items()}
    # A weight is off by at most 2^-9 and the exponential's 1e-4, in the sum and in the total.
    allowed = 2 * (2**-9 + 1e-4) * np.abs(inputs["v"]).max(initial=0)
    np.testing.assert_allclose(executable.run(inputs)[0], case.expected(**inputs), 0, allowed)


@anywhere
@pytest.mark.parametrize(
    "case",
    [
        Attention(49, 49),
        Attention(101, 1101),
        Attention(601, 601, causal=True),
        Attention(700, 301, window=50),
        Attention(50, 600, heads=6, key_heads=2),
    ],
    ids=str,
)
def test_attention_with_odd_and_hidden_keys(case: Attention, target: str) -> None:
    assert_attends(mt.compile(converted(case.model()), target=target), case)


@anywhere
def test_attention_of_any_length(target: str) -> None:
    case = Attention(0, 0, heads=4, is_dynamic=True)
    executable = mt.compile(converted(case.model()), target=target)
    for queries, keys in [(1, 1), (3, 0), (2, 2), (1, 601), (97, 512), (25, 513)]:
        assert_attends(executable, dataclasses.replace(case, queries=queries, keys=keys))


@anywhere
def test_attention_whose_heads_have_one_channel(target: str) -> None:
    def attend(q, k, v):
        q, k, v = (mt.reshape(mt.transpose(x, (1, 0)), (2, 7, 1)) for x in (q, k, v))
        return mt.softmax(q @ mt.transpose(k, (0, 2, 1))) @ v

    inputs = rounded(np.random.default_rng(2).standard_normal((3, 7, 2)))
    actual = mt.compile(mt.jit(attend).graph(*inputs), target=target, precision="bf16")(*inputs)
    q, k, v = np.float64(inputs.mT[..., None])
    assert_close(actual, [np.float32(weighted(q @ k.mT, v))], 3e-2)


def test_both_products_of_attention_use_it_and_grouped_heads_are_not_repeated() -> None:
    model = Attention(50, 601, heads=6, key_heads=2).model()
    loops = mt.inspect(model, "loops", precision="auto", target="znver4")
    assert loops.count("add= vdpbf16ps") == 2
    # The packed keys and values have two samples of two heads.
    assert set(re.findall(r"\.pack0: uint32\[(\d+),", loops)) == {"4"}


@anywhere
def test_networks_stay_near_float32_on_any_number_of_threads(target: str) -> None:
    for model, feed in [
        (onnx_models.cnn(), onnx_models.cnn_inputs(2)),
        (onnx_models.transformer(), onnx_models.transformer_inputs(3, 11)),
    ]:
        graph = converted(model)
        one, three = (mt.compile(graph, target=target, threads=n).run(feed) for n in (1, 3))
        assert_identical(one, three)
        assert_close(one, onnx_runtime(model).run(None, feed), 3e-2)
