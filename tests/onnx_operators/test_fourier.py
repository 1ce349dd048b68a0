"""DFT and STFT against NumPy's FFT, at every kind of length."""

import numpy as np
import pytest
from onnx_models import parsed

import minitvm as mt

TOLERANCES = {"float": 1e-6, "double": 4e-15}
LENGTHS = [1, 2, 7, 12, 97, 128, 400, 1009, 2 * 1009]


def signal(length: int, parts: int, dtype: np.dtype) -> np.ndarray:
    return np.random.default_rng(length).standard_normal((3, length, parts)).astype(dtype)


def complex_of(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def assert_near(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """A transform spreads its rounding errors evenly, so they are measured as a whole."""
    assert actual.shape[:-1] == expected.shape
    assert np.linalg.norm(complex_of(actual) - expected) <= tolerance * np.linalg.norm(expected)


def transforms(dtype: str, length: int | str) -> mt.Executable:
    return mt.compile(
        parsed(f"""({dtype}[b, {length}, 2] z, {dtype}[b, {length}, 1] x) => (forth, back, half) {{
        forth = DFT(z) back = DFT<inverse = 1>(z) half = DFT<onesided = 1>(x) }}""")
    )


def check(executable: mt.Executable, length: int, tolerance: float) -> None:
    z, x = (signal(length, parts, executable.inputs[0].dtype) for parts in (2, 1))
    expected = (
        np.fft.fft(complex_of(z)),
        np.fft.ifft(complex_of(z)),
        np.fft.rfft(complex_of(x).real),
    )
    for actual, wanted in zip(executable(z, x), expected, strict=True):
        assert actual.dtype == z.dtype
        assert_near(actual, wanted, tolerance)


@pytest.mark.parametrize("length", LENGTHS)
def test_a_fixed_length(length: int) -> None:
    check(transforms("float", length), length, TOLERANCES["float"])


def test_a_fixed_length_in_float64() -> None:
    check(transforms("double", 6 * 97), 6 * 97, TOLERANCES["double"])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_any_length(dtype: str) -> None:
    executable = transforms(dtype, "n")
    # A table of the last length squared would not fit in memory.
    for length in [*LENGTHS, 200_003]:
        check(executable, length, TOLERANCES[dtype])


def test_a_length_that_is_an_input_cuts_or_pads() -> None:
    executable = mt.compile(parsed("(float[b, 50, 2] z, int64 n) => (y) { y = DFT(z, n) }"))
    z = signal(50, 2, np.float32)
    for length in (31, 50, 64):
        assert_near(executable(z, np.array(length))[0], np.fft.fft(complex_of(z), length), 1e-6)


@pytest.mark.parametrize("length", [20, 400])
def test_short_time_transform(length: int) -> None:
    window, x = np.hanning(length), signal(3000, 1, np.float32)
    model = parsed("(float[b, n, 1] x) => (y) { y = STFT(x, hop, window) }", hop=7, window=window)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::7]
    assert_near(mt.compile(model)(x)[0], np.fft.rfft(frames * window), 1e-6)


@pytest.mark.parametrize("length", ["n", 67])
def test_gradient(length: int | str) -> None:
    """The transform is linear, and its adjoint is the inverse without the division."""
    model = parsed(
        f"(double[3, {length}, 2] z, double[3, {length}, 2] w) => (y){{ f = DFT(z) y = Mul(f, w) }}"
    )
    z, w = signal(134, 2, np.float64).reshape(2, 3, 67, 2)
    slopes = mt.compile(mt.gradient(model, wrt=["z"]))(z, w)[-1]
    assert_near(slopes, 67 * np.fft.ifft(complex_of(w)), TOLERANCES["double"])
