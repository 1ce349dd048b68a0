"""QR, eigenvalues, singular values, least squares and norms, against NumPy."""

from typing import Any

import numpy as np
import pytest
from matrices import (
    SIZES,
    assert_orthonormal,
    assert_rounding,
    extremes,
    for_any_size,
    general,
    size_of,
    symmetric,
    transposed,
    with_values,
)
from numpy.testing import assert_allclose, assert_array_equal

import minitvm as mt
from minitvm import linalg

SHAPES = [(n, n) for n in SIZES] + [(0, 3), (3, 0), (1, 40), (40, 1), (70, 33), (33, 40)]
ANY_MATRICES = ("batch", "m", "n")


def check_qr(function: Any, m: int, n: int, dtype: str, mode: str) -> None:
    a = general(m, n, dtype)
    q, r = function(a)
    assert_rounding(q.astype(float) @ r, a, size_of(transposed(a)), dtype)
    assert_orthonormal(q)
    assert_array_equal(r, np.triu(r))
    for found, expected in zip((q, r), np.linalg.qr(a[0], mode), strict=True):
        assert_allclose(found[0], expected, 0, 1e4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("m", "n", "dtype", "mode"),
    [
        (0, 2, "float64", "complete"),
        (3, 3, "float32", "reduced"),
        (3, 12, "float64", "reduced"),
        (40, 9, "float32", "complete"),
        (70, 64, "float64", "reduced"),
    ],
)
def test_qr_of_a_fixed_size(m: int, n: int, dtype: str, mode: str) -> None:
    check_qr(mt.jit(lambda a: linalg.qr(a, mode)), m, n, dtype, mode)


def test_qr_of_any_size() -> None:
    complete = for_any_size(lambda a: linalg.qr(a, "complete"), mt.ArrayType(ANY_MATRICES, float))
    for m, n in SHAPES:
        check_qr(complete, m, n, "float64", "complete")


def check_eigh(function: Any, n: int, dtype: str) -> None:
    a = symmetric(n, dtype)
    values, vectors = function(a)
    row = values[:, None].astype(float)
    assert values.dtype == vectors.dtype == dtype
    assert np.all(np.diff(values) >= 0)
    assert_rounding(row, np.linalg.eigvalsh(a.astype(float))[:, None], size_of(a), dtype)
    assert_rounding(vectors * row @ transposed(vectors), a, size_of(a), dtype)
    assert_orthonormal(vectors)
    if n > 0:
        a[0, 0, -1], a[1, 0, 0] = np.nan, np.inf
        assert all(np.isnan(x[:2]).all() and np.isfinite(x[2:]).all() for x in function(a))


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(0, "float64"), (2, "float32"), (3, "float64"), (8, "float64"), (33, "float32")],
)
def test_eigh_of_a_fixed_size(n: int, dtype: str) -> None:
    check_eigh(mt.jit(linalg.eigh), n, dtype)


def test_eigh_of_any_size() -> None:
    function = for_any_size(linalg.eigh, mt.ArrayType(("batch", "n", "n"), float))
    for n in SIZES:
        check_eigh(function, n, "float64")


def test_eigvalsh_symmetrizes_or_reads_one_triangle() -> None:
    a = np.array([[4.0, 1], [2, 3]])
    mean, *halves = mt.jit(
        lambda a: (
            [linalg.eigvalsh(a)]
            + [linalg.eigvalsh(a, half, symmetrize_input=False) for half in "LU"]
        )
    )(a)
    assert_allclose(mean, np.linalg.eigvalsh((a + a.T) / 2))
    assert_allclose(halves, [np.linalg.eigvalsh(a, half) for half in "LU"])


def check_svd(function: Any, m: int, n: int, dtype: str, complete: bool) -> None:
    a, k = general(m, n, dtype), min(m, n)
    u, values, vh = function(a)
    expected = np.linalg.svd(a.astype(float), complete)
    assert [x.shape for x in (u, values, vh)] == [x.shape for x in expected]
    assert np.all(np.diff(values) <= 0)
    assert np.all(values >= 0)
    row, size = values[:, None].astype(float), expected.S[:, None].max(-1, None, True, 0)
    assert_rounding(row, expected.S[:, None], size, dtype)
    assert_rounding(u[..., :k] * row @ vh[:, :k], a, size, dtype)
    assert_orthonormal(u)
    assert_orthonormal(transposed(vh))


