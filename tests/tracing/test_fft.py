"""Fourier transforms against NumPy's and SciPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import scipy.fft

import minitvm as mt

FAMILIES = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def signal(rng: np.random.Generator, shape: Any, dtype: Any = np.complex128) -> Any:
    z = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    return (z if np.dtype(dtype).kind == "c" else z.real * 3).astype(dtype)


def assert_close(actual: Any, expected: Any, what: Any = "") -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    scale = 50 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=scale, err_msg=str(what))


def agree(calls: list[tuple[str, Any, dict[str, Any]]]) -> None:
    def run(arrays: list[Any]) -> list[Any]:
        pairs = zip(calls, arrays, strict=True)
        return [getattr(mt.fft, name)(x, **options) for (name, _, options), x in pairs]

    results = mt.jit(run)([x for _, x, _ in calls])
    for (name, x, options), actual in zip(calls, results, strict=True):
        reference = getattr(np.fft, name, None) or getattr(scipy.fft, name)
        assert_close(actual, reference(x, **options), (name, x.shape, options))


@pytest.mark.parametrize("family", FAMILIES)
def test_random_calls(family: str) -> None:
    rng = np.random.default_rng(FAMILIES.index(family))
    dtypes = ["float32", "float64", "int32"]
    dtypes += [] if family in ("rfft", "ihfft") else ["complex64", "complex128", "complex128"]
    lengths = [2, 3, 4, 7, 12, 18, 33, 36]
    calls = []
    for form in ("", "", "", "", "2", "2", "n", "n"):
        x = signal(rng, rng.choice(lengths, rng.integers(2 if form else 1, 4)), rng.choice(dtypes))
        count = {"": 1, "2": 2, "n": rng.integers(1, x.ndim + 1)}[form]
        axes = (rng.permutation(x.ndim)[:count] - x.ndim * rng.integers(2)).tolist()
        s = rng.choice([1, *lengths], count).tolist()
        options = {"axes": axes, "s": s} if form else {"axis": axes[0], "n": s[0]}
        options = dict(list(options.items())[: rng.integers(3)])
        norm = [None, "backward", "ortho", "forward"][rng.integers(4)]
        calls.append((family + form, x, {**options, "norm": norm}))
    agree(calls)


def test_long_and_prime_lengths() -> None:
    rng = np.random.default_rng(0)
    calls = [("fft", signal(rng, n), {}) for n in (1, 127, 131, 1000, 2 * 37 * 3, 1 << 14)]
    calls += [("rfft", signal(rng, n, float), {}) for n in (262, 1001, 1024)]
    calls += [("irfft", signal(rng, n), {}) for n in (132, 513)]
    agree([*calls, ("fft", signal(rng, (0, 64)), {}), ("fft", signal(rng, 0), {"n": 2})])


def test_shifts_and_frequencies() -> None:
    rng = np.random.default_rng(0)
    z, x = signal(rng, (4, 5)), signal(rng, (3, 1, 6), "int32")

    def run(fft: Any, z: Any, x: Any, d: Any) -> list[Any]:
        shifts = (fft.fftshift, fft.ifftshift)
        return [
            *(shift(z, axes) for shift in shifts for axes in (None, -1)),
            *(shift(x, (0, 1)) for shift in shifts),
            *(f(n, d) for f in (fft.fftfreq, fft.rfftfreq) for n in (1, 6, 7)),
            fft.fftfreq(4),
            fft.fft2(z, (-1, 3)),
        ]

    results = mt.jit(lambda *args: run(mt.fft, *args))(z, x, 0.3)
    for actual, expected in zip(results, run(np.fft, z, x, 0.3), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-14, strict=True)


def test_lengths_at_run_time() -> None:
    def run(fft: Any, z: Any) -> list[Any]:
        n = z.shape[1]
        return [fft.fftshift(fft.ifft(z)), fft.irfft(fft.rfft(z.real) * fft.rfftfreq(n), n)]

    graph = mt.jit(lambda z: run(mt.fft, z)).graph(mt.ArrayType(("batch", "n"), "complex128"))
    assert [port.name for port in graph.inputs] == ["z.real", "z.imag"]
    compiled = mt.compile(graph)
    for n in (1, 6, 37, 360):
        z = signal(np.random.default_rng(n), (3, n))
        real, imag, filtered = compiled(z.real, z.imag)
        for actual, expected in zip((real + 1j * imag, filtered), run(np.fft, z), strict=True):
            assert_close(actual, expected, n)
    with pytest.raises(mt.Error, match="cannot have 0 points"):
        compiled(np.ones((1, 0)), np.ones((1, 0)))


@pytest.mark.parametrize("n", [5, 64])
def test_first_and_second_derivatives(n: int) -> None:
    rng = np.random.default_rng(n)
    x, gain = signal(rng, n, float), signal(rng, n // 2 + 1)

    def filtered(fft: Any, x: Any) -> Any:
        return (fft.fft(fft.irfft(gain * fft.rfft(x), n)) * (1 + 2j)).imag

    def loss(x: Any) -> Any:
        return mt.sum(filtered(mt.fft, x) ** 3)

    gradient, hessian = mt.jit(lambda x: (mt.grad(loss)(x), mt.hessian(loss)(x)))(x)
    matrix = filtered(np.fft, np.eye(n))
    y = x @ matrix
    assert_close(gradient, matrix @ (3 * y**2))
    assert_close(hessian, matrix * (6 * y) @ matrix.T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mt.fft.fft(x, 0), "point"),
        (lambda x: mt.fft.fft(x, -1), "point"),
        (lambda x: mt.fft.irfft(x[:1]), "point"),
        (lambda x: mt.fft.fft(x, axis=1), "no axis 1"),
        (lambda x: mt.fft.fft2(x), "no axis"),
        (lambda x: mt.fft.fftn(x, (2, 2), (0,)), "2 lengths for 1 axes"),
        (lambda x: mt.fft.rfftn(x, axes=()), "needs an axis"),
        (lambda x: mt.fft.fft(x, norm="unit"), "'ortho'"),
        (lambda x: mt.fft.rfft(x * 1j), "rfft takes real numbers"),
        (lambda x: mt.fft.fftfreq(4, x), "float scalar"),
    ],
)
def test_errors(call: Callable[[Any], Any], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        call(np.ones(4))
