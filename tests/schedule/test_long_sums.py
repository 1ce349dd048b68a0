"""Long sums are as exact as pairwise ones, whatever the threads and the caller's float mode."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx_models
import pytest
from onnx_models import ModelBuilder
from processors import ArmRunner

import minitvm as mt
from minitvm import autoschedule as auto

# NumPy's pairwise sums are off by up to 2e-7 on these terms, and sums in order by 1e-4 to 1e-1.
PAIRWISE = 4e-7

SUMS = {
    "all": ((10**7,), (0,)),
    "rows": ((3, 10**6 + 7), (1,)),
    "columns": ((10**6 + 7, 3), (0,)),
    "wide columns": ((100_003, 37), (0,)),
    "short inner axis": ((200_000, 5, 3), (0, 2)),
    "channels last": ((2, 700, 500, 6), (1, 2)),
}


def reduction(op: str, shape: onnx_models.Shape, axes: tuple[int, ...]) -> mt.Graph:
    b = ModelBuilder()
    x = b.input("x", shape)
    if op == "ReduceSum":
        return mt.load(b.model(b.node(op, x, b.constant(axes, np.int64))))
    return mt.load(b.model(b.node(op, x, axes=axes)))


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("shape", "axes"), SUMS.values(), ids=SUMS)
def test_a_sum_is_exact_and_the_same_on_any_threads(
    shape: tuple[int, ...], axes: tuple[int, ...], is_open: bool
) -> None:
    model = reduction("ReduceSum", list("abcd"[: len(shape)]) if is_open else shape, axes)
    for x in np.full(shape, 0.1, np.float32), np.random.default_rng(0).random(shape, np.float32):
        first, *others = (mt.compile(model, threads=threads)(x) for threads in (1, 2, 5))
        np.testing.assert_allclose(first[0], x.sum(axes, np.float64, keepdims=True), PAIRWISE)
        for other in others:
            onnx_models.assert_identical(other, first)


def test_every_length_near_a_block_is_summed_whole() -> None:
    rows, columns = (mt.compile(reduction("ReduceSum", ["a", "b"], (axis,))) for axis in (1, 0))
    for length in [0, 1, *range(31, 34), *range(63, 67), 96, 97, 2047, 2048, 2049, 2081, 4100]:
        x = np.float32(np.random.default_rng(length).integers(0, 100, (length, 11)))
        np.testing.assert_array_equal(columns(x)[0][0], x.sum(0))
        np.testing.assert_array_equal(rows(x.T)[0][:, 0], x.sum(0))


def test_a_mean_after_a_convolution_is_exact() -> None:
    b = ModelBuilder()
    y = b.node("Conv", b.input("x", [1, 1, 1500, 1000]), b.constant(np.full((5, 1, 1, 1), 0.1)))
    model = b.model(b.node("GlobalAveragePool", y))
    [mean] = mt.compile(model)(np.ones((1, 1, 1500, 1000), np.float32))
    np.testing.assert_allclose(mean, np.float32(0.1), PAIRWISE)


def test_float64_sums_and_dot_products_are_exact_too() -> None:
    np.testing.assert_allclose(mt.sum(np.full(4 * 10**6, 0.1)), 400_000, 1e-15)
    x = np.full(4 * 10**6, 0.1, np.float32)
    np.testing.assert_allclose(mt.matmul(x, np.ones_like(x)), x.sum(dtype=np.float64), PAIRWISE)


@pytest.mark.parametrize("depth", [300_000, "k"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 20), (7, 19), (13, 1)])
def test_a_deep_product_is_as_exact_as_one_block(rows: int, depth: int | str, columns: int) -> None:
    b = ModelBuilder()
    model = b.model(b.node("MatMul", b.input("a", [rows, depth]), b.input("b", [depth, columns])))
    left, right = np.full((rows, 300_000), 0.1, np.float32), np.ones((300_000, columns), np.float32)
    np.testing.assert_allclose(mt.compile(model)(left, right)[0], 30_000, 1e-5)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [([np.inf], np.inf), ([-np.inf], -np.inf), ([np.inf, -np.inf], np.nan), ([3e38] * 2, np.inf)],
)
def test_infinities_survive(terms: list[float], expected: float) -> None:
    x = np.ones((5000, 3), np.float32)
    x[[100, 3000][: len(terms)], 1] = terms
    np.testing.assert_array_equal(mt.sum(x, axis=0), [5000, expected, 5000])


def test_a_schedule_by_hand_is_as_exact() -> None:
    columns = mt.kernel("input A: float32[K, 5]\nS[j] += A[k, j]")
    x = np.full((10**6, 5), 0.1, np.float32)
    for schedule in auto.ScheduleConfig(), auto.ScheduleConfig().reorder(["k", "j"]):
        np.testing.assert_allclose(columns.compile(schedule)(x)[0], 100_000, PAIRWISE)


def test_sums_are_exact_on_aarch64(arm: ArmRunner) -> None:
    x = np.full((300_000, 3), 0.1, np.float32)
    model = reduction("ReduceMean", x.shape, (0,))
    np.testing.assert_allclose(arm.run(model, {"x": x}, [x[:1]])[0], x[:1], PAIRWISE)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Sets the bits in glibc's fenv_t, which holds MXCSR on x86-64 and FPCR on AArch64."""
    word, bits = (7, 0x8040) if platform.machine() == "x86_64" else (0, 1 << 24)
    libm = ctypes.CDLL("libm.so.6")
    usual, flushing = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    libm.fegetenv(flushing)
    flushing[word] |= bits
    libm.fesetenv(flushing)
    try:
        yield
    finally:
        libm.fesetenv(usual)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_callers_denormal_mode_plays_no_part(threads: int) -> None:
    least = np.ones((64, 3000), np.uint32).view(np.float32)
    b = ModelBuilder()
    # The compiler folds this sum of two denormal constants itself.
    twice = b.node("Add", b.constant(least[0, 0]), b.constant(least[0, 0]))
    terms = b.node("Add", b.input("x", least.shape), twice)
    model = b.model(b.node("ReduceSum", terms, b.constant([1], np.int64)))
    with flushing_denormals():
        [sums] = mt.compile(model, threads=threads)(least)
        callers_sum = least[0, 0] + least[0, 0]
    np.testing.assert_array_equal(sums.view(np.uint32), 9000)
    assert callers_sum.view(np.uint32) == 0