@pytest.mark.parametrize(
    ("m", "n", "dtype", "complete"),
    [
        (2, 0, "float64", True),
        (2, 2, "float32", True),
        (3, 3, "float64", True),
        (5, 20, "float32", False),
        (12, 9, "float32", True),
    ],
)
def test_svd_of_a_fixed_size(m: int, n: int, dtype: str, complete: bool) -> None:
    check_svd(mt.jit(lambda a: linalg.svd(a, complete)), m, n, dtype, complete)


def test_svd_of_any_size() -> None:
    function = for_any_size(lambda a: linalg.svd(a, False), mt.ArrayType(ANY_MATRICES, float))
    for m, n in SHAPES:
        check_svd(function, m, n, "float64", False)


@pytest.mark.parametrize(("m", "n"), [(6, 2), (4, 12)])
def test_least_squares_at_every_rank(m: int, n: int) -> None:
    rng, ranks = np.random.default_rng(m), range(min(m, n) + 1)
    a = np.array([with_values(rng, m, n, np.geomspace(1, 1e-3, rank)) for rank in ranks])
    b = rng.standard_normal(m)
    x, residuals, rank, values = mt.jit(linalg.lstsq)(a, b)
    expected = np.array([np.linalg.lstsq(each, b)[0] for each in a])
    assert_allclose(x, expected, 1e-9, strict=True)
    assert_allclose(
        residuals, ((a @ expected[..., None])[..., 0] - b) ** 2 @ np.ones((m, 1)), 0, 1e-9
    )
    assert_array_equal(rank, ranks, strict=True)
    assert_allclose(values, np.linalg.svdvals(a), 0, 1e-14)


def test_cutoffs_and_ranks() -> None:
    a = with_values(np.random.default_rng(0), 4, 2, np.array([10, 0.1])) * np.ones((2, 1, 1))
    cutoffs = np.array([0.001, 0.05])

    def results(module: Any, a: Any) -> Any:
        return [
            module.pinv(a, rtol=cutoffs),
            module.pinv(a[0].T),
            module.lstsq(a[0], np.ones((4, 2)), 0.05)[0],
            module.matrix_rank(a, rtol=cutoffs),
            module.matrix_rank(a, 4 * cutoffs),
            module.matrix_rank(a[0, 0]),
        ]

    found = mt.jit(lambda a: results(linalg, a))(a)
    for x, expected in zip(found, results(np.linalg, a), strict=True):
        assert_allclose(x, expected, 1e-12)


def test_norms() -> None:
    x = np.random.default_rng(0).standard_normal((2, 3, 4))
    x[0, 1], x[1, 0, 0] = 0, 0

    def results(module: Any, x: Any) -> Any:
        return [
            module.norm(x),
            module.norm(x, keepdims=True),
            module.norm(x[:0], axis=0),
            module.norm(x[:0], np.inf, axis=0),
            *(module.norm(x, p, -1) for p in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)),
            *(module.norm(x, p, (2, 0), True) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf)),
            module.norm(x[1], -np.inf),
            module.vector_norm(x, axis=(0, 2), ord=1, keepdims=True),
            module.matrix_norm(x, keepdims=True),
        ]

    found = mt.jit(lambda x: results(linalg, x))(x)
    with np.errstate(divide="ignore"):
        for norm, expected in zip(found, results(np.linalg, x), strict=True):
            assert_allclose(norm, expected, 1e-13, 1e-15, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norms_neither_overflow_nor_underflow(dtype: str) -> None:
    limits = np.finfo(dtype)
    scales = np.array([*extremes(dtype), limits.max / 8, limits.tiny, 0, np.inf, np.nan], dtype)
    x = scales[:, None] * np.array([3, -4], dtype)
    two, three = mt.jit(lambda x: [linalg.norm(x, p, -1) for p in (2, 3)])(x)
    assert_allclose(two, 5 * scales, 4 * limits.eps)
    assert_allclose(three, 91 ** (1 / 3) * scales, 4 * limits.eps)
