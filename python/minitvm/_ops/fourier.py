"""The functions of `minitvm.fft`, which check their arguments and call the builder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops.creation import zeros_like
from minitvm._ops.shapes import asarray
from minitvm._tracing.complex import ComplexTracer, make_complex
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import (
    FLOAT,
    Axes,
    Extent,
    Tracer,
    as_dtype,
    as_int,
    as_shape,
    is_float,
    trace_array,
)

Lengths = Sequence[Extent] | None


def _axes(axes: Axes, count: int) -> list[int]:
    """Lists the axes, which are by default the last `count`."""
    if axes is None:
        return list(range(-count, 0))
    return [as_int(axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]


def _transform(name: str, a: Any, s: Lengths, axes: Axes, norm: str | None) -> Any:
    x = asarray(a)
    if name in ("rfft", "ihfft"):
        x = trace_array(x)
    if isinstance(x, Tracer):
        x = x if is_float(x.dtype) else x.astype(FLOAT)
        x = make_complex(x, zeros_like(x))
    lengths = [None if n == -1 else n for n in as_shape(() if s is None else s)]
    chosen = _axes(axes, x.ndim if s is None else len(lengths))
    values = native.fourier(
        name, [x.real._native(), x.imag._native()], chosen, lengths, str(norm or "backward")
    )
    parts = [x.real._like(value) for value in values]
    return ComplexTracer(*parts) if len(parts) == 2 else parts[0]


def _family(name: str, summary: str) -> list[Callable[..., Any]]:
    """Returns a transform's functions for one axis, for two and for any number."""

    def one(a: Any, n: Extent | None = None, axis: int = -1, norm: str | None = None) -> Any:
        if n == -1:
            raise Error("a Fourier transform needs at least one point")
        return _transform(name, a, None if n is None else [n], [axis], norm)

    def two(a: Any, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None) -> Any:
        return _transform(name, a, s, axes, norm)

    def many(a: Any, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Any:
        return _transform(name, a, s, axes, norm)

    forms: dict[str, Callable[..., Any]] = {name: one, f"{name}2": two, f"{name}n": many}
    for full_name, form in forms.items():
        form.__name__ = form.__qualname__ = full_name
        form.__doc__ = summary
    return [operation(form) for form in forms.values()]


fft, fft2, fftn = _family("fft", "Returns the spectrum of a complex signal.")
ifft, ifft2, ifftn = _family("ifft", "Returns the complex signal that has a spectrum.")
rfft, rfft2, rfftn = _family("rfft", "Returns the first half of a real signal's spectrum.")
irfft, irfft2, irfftn = _family("irfft", "Returns a real signal from half of its spectrum.")
hfft, hfft2, hfftn = _family("hfft", "Returns the real spectrum of half of a Hermitian signal.")
ihfft, ihfft2, ihfftn = _family("ihfft", "Returns half of the signal that has a real spectrum.")


@operation
def fftshift(x: Any, axes: Axes = None) -> Tracer:
    """Moves the frequency of zero to the middle of each axis."""
    array = trace_array(x)
    return array._like(native.fftshift(array._native(), _axes(axes, array.ndim)))


@operation
def ifftshift(x: Any, axes: Axes = None) -> Tracer:
    """Undoes `fftshift`."""
    array = trace_array(x)
    return array._like(native.ifftshift(array._native(), _axes(axes, array.ndim)))


def _frequencies(cycles: Callable[..., Any], n: Extent, d: Any, dtype: DTypeLike | None) -> Tracer:
    spacing = trace_array(d) * 1.0 if dtype is None else trace_array(d, as_dtype(dtype))
    (length,) = as_shape([n])
    result: Tracer = spacing._like(cycles(length, spacing._native()))
    return result


@operation
def fftfreq(n: Extent, d: Any = 1.0, *, dtype: DTypeLike | None = None) -> Tracer:
    """Returns the frequencies of `fft` for n points that lie `d` apart."""
    return _frequencies(native.fftfreq, n, d, dtype)


@operation
def rfftfreq(n: Extent, d: Any = 1.0, *, dtype: DTypeLike | None = None) -> Tracer:
    """Returns the frequencies of `rfft` for n points that lie `d` apart."""
    return _frequencies(native.rfftfreq, n, d, dtype)
