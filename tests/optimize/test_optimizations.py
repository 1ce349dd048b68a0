"""What each optimisation promises, read from `inspect`, and programs of extreme size."""

import re
import threading

import numpy as np
import onnx
import onnx_models
import pytest
import text_models
from onnx_models import ModelBuilder

import minitvm as mt


def operations(model: onnx.ModelProto | mt.Graph) -> list[str]:
    """The operations of the optimized graph that compute or move something."""
    found = re.findall(r"^\s+%\S+ = (\w+)", mt.inspect(model, "optimized"), re.MULTILINE)
    return [name for name in found if name not in ("constant", "broadcast", "reshape")]


def distinct_kernels(model: onnx.ModelProto | mt.Graph) -> int:
    return len(re.findall(r"^kernel ", mt.inspect(model, "kernels"), re.MULTILINE))


def convolve(b: ModelBuilder, x: str) -> str:
    return b.node("Conv", x, b.weight(8, 8, 3, 3), b.weight(8), pads=[1] * 4)


def layers(count: int) -> onnx.ModelProto:
    b = ModelBuilder()
    x = b.input("x", [64, 32])
    for _ in range(count):
        x = b.node("Tanh", b.node("MatMul", x, b.weight(32, 32)))
    return b.model(x)


def test_batch_norm_is_folded_into_the_convolution() -> None:
    b = ModelBuilder()
    x = convolve(b, b.input("x", [1, 8, 6, 6]))
    statistics = (b.weight(8, scale=0.1, mean=1) for _ in range(4))
    model = b.model(b.node("BatchNormalization", x, *statistics))
    assert sorted(operations(model)) == ["add", "conv", "transpose", "transpose"]


def test_no_transpose_lies_between_convolutions() -> None:
    found = operations(onnx_models.cnn())
    convolutions = [i for i, name in enumerate(found) if name == "conv"]
    assert len(convolutions) == 6
    between = " ".join(found[convolutions[0] : convolutions[-1]])
    # That one is a view, which puts the channels after the window's own axes.
    assert "transpose" not in between.replace("window transpose", "window")


@pytest.mark.parametrize("shape", [[12, 40], ["batch", "rows", 40]])
@pytest.mark.parametrize("op", ["Softmax", "LayerNormalization"])
def test_a_normalization_is_one_kernel(op: str, shape: list[int | str]) -> None:
    b = ModelBuilder()
    weights = [] if op == "Softmax" else [b.weight(40), b.weight(40)]
    assert distinct_kernels(b.model(b.node(op, b.input("x", shape), *weights))) == 1


def test_bias_residual_and_relu_join_the_convolution() -> None:
    graph = text_models.graph("""(%x: float32[1, 6, 6, 8], %w: float32[3, 3, 8, 8],
                                  %b: float32[8]) {
        %c = conv %x, %w {strides=[1, 1], dilations=[1, 1], input_dilations=[1, 1], low=[1, 1],
                          high=[1, 1]}
        %bias = broadcast %b {shape=[1, 6, 6, 8]}
        %biased = add %c, %bias
        %residual = add %biased, %x
        %zero = constant {value=float32[] [0]}
        %zeros = broadcast %zero {shape=[1, 6, 6, 8]}
        %y = max %residual, %zeros
        return %y }""")
    assert distinct_kernels(graph) == 1


def test_a_scaled_copy_of_what_is_in_memory_is_not_stored() -> None:
    def f(x: mt.Tracer) -> tuple[mt.Tracer, mt.Tracer]:
        third = x / 3
        return x * mt.tanh(third), x * mt.exp(third)

    assert distinct_kernels(mt.jit(f).graph(np.ones(100, np.float32))) == 2


def test_equal_kernels_are_compiled_once() -> None:
    assert distinct_kernels(layers(6)) == 1
    assert len(mt.bench(layers(6), profile=True, seconds=0).kernels) == 6


def test_dead_constant_and_repeated_work_is_gone() -> None:
    b = ModelBuilder()
    x = b.input("x", [5])
    b.node("Sin", x)
    twice = b.node("Mul", b.node("Exp", x), b.node("Exp", x))
    model = b.model(b.node("Add", twice, b.node("Cos", b.weight(5))))
    assert operations(model) == ["exp", "mul", "add"]


def test_the_arena_is_reused() -> None:
    (workspace,) = re.findall(r"workspace\D*(\d+)", mt.inspect(layers(10), "loops"))
    assert int(workspace) == 2 * 64 * 32 * 4


RECURSION = """(%n: int64[]) { %depth = call %n {callee="count"} return %depth }
    function count(%n: int64[]) -> (int64[]) {
      %one = constant {value=int64[] [1]}
      %done = less %n, %one
      %depth = if %done () { yield %n } () {
        %fewer = sub %n, %one
        %rest = call %fewer {callee="count"}
        %all = add %rest, %one
        yield %all
      }
      return %depth }"""


def test_recursion_that_is_too_deep_is_an_error() -> None:
    count = mt.compile(text_models.graph(RECURSION))
    finished = []

    def overflow_and_recover() -> None:
        with pytest.raises(mt.Error, match="too deep"):
            count(np.int64(10**9))
        finished.append(count(np.int64(1000))[0])

    overflow_and_recover()
    thread = threading.Thread(target=overflow_and_recover)
    thread.start()
    thread.join()
    assert finished == [1000, 1000]


def test_a_long_list_is_freed() -> None:
    """Freeing by recursion would overflow the stack, and a run that leaks ends in an error."""
    graph = text_models.graph("""(%n: int64[]) {
        %zero = constant {value=int64[] [0]}
        %one = constant {value=int64[] [1]}
        %null = pack
        %count, %list = while %zero, %null (%i: int64[], %l: pack) {
          %more = less %i, %n
          yield %more
        } (%i: int64[], %l: pack) {
          %next = add %i, %one
          %longer = pack %i, %l
          yield %next, %longer
        }
        %head, %tail = unpack %list : int64[], pack
        return %head }""")
    assert mt.compile(graph)(np.int64(500_000)) == [499_999]


def test_a_chain_of_100_000_nodes_compiles() -> None:
    steps = (f"%{i + 1} = {'add' if i % 2 else 'xor'} %{i}, %k\n" for i in range(100_000))
    graph = text_models.graph(
        f"(%0: uint32[4], %k: uint32[4]) {{ {''.join(steps)} return %100000 }}"
    )
    x = expected = np.arange(4, dtype=np.uint32)
    k = x * 7 + 3
    for _ in range(50_000):
        expected = (expected ^ k) + k
    np.testing.assert_array_equal(mt.compile(graph)(x, k)[0], expected)
