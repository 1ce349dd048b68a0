"""Graphs that are long or wide, and sizes whose formulas would double at every node."""

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import ModelBuilder, assert_close, assert_identical

import minitvm as mt


def assert_same_as_onnx_runtime(model: onnx.ModelProto, *shapes: tuple[int, ...]) -> None:
    executable, oracle = mt.compile(model), onnx_models.onnx_runtime(model)
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert_close(executable(x), oracle.run(None, {"x": x}))


def ints(b: ModelBuilder, *values: int) -> str:
    return b.constant(values, np.int64)


@pytest.mark.parametrize("layers", [100, 2200], ids=["on the stack", "on the heap"])
def test_the_parts_of_a_long_program_share_its_variables(layers: int) -> None:
    b = ModelBuilder()
    values = [b.input("x", ["n", 4])]
    for _ in range(layers):
        order = np.random.default_rng(len(values)).permutation(4)
        values.append(b.node("MatMul", values[-1], b.constant(np.eye(4)[order])))
    # The first layers' results are live to the end.
    total = b.node("Sum", *values[::10])
    assert_same_as_onnx_runtime(b.model(total, *values[5::50]), (3, 4), (70, 4))


def test_a_long_body_of_a_loop() -> None:
    turn = np.roll(np.eye(5, dtype=np.float32), 1, axis=0)

    def step(x: mt.Tracer) -> mt.Tracer:
        for _ in range(151):
            x = x @ turn
        return x * 2

    x = np.random.default_rng(0).uniform(1, 2, (3, 5)).astype(np.float32)
    doubled = mt.jit(lambda x: mt.while_loop(lambda x: mt.min(x) < 8, step, x))(x)
    assert_identical([doubled], [8 * x @ np.linalg.matrix_power(turn, 3)])


def test_a_concatenation_of_many_parts() -> None:
    b = ModelBuilder()
    x = b.input("x", ["n", 3])
    parts = [b.weight(i % 3, 3) if i % 4 else b.node("Mul", x, b.constant(i)) for i in range(150)]
    assert_same_as_onnx_runtime(b.model(b.node("Concat", *parts, axis=0)), (1, 3), (5, 3))


# ---- Sizes


def test_slices_of_slices() -> None:
    b = ModelBuilder()
    x = b.input("x", ["n"])
    for i in range(20):
        length = b.node("Shape", x)
        start = b.node("Sub", b.node("Div", length, ints(b, 9)), ints(b, 1 + i % 3))
        x = b.node("Slice", x, start, b.node("Sub", length, ints(b, 1)))
        x = b.node("Pad", x, ints(b, 2, 1), mode="constant")
        x = b.node("Add", x, b.constant(i + 1))
    assert_same_as_onnx_runtime(b.model(x), (1,), (20,), (700,))


def test_a_size_that_is_squared_again_and_again() -> None:
    b = ModelBuilder()
    x = b.input("x", ["n"])
    size = b.node("Shape", x)
    for _ in range(40):
        size = b.node("Mod", b.node("Mul", size, b.node("Add", size, ints(b, 2))), ints(b, 11))
    y = b.node("Tile", x, b.node("Add", size, ints(b, 1)))
    assert_same_as_onnx_runtime(b.model(y), (1,), (2,), (7,))


def test_a_split_into_many_parts_whose_sizes_are_data() -> None:
    b = ModelBuilder()
    b.node("Split", b.input("x", ["n"]), b.input("sizes", [70], np.int64))
    model, names = b.model(), [f"part{i}" for i in range(70)]
    model.graph.node[0].output[:] = names
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[::23])
    random = np.random.default_rng(0)
    sizes = random.integers(0, 4, 70)
    x = random.standard_normal(sizes.sum(), np.float32)
    assert_identical(mt.compile(model)(x, sizes), np.split(x, np.cumsum(sizes))[:70:23])


def test_a_slice_knows_that_its_axis_is_not_negative() -> None:
    """As in attention by relative positions."""
    b = ModelBuilder()
    x = b.input("x", ["n"])
    rest = b.node("Sub", b.node("Shape", x), ints(b, 1))
    padded = b.node("Pad", x, b.node("Concat", rest, ints(b, 0), axis=0))
    model = b.model(b.node("Slice", padded, rest, ints(b, 2**63 - 1)))
    assert list(mt.load(model).outputs[0].shape) == ["n"]
    assert_same_as_onnx_runtime(model, (1,), (6,))


def test_a_size_of_too_many_terms_is_refused() -> None:
    b = ModelBuilder()
    x = b.node("Pad", b.input("x", [f"n{i}" for i in range(16)]), ints(b, *[1] * 32))
    with pytest.raises(mt.Error, match="the formula for a size is longer than the limit"):
        mt.load(b.model(b.node("Flatten", x)))
