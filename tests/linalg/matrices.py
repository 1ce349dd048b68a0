"""Matrices that are hard for a factorization, and checks that know the rounding error."""

from collections.abc import Callable
from typing import Any

import numpy as np

import minitvm as mt

# A size up to 8 is unrolled, one up to 32 is a single panel, and the last panel may be partial.
SIZES = (0, 1, 2, 3, 8, 9, 31, 32, 33, 64, 65)


def transposed(a: np.ndarray) -> np.ndarray:
    return np.swapaxes(a, -1, -2)


def orthonormal(rng: np.random.Generator, m: int, n: int) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((m, n)))[0]


def with_values(rng: np.random.Generator, m: int, n: int, values: np.ndarray) -> np.ndarray:
    return orthonormal(rng, m, len(values)) * values @ orthonormal(rng, n, len(values)).T


def extremes(dtype: str) -> tuple[float, float]:
    """Scales whose squares overflow and underflow."""
    return (1e200, 1e-200) if dtype == "float64" else (1e25, 1e-25)


def regular(n: int, dtype: str) -> np.ndarray:
    """A batch of square matrices that can be inverted, though only with pivoting and care."""
    rng = np.random.default_rng(n)
    a, eps = rng.standard_normal((n, n)), np.finfo(dtype).eps
    batch = [
        a,
        np.roll(np.eye(n), 1, 0),
        np.roll(np.eye(n), 1, 0) + eps * a,
        with_values(rng, n, n, np.geomspace(1, 1000 * eps, n)),
        a * np.geomspace(1e-8, 1e8, n)[:, None],
        *(a * scale for scale in extremes(dtype)),
    ]
    return np.array(batch, dtype)


def general(m: int, n: int, dtype: str) -> np.ndarray:
    """A batch with every kind of spectrum: spread, repeated, clustered and partly zero."""
    rng = np.random.default_rng([m, n])
    a, k, eps = rng.standard_normal((m, n)), min(m, n), np.finfo(dtype).eps
    spectra = [
        np.geomspace(1, eps / 100, k),
        np.ones(k),
        1 + eps * np.arange(k),
        np.arange(k) % 3.0,
    ]
    batch = [
        a,
        np.zeros((m, n)),
        np.ones((m, n)),
        np.eye(m, n),
        np.eye(m, n, 1),
        np.triu(a),
        a * np.geomspace(1e-8, 1e8, n),
        *(with_values(rng, m, n, values) for values in spectra),
        *(a * scale for scale in extremes(dtype)),
    ]
    return np.array(batch, dtype)


def symmetric(n: int, dtype: str) -> np.ndarray:
    rng = np.random.default_rng(n)
    q, eps, place = orthonormal(rng, n, n), np.finfo(dtype).eps, np.arange(n)
    beside = np.eye(n, k=1) * 2
    batch = [
        *general(n, n, dtype),
        np.diag(abs(place - n // 2)) + beside,  # Wilkinson's has close pairs, and glued, clusters.
        np.diag(abs(place % 7 - 3)) + beside * np.where(place % 7 == 0, 1e-6, 1),
        *(q * values @ q.T for values in (place % 2, 1 + eps * place, (-0.3) ** place)),
    ]
    a = np.array(batch, dtype)
    return a / 2 + transposed(a) / 2


def for_any_size(function: Callable[..., Any], *types: mt.ArrayType) -> Callable[..., Any]:
    """Compiles once for arguments with named sizes. The result gives a list of arrays."""
    return mt.compile(mt.jit(function).graph(*types))


def size_of(a: np.ndarray) -> np.ndarray:
    """An estimate of each matrix's norm that cannot overflow."""
    return np.abs(a.astype(float)).sum(-1, keepdims=True).max(-2, keepdims=True, initial=0)


def assert_rounding(found: np.ndarray, expected: np.ndarray, size: Any, dtype: str) -> None:
    """Allows the error of a backward stable method, on numbers of this size."""
    assert found.shape == expected.shape
    allowed = (10 + max(found.shape[-2:])) * np.finfo(dtype).eps.astype(float) * size
    errors = np.abs(found - expected)
    assert np.all(errors <= allowed), np.max(errors / (allowed + 1e-300), (-2, -1))


def assert_orthonormal(columns: np.ndarray) -> None:
    gram = transposed(columns).astype(float) @ columns
    ones = np.broadcast_to(np.eye(columns.shape[-1]), gram.shape)
    assert_rounding(gram, ones, 2, columns.dtype.name)
