"""A float16 overflow that the conversion causes is an error, and no other infinity is."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import minitvm, refusal
from onnx import TensorProto
from onnx_models import ModelBuilder, assert_identical

import minitvm as mt
from minitvm.precision import MixedPrecisionConverter, PrecisionConfig, PrecisionPolicy

# By default a CPU's activations stay float32, where nothing overflows.
ROUNDED = replace(PrecisionConfig.named("fp16"), excess_precision=False)


def overflow_in(node: str) -> pytest.RaisesExc[mt.Error]:
    return pytest.raises(mt.Error, match=f"^{node}: a value overflows float16.*bf16")


def amplifier(last: str = "Identity") -> onnx.ModelProto:
    """Two products with the identity, of which the second multiplies by 1000."""
    b = ModelBuilder()
    y = b.node("MatMul", b.input("x", ["n", 37]), b.constant(np.eye(37)))
    y = b.node("MatMul", y, b.constant(1000 * np.eye(37)))
    bounds = (b.constant(0), b.constant(6)) if last == "Clip" else ()
    return b.model(b.node(last, y, *bounds))


def ones_but(value: float, rows: int = 3, at: tuple[int, int] = (-1, -1)) -> np.ndarray:
    x = np.ones((rows, 37), np.float32)
    x[at] = value
    return x


@pytest.mark.parametrize("last", ["Identity", "Sigmoid", "Clip", "Softmax", "Relu"])
def test_an_overflow_is_named_whatever_comes_after_it(last: str) -> None:
    executable = mt.compile(amplifier(last), precision=ROUNDED, threads=2)
    for rows, at in (1, (0, 0)), (7, (6, 36)), (3001, (2999, 17)):
        for value in (100, -100):
            with overflow_in("MatMul_1"):
                executable(ones_but(value, rows, at))
        assert np.isfinite(executable(ones_but(65, rows, at))[0]).all()
    with overflow_in("MatMul_0"):
        executable(ones_but(1e5))


def test_the_limit_is_where_numpy_rounds_to_infinity() -> None:
    b = ModelBuilder()
    executable = mt.compile(b.model(b.node("Relu", b.input("x", [1]))), precision=ROUNDED)
    limit = np.float32([65520])
    below = np.nextafter(limit, 0)
    assert executable(below)[0] == below.astype(np.float16) == 65504
    for x in (limit, -limit, np.float32([np.finfo(np.float32).max])):
        with overflow_in("Relu_0"):
            executable(x)


def test_the_first_node_of_a_fused_chain_to_overflow_is_named() -> None:
    b = ModelBuilder()
    y = b.node("Add", b.input("x", [2]), b.constant(9000))
    y = b.node("Div", b.node("Mul", y, b.constant(2)), b.constant(0.5))
    executable = mt.compile(b.model(b.node("Tanh", y)), precision=ROUNDED)
    for x, node in ([10000, 60000], "Add_0"), ([10000, 30000], "Mul_1"), ([10000, 0], "Div_2"):
        with overflow_in(node):
            executable(np.float32(x))


def test_what_cannot_overflow_is_not_checked() -> None:
    b = ModelBuilder()
    y = b.node(
        "Div", b.node("Clip", b.input("x", [2]), b.constant(0), b.constant(6)), b.constant(2)
    )
    y = b.node("Add", b.node("Erf", y), b.constant(1))
    model = b.model(b.node("Mul", y, b.input("z", [2])))
    checks = re.findall(
        r'check_float16 .* from "(\w+)"', mt.inspect(model, "optimized", precision=ROUNDED)
    )
    assert checks == ["Div_1", "Mul_4", "Mul_4"]  # x after the clip, z, and the product


def test_equal_kernels_name_their_own_nodes() -> None:
    b = ModelBuilder()
    y = b.input("x", [4, 4])
    for _ in range(5):
        y = b.node("MatMul", y, b.constant(10 * np.eye(4)))
    executable = mt.compile(b.model(y), precision=ROUNDED)
    for layer in range(5):
        with overflow_in(f"MatMul_{layer}"):
            executable(np.full((4, 4), 10.0 ** (4 - layer), np.float32))


def test_infinities_and_nan_that_float32_has_too_are_no_error() -> None:
    b = ModelBuilder()
    model = b.model(b.node("Add", b.node("Mul", b.input("x", [4]), b.constant(2)), b.constant(1)))
    executable = mt.compile(model, precision=ROUNDED)
    x = np.float32([np.inf, -np.inf, np.nan, 3])
    np.testing.assert_array_equal(executable(x)[0], 2 * x + 1)
    x[3] = 40000
    with overflow_in("Mul_0"):
        executable(x)


def test_the_models_own_float16_may_overflow() -> None:
    b = ModelBuilder()
    half = b.node("Cast", b.input("x", [2]), to=TensorProto.FLOAT16)
    (y,) = mt.compile(b.model(b.node("Add", half, half)), precision=ROUNDED)(np.float32([1e5, 4e4]))
    assert np.isinf(y).all()


def test_a_tiny_divisor_does_not_become_zero() -> None:
    b = ModelBuilder()
    tiny = b.node("Mul", b.input("x", [2]), b.constant(1e-3))
    model = b.model(b.node("Div", b.input("y", [2]), tiny), b.node("Log", tiny))
    x, y = np.float32([1e-6, 1e-7]), np.float32([0, 1])
    quotient, logarithm = mt.compile(model, precision=ROUNDED)(x, y)
    np.testing.assert_allclose(quotient, y / (x * 1e-3), rtol=1e-6)
    np.testing.assert_allclose(logarithm, np.log(x * 1e-3), rtol=1e-6)


def test_an_overflow_of_constants_is_named() -> None:
    b = ModelBuilder()
    product = b.node("Mul", b.constant(300), b.constant(400))
    with overflow_in("Mul_0"):
        mt.compile(b.model(b.node("Add", b.input("x", [2]), product)), precision=ROUNDED)


def test_an_overflow_is_found_in_loops_branches_and_calls() -> None:
    @mt.function
    def recurse(x: mt.Tracer, n: mt.Tracer) -> mt.Tracer:
        return mt.cond(n > 0, lambda: recurse(x * 10, n - 1), lambda: x)

    def loop(x: mt.Tracer, n: mt.Tracer) -> mt.Tracer:
        return mt.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * 10), (n * 0, x))[1]

    x = np.float32([1, 2])
    for f in (lambda x, n: recurse(x, n)), loop:
        executable = mt.compile(mt.jit(f).graph(x, np.int64(0)), precision=ROUNDED)
        with pytest.raises(mt.Error, match="overflows float16"):
            executable(x, np.int64(5))
        assert_identical(executable(x, np.int64(3)), [1000 * x])


def test_the_lanes_past_the_end_of_a_row_raise_no_alarm() -> None:
    b = ModelBuilder()
    # This would overflow for the zeros that stand in for missing elements.
    y = b.node("Mul", b.node("Sub", b.input("x", ["n", "m"]), b.constant(8192)), b.constant(16))
    model = b.model(*(b.node("ReduceMax", y, axes=[axis], keepdims=0) for axis in (0, 1)))
    columns = b.model(b.node("ReduceMax", y, axes=[0], keepdims=0))
    for executable in (mt.compile(each, precision=ROUNDED) for each in (model, columns)):
        for shape in (1, 1), (5, 13), (67, 131):
            assert all((y == 128).all() for y in executable(np.full(shape, 8200, np.float32)))


def test_each_remedy_works() -> None:
    model, x = amplifier("Sigmoid"), ones_but(100)
    hinted = replace(ROUNDED, node_hints={"MatMul_1": "float32"})
    measured = PrecisionConfig(
        PrecisionPolicy.DYNAMIC_MIXED, samples=[{"x": x}], excess_precision=False
    )
    for precision in "fp16", "bf16", hinted, measured:
        assert (mt.compile(model, precision=precision)(x)[0] == 1).all()


def test_with_master_weights_an_overflow_is_infinite() -> None:
    config = replace(PrecisionConfig.named("fp16"), master_weights=True)
    assert np.isinf(mt.compile(amplifier(), precision=config)(ones_but(100))[0]).sum() == 1


def test_saved_files_and_commands_report_an_overflow(folder: Path) -> None:
    onnx.save(amplifier("Sigmoid"), "model.onnx")
    np.save("x.npy", ones_but(100))
    MixedPrecisionConverter("fp16").convert_graph("model.onnx").save("half.mtvm")
    rounded = "model.onnx", "--precision", "fp16", "--no-excess-precision"
    minitvm("compile", *rounded, "-o", folder / "model.so")
    for model in rounded, ("half.mtvm",), (folder / "model.so",):
        assert "MatMul_1: a value overflows float16" in refusal("run", *model, "-i", "x.npy")
    result = mt.verify("model.onnx", {"x": ones_but(100)}, precision=ROUNDED)
    assert (result.passed, result.first_wrong_node) == (False, "MatMul_1")
