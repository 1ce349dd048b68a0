"""Solvers, determinants and the Cholesky factorization, against NumPy and SciPy."""

from typing import Any

import numpy as np
import pytest
import scipy.linalg
from matrices import SIZES, assert_rounding, extremes, for_any_size, regular, size_of, transposed
from numpy.testing import assert_allclose, assert_array_equal

import minitvm as mt
from minitvm import linalg

FIXED = [(0, "float64"), (1, "float32"), (3, "float64"), (8, "float32"), (32, "float64")]
FIXED += [(33, "float32"), (64, "float64")]


def by_lu(a: Any, b: Any) -> Any:
    return linalg.solve(a, b), *linalg.lu(a), *linalg.slogdet(a)


def check_lu(function: Any, n: int, dtype: str) -> None:
    a = regular(n, dtype)
    b = np.random.default_rng(0).standard_normal((len(a), n, 3)).astype(dtype)
    x, p, lower, upper, sign, logarithm = function(a, b)
    assert {y.dtype.name for y in (x, p, lower, upper, sign, logarithm)} == {dtype}
    assert_rounding(a.astype(float) @ x, b, size_of(a) * size_of(x), dtype)
    assert_rounding(p @ lower.astype(float) @ upper, a, size_of(a), dtype)
    assert np.all(abs(lower) <= 1)
    assert_array_equal(lower, np.tril(lower))
    assert_array_equal(upper, np.triu(upper))
    expected = np.linalg.slogdet(a.astype(float))
    assert_array_equal(sign, expected.sign)
    assert_allclose(logarithm, expected.logabsdet, 1e-5, 1e-2)
    rounding = 10 * n * np.linalg.cond(a[0]) * np.finfo(dtype).eps if n else 0
    assert_allclose(logarithm[0], expected.logabsdet[0], 0, rounding)


@pytest.mark.parametrize(("n", "dtype"), FIXED)
def test_lu_of_a_fixed_size(n: int, dtype: str) -> None:
    check_lu(mt.jit(by_lu), n, dtype)


def test_lu_of_any_size() -> None:
    types = [mt.ArrayType(("batch", "n", k), "float64") for k in ("n", "k")]
    function = for_any_size(by_lu, *types)
    for n in SIZES:
        check_lu(function, n, "float64")


def by_cholesky(a: Any, b: Any) -> Any:
    factor = linalg.cholesky(a)
    return factor, linalg.cho_solve((factor, True), b)


