"""Products and lookups of weights in blocks, against the same weights in float arithmetic."""

import numpy as np
import onnx
import pytest
from decoders import MICROSOFT, packed
from onnx_models import ModelBuilder, assert_close, assert_within, onnx_runtime
from processors import running_on

import minitvm as mt

# Bits, block, depth, columns and zero points.
CASES = [
    (4, 32, 96, 70, None),
    (4, 16, 40, 5, "packed"),
    (4, 128, 300, 33, "float"),
    (8, 32, 64, 130, None),
    (8, 64, 200, 17, "packed"),
    (2, 32, 96, 20, "packed"),
]


class Blocks:
    """Random weights, of which the first column is all at the largest integer."""

    def __init__(self, bits: int, block: int, depth: int, columns: int, zeros: str | None) -> None:
        random, count = np.random.default_rng(depth), -(-depth // block)
        self.sizes = {"bits": bits, "block_size": block}
        self.integers = random.integers(0, 2**bits, (columns, count * block))
        self.integers[0] = 2**bits - 1
        self.scales = np.float32(random.uniform(-0.1, 0.1, (columns, count)))
        points = np.full((columns, count), 2 ** (bits - 1))
        self.zero_points = None
        if zeros:
            points = random.integers(0, 2**bits, points.shape) + (0.25 if zeros == "float" else 0)
            self.zero_points = np.float32(points) if zeros == "float" else packed(points, bits)
        centred = self.integers - points.repeat(block, 1)
        self.reals = (centred * self.scales.repeat(block, 1))[:, :depth]

    def parameters(self, b: ModelBuilder) -> list[str]:
        arrays = [x for x in (self.scales, self.zero_points) if x is not None]
        return [b.constant(x, x.dtype) for x in arrays]

    def product(self) -> onnx.ModelProto:
        b, (columns, depth) = ModelBuilder(), self.reals.shape
        rows = packed(self.integers, self.sizes["bits"]).reshape(*self.scales.shape, -1)
        operands = b.input("x", ["rows", depth]), b.constant(rows, np.uint8), *self.parameters(b)
        sizes = {"K": depth, "N": columns, **self.sizes}
        return b.model(b.node("MatMulNBits", *operands, accuracy_level=4, **sizes, **MICROSOFT))

    def lookup(self) -> onnx.ModelProto:
        b = ModelBuilder()
        table = b.constant(packed(self.integers, self.sizes["bits"]), np.uint8)
        operands = table, b.input("ids", [2, "n"], np.int64), *self.parameters(b)
        return b.model(b.node("GatherBlockQuantized", *operands, **self.sizes, **MICROSOFT))


def exact_in_bytes(rows: int, depth: int) -> np.ndarray:
    """Integers that rounding to bytes leaves alone, since any eight have a 127 among them."""
    x = np.random.default_rng(rows).integers(-127, 128, (rows, depth))
    x[:, ::8] = x[0] = 127
    return np.float32(x)


def assert_is_product(actual: np.ndarray, x: np.ndarray, blocks: Blocks) -> None:
    assert_within(actual, x @ blocks.reals.T, 1e-5 * np.abs(x) @ np.abs(blocks.reals.T))


@running_on("native", "x86-64", "x86-64-v3", "x86-64-v4", "cascadelake")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_integer_sums_are_exact(case, target):
    blocks = Blocks(*case)
    executable = mt.compile(blocks.product(), target=target)
    for rows in (1, 2, 7, 70):
        x = exact_in_bytes(rows, case[2])
        assert_is_product(executable(x)[0], x, blocks)
    assert executable(x[:0])[0].shape == (0, case[3])


@pytest.mark.parametrize("target", ["aarch64", "neoverse-v1", "cortex-a72"])
@pytest.mark.parametrize("case", CASES[::2] + CASES[3:4], ids=str)
@pytest.mark.parametrize("rows", [1, 7])
def test_on_arm(arm, case, target, rows):
    blocks, x = Blocks(*case), exact_in_bytes(rows, case[2])
    like = np.zeros((rows, case[3]), np.float32)
    assert_is_product(arm.run(blocks.product(), {"x": x}, [like], target=target)[0], x, blocks)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("x86-64-v3", "vpmaddubsw"), ("cascadelake", "vpdpbusd"), ("aarch64", "sdot")],
)
def test_the_instruction(target, instruction):
    assert instruction in mt.inspect(Blocks(*CASES[0]).product(), "asm", target=target)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_outlier_costs_precision_only_to_its_neighbours(case):
    blocks = Blocks(*case)
    x = np.random.default_rng(0).standard_normal((9, case[2]), np.float32)
    x[:, 3] *= 1e4
    x[4] = 0
    steps = np.full_like(x, 5 / 127)
    steps[:, :32] = np.abs(x[:, 3:4]) / 127 + 5 / 127
    steps[:, 3] = 1e-5 * np.abs(x[:, 3])
    (actual,) = mt.compile(blocks.product())(x)
    assert_within(actual, x @ blocks.reals.T, steps / 2 @ np.abs(blocks.reals.T))
    assert not actual[4].any()


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_number_that_is_not_finite_spoils_its_row_alone(number):
    blocks, x = Blocks(*CASES[0]), exact_in_bytes(3, 96)
    x[1, 40] = number
    (actual,) = mt.compile(blocks.product())(x)
    assert not np.isfinite(actual[1]).any()
    assert_is_product(actual[::2], x[::2], blocks)


@pytest.mark.parametrize("target", ["native", "opencl"])
@pytest.mark.parametrize(
    "case", [(4, 32, 96, 70, None), (4, 16, 48, 5, "packed"), (8, 32, 64, 33, "packed")], ids=str
)
def test_a_lookup(case, target):
    blocks, ids = Blocks(*case), np.array([[0, 4, -1], [3, 3, case[3] - 1]])
    executable = mt.compile(blocks.lookup(), target=target)
    assert_close(executable(ids), [np.float32(blocks.reals[ids])], 1e-6)
    ids[0] = case[3], -case[3] - 1, 10**9  # for which the operator gives zeros
    assert_close(executable(ids), onnx_runtime(blocks.lookup()).run(None, {"ids": ids}), 1e-6)
