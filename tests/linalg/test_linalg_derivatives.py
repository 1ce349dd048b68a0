"""Derivatives of linear algebra in both modes, against finite differences."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pytest
from matrices import for_any_size, orthonormal
from numpy.testing import assert_allclose, assert_array_equal

import minitvm as mt
from minitvm import linalg


def turned(a: Any) -> Any:
    return mt.swapaxes(a, -1, -2)


def spectrum(a: Any) -> Any:
    values, vectors = linalg.eigh(a)
    return values, vectors**2  # The square has no arbitrary sign.


def singular(a: Any) -> Any:
    u, values, vh = linalg.svd(a, full_matrices=False)
    return u**2, values, vh**2, u @ vh


def complement(a: Any) -> Any:
    q, r = linalg.qr(a, "complete")
    return q[..., :2], r, q[..., 2:] @ turned(q[..., 2:])  # Any basis gives the same projection.


def of_low_rank(a: Any) -> Any:
    return (linalg.lstsq(a[..., :1] @ a[..., :1, :], a, 1e-8)[0],)


def triangular(a: Any) -> Any:
    return (
        linalg.solve_triangular(a / 10, linalg.solve_triangular(a, mt.sin(a)), "T", True, True),
    )


# Each takes a batch of matrices of this shape, and gives a tuple.
CASES: dict[str, tuple[Callable[[Any], Any], int, int]] = {
    "cholesky": (lambda a: (linalg.cholesky(a),), 10, 10),
    "triangular": (triangular, 10, 10),
    "solve": (lambda a: (linalg.solve(a[..., ::-1, :], a[0, :, :2] ** 2),), 10, 10),
    "slogdet": (lambda a: (linalg.slogdet(a[..., ::-1, :])[1],), 2, 2),
    "lu": (lambda a: linalg.lu(a[..., [1, 2, 0], :]), 3, 3),
    "det": (lambda a: (linalg.det(a / 4), linalg.det(a[:, :3, :3] / 4)), 4, 4),
    "tall qr": (complement, 4, 2),
    "wide qr": (linalg.qr, 2, 4),
    "eigh": (spectrum, 3, 3),
    "tall svd": (singular, 3, 2),
    "wide svd": (singular, 2, 3),
    "lstsq": (of_low_rank, 3, 2),
    "norms": (lambda a: (linalg.norm(a), linalg.norm(a, 3, -1), linalg.norm(a[0], "nuc")), 2, 2),
}


def summed(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Makes a scalar that depends on every element of every result, and not linearly."""

    def total(a: Any) -> Any:
        rng = np.random.default_rng(1)
        return sum(mt.sum(mt.sin(y + rng.standard_normal(y.shape))) for y in function(a))

    return total


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name: str) -> None:
    function, m, n = CASES[name]
    rng, f = np.random.default_rng(0), summed(function)
    a, v = rng.standard_normal((2, 2, m, n))
    a += max(m, n) * np.eye(m, n)

    @mt.jit
    def derivatives(a: Any, v: Any) -> Any:
        # Each of these second derivatives differentiates the rules of one mode by the other's.
        (value, gradient), (slope, curvature) = mt.jvp(mt.value_and_grad(f), (a,), (v,))
        return value, gradient, slope, curvature, mt.grad(lambda a: mt.jvp(f, (a,), (v,))[1])(a)

    _, gradient, slope, *curvatures = derivatives(a, v)
    after, before = derivatives(a + 1e-5 * v, v), derivatives(a - 1e-5 * v, v)
    assert_allclose(slope, (after[0] - before[0]) / 2e-5, 1e-6)
    assert_allclose(np.sum(gradient * v), slope, 1e-10)
    for curvature in curvatures:
        assert_allclose(curvature, (after[1] - before[1]) / 2e-5, 1e-6, 1e-7)


def test_repeated_values() -> None:
    q = orthonormal(np.random.default_rng(0), 2, 2)
    a = np.array([np.eye(2), q * 2 @ q.T, np.zeros((2, 2))])

    def gradients(a: Any) -> Any:
        return [
            mt.grad(lambda a: mt.sum(linalg.eigvalsh(a) ** 2))(a),
            mt.grad(lambda a: mt.sum(linalg.svdvals(a) ** 2))(a),
        ]

    found, curvatures = mt.jit(lambda a: mt.jvp(gradients, (a,), (a + 1,)))(a)
    assert_allclose(found, [2 * a, 2 * a], 0, 1e-14)
    assert np.isfinite(curvatures).all()


def test_least_squares_with_equal_singular_values() -> None:
    rng = np.random.default_rng(0)
    a, v = orthonormal(rng, 4, 2), rng.standard_normal((4, 2))
    slope = mt.jvp(linalg.pinv, (a,), (v,))[1]
    assert_allclose(slope, (np.linalg.pinv(a + 1e-6 * v) - np.linalg.pinv(a - 1e-6 * v)) / 2e-6)


def test_a_norm_has_a_gradient_at_any_scale() -> None:
    x = np.array([[0], [1e-300], [1], [1e300]]) * [3, -4]
    gradient = mt.grad(lambda x: mt.sum(linalg.norm(x, axis=1)))(x)
    assert_allclose(gradient, [[0, 0], *[[0.6, -0.8]] * 3])


def test_a_branch_that_is_not_taken_adds_no_nan() -> None:
    def f(a: Any, use: Any) -> Any:
        x = linalg.inv(a)
        return mt.cond(use, lambda: mt.sum(x), lambda: mt.sum(a))

    assert_array_equal(mt.grad(f)(np.zeros((2, 2)), False), np.ones((2, 2)))


def test_a_gradient_at_any_size_factors_once() -> None:
    def f(a: Any) -> Any:
        return mt.sum(linalg.solve(a, a[:, 0] ** 2))

    kind = mt.ArrayType(("n", "n"), "float64")
    # Only a factorization scatters: that is how it swaps rows.
    texts = [mt.inspect(mt.jit(g).graph(kind), "optimized") for g in (f, mt.value_and_grad(f))]
    assert texts[0].count("= scatter") == texts[1].count("= scatter") > 0
    gradient = for_any_size(mt.grad(f), kind)
    for n in 1, 40:
        a = np.random.default_rng(n).standard_normal((n, n))
        back = np.linalg.solve(a.T, np.ones(n))
        expected = -np.outer(back, np.linalg.solve(a, a[:, 0] ** 2))
        expected[:, 0] += 2 * a[:, 0] * back
        assert_allclose(gradient(a)[0], expected, 1e-9)


def test_export_to_onnx(tmp_path: Path) -> None:
    def results(module: Any, a: Any) -> Any:
        return [
            module.solve(a, a**2),
            module.cholesky(a @ a.T),
            module.svd(a)[1],
            abs(module.eigh(a + a.T)[1]),
            module.qr(a)[0],
        ]

    a = np.random.default_rng(0).standard_normal((34, 34))
    mt.jit(lambda a: results(linalg, a)).graph(a).save(tmp_path / "linalg.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "linalg.onnx").run(None, {"a": a})
    for x, expected in zip(found, results(np.linalg, a), strict=True):
        assert_allclose(x, expected, 0, 1e-10)