def check_cholesky(function: Any, n: int, dtype: str) -> None:
    rng = np.random.default_rng(n)
    root, place = rng.standard_normal((n, 2 * n)), np.linspace(0, 1, n)
    plain, scales = root @ root.T, np.geomspace(1e-8, 1e8, n)
    kernel = np.exp(-((place[:, None] - place) ** 2)) + 20 * n * np.finfo(dtype).eps * np.eye(n)
    batch = [plain, kernel, plain * scales * scales[:, None], *(plain * s for s in extremes(dtype))]
    a, b = np.array(batch, dtype), rng.standard_normal(n).astype(dtype)
    factor, x = function(a, b)
    assert_rounding(factor.astype(float) @ transposed(factor), a, size_of(a), dtype)
    assert_rounding(factor[0], np.linalg.cholesky(plain), size_of(factor[0]), dtype)
    x, b = x[..., None], np.broadcast_to(b[:, None], (len(a), n, 1))
    assert_rounding(a.astype(float) @ x, b, size_of(a) * size_of(x), dtype)

    if n > 0:
        a[0, -1, -1], a[1, 0, 0], a[2, n // 2, n // 2] = -1, 0, np.nan
        spoilt = function(a, b[0, :, 0])[0]
        assert_array_equal(spoilt[:3], np.tril(np.full((3, n, n), np.nan)))
        assert_array_equal(spoilt[3:], factor[3:])


@pytest.mark.parametrize(("n", "dtype"), FIXED)
def test_cholesky_of_a_fixed_size(n: int, dtype: str) -> None:
    check_cholesky(mt.jit(by_cholesky), n, dtype)


def test_cholesky_of_any_size() -> None:
    types = mt.ArrayType(("batch", "n", "n"), "float64"), mt.ArrayType(("n",), "float64")
    function = for_any_size(by_cholesky, *types)
    for n in SIZES:
        check_cholesky(function, n, "float64")


def test_cholesky_symmetrizes_or_reads_one_triangle() -> None:
    a = np.array([[4.0, 1], [2, 3]])
    options = [{}, {"upper": True}, {"symmetrize_input": False}]
    options.append({"upper": True, "symmetrize_input": False})
    found = mt.jit(lambda a: [linalg.cholesky(a, **each) for each in options])(a)
    for factor, each in zip(found, options, strict=True):
        read = a if "symmetrize_input" in each else (a + a.T) / 2
        assert_allclose(factor, scipy.linalg.cholesky(read, lower="upper" not in each))


@pytest.mark.parametrize("n", [3, 40])
def test_a_triangular_solve_reads_only_its_triangle(n: int) -> None:
    rng = np.random.default_rng(n)
    a, b = rng.standard_normal((n, n)) / n + 2 * np.eye(n), rng.standard_normal((n, 2))
    cases = [(0, True, False), (0, False, True), ("T", True, True), (1, False, False)]
    masks = [np.tri(n, k=-unit) if low else np.tri(n, k=-unit).T for _, low, unit in cases]

    def solve_all(matrices: Any, b: Any) -> Any:
        return [linalg.solve_triangular(t, b, *c) for t, c in zip(matrices, cases, strict=True)]

    found = mt.jit(solve_all)([np.where(mask, a, np.nan) for mask in masks], b)
    for x, case in zip(found, cases, strict=True):
        assert_allclose(x, scipy.linalg.solve_triangular(a, b, *case), 0, 1e-14)


def test_a_determinant_survives_partial_products_that_do_not() -> None:
    pivots = np.repeat([[-1e30, 1e-30], [1e-30, 1e30]], 33, 1)
    assert_allclose(linalg.det(np.float32(pivots[..., None] * np.eye(66))), [-1, 1], 1e-3)


@pytest.mark.parametrize("n", [3, 12])
def test_singular_matrices(n: int) -> None:
    a = np.random.default_rng(n).standard_normal((3, n, n))
    a[0], a[1, :, 1], a[2, 1] = 0, 0, 0
    determinant, (sign, logarithm), inverse = mt.jit(
        lambda a: (linalg.det(a), linalg.slogdet(a), linalg.inv(a))
    )(a)
    assert_array_equal([determinant, sign, logarithm], [[0] * 3, [0] * 3, [-np.inf] * 3])
    assert not np.isfinite(inverse).all((1, 2)).any()


@pytest.mark.parametrize("n", [2, 10])
def test_batches_broadcast(n: int) -> None:
    rng = np.random.default_rng(n)
    a, b = rng.standard_normal((2, 1, n, n)), rng.standard_normal((3, n, 4))

    def results(module: Any, a: Any, b: Any) -> Any:
        return module.solve(a, b), module.solve(a, b[0, :, 0]), module.inv(a), module.det(a)

    found = mt.jit(lambda a, b: results(linalg, a, b))(a, b)
    for x, expected in zip(found, results(np.linalg, a, b), strict=True):
        assert_allclose(x, expected, 1e-10, strict=True)


def test_powers_and_types() -> None:
    a, powers = np.array([[2, 1], [1, 3]]), (0, 1, 6, -3)
    *found, narrow, mixed = mt.jit(
        lambda a: [
            *(linalg.matrix_power(a, n) for n in powers),
            linalg.inv(a.astype("float16")),
            linalg.solve(a.astype("float32"), a.astype("float64")),
        ]
    )(a)
    for x, n in zip(found, powers, strict=True):
        assert_allclose(x, np.linalg.matrix_power(a, n), strict=True)
    assert_array_equal(narrow, np.linalg.inv(a).astype("float16"), strict=True)
    assert_allclose(mixed, np.eye(2), 0, 1e-15, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(np.ones((2, 3))), "2 by 3 is not square"),
        (lambda: linalg.eigh(np.ones((2, 3))), "2 by 3 is not square"),
        (lambda: linalg.svd(np.ones(3)), "expected a matrix"),
        (lambda: linalg.matrix_power(np.ones(3), 2), "expected a matrix"),
        (lambda: linalg.solve(np.eye(2), np.ones(3)), "2 rows, and the right-hand side 3"),
        (lambda: linalg.solve(np.eye(2), 1.0), "expected a matrix"),
        (lambda: linalg.solve(np.ones((2, 1, 1)), np.ones((3, 1, 1))), "broadcast"),
        (lambda: linalg.solve_triangular(np.eye(2), np.ones(2), "X"), "trans must be one of"),
        (lambda: linalg.cho_solve(np.eye(2), np.ones(2)), "takes a pair"),
        (lambda: linalg.qr(np.eye(2), "raw"), "mode must be one of"),
        (lambda: linalg.pinv(np.eye(2), 0.1, rcond=0.1), "cannot both be given"),
        (lambda: linalg.norm(np.eye(2), 3), "no norm of order 3"),
        (lambda: linalg.norm(np.ones(2), "fro"), "must be a Python number"),
        (lambda: linalg.norm(np.ones((2, 2, 2)), 1), "one axis or two"),
        (lambda: linalg.norm(np.eye(2), 1, (0, 0)), "distinct axes"),
    ],
)
def test_bad_arguments(call: Any, message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        call()


def test_a_run_checks_that_a_matrix_is_square() -> None:
    function = for_any_size(linalg.cholesky, mt.ArrayType(("m", "n"), "float64"))
    assert_array_equal(function(4 * np.eye(2))[0], 2 * np.eye(2))
    with pytest.raises(mt.Error, match="2 by 3 is not square"):
        function(np.ones((2, 3)))
