"""Arithmetic and elementary functions of complex arrays, as formulas in their parts.

The branch cuts are NumPy's, and the sign of a zero tells which side of a cut a number is on. Where
a formula has cases, each gets harmless operands outside its own, to keep NaN out of derivatives.
"""

from __future__ import annotations

import math
from typing import Any

from minitvm._core import tracing as native
from minitvm._ops import elementwise as real
from minitvm._ops.creation import ones_like, zeros_like
from minitvm._ops.elementwise import where
from minitvm._ops.floats import isinf, signbit
from minitvm._tracing.complex import ComplexTracer as Complex


def select(condition: Any, a: Complex, b: Complex) -> Complex:
    return Complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))


def conjugate(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _over_i(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


def _shifted(z: Complex, amount: float) -> Complex:
    """Adds a real number. Unlike `+`, this keeps the sign of a zero imaginary part."""
    return Complex(z.real + amount, z.imag)


def _size(x: Any) -> Any:
    """Returns |x|, with a slope of 1 at 0, for formulas that are smooth there."""
    return where(x < 0, -x, x)


def _scaled(z: Complex) -> tuple[Any, Any, Any]:
    """Returns the size of the larger part, and the parts divided by it, which are safe to square.

    The size is a constant to derivatives, since it cancels out. Zero gets the parts 1 and 0.
    """
    x, y = z.real, z.imag
    is_infinite = isinf(x) | isinf(y)
    size = where(is_infinite, math.inf, real.maximum(abs(x), abs(y)))
    size = size._like(native.stop_gradient(size._native()))
    unit = where(is_infinite | (size == 0), 1, size)
    u, v = (where(is_infinite, where(isinf(t), real.sign(t), 0), t / unit) for t in (x, y))
    return size, where(size == 0, 1, u), v


def absolute(z: Complex) -> Any:
    size, u, v = _scaled(z)
    return size * real.sqrt(u * u + v * v)


def angle(z: Complex) -> Any:
    return real.arctan2(z.imag, z.real)


def sign(z: Complex) -> Complex:
    size, u, v = _scaled(z)
    factor = where(size == 0, 0, 1 / real.sqrt(u * u + v * v))
    return Complex(u * factor, v * factor)


def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide(a: Complex, b: Complex) -> Complex:
    size, u, v = _scaled(b)
    square = u * u + v * v
    top = multiply(a, Complex(u / square, -v / square))
    return Complex(top.real / size, top.imag / size)


def exp(z: Complex) -> Complex:
    # The parts may be finite a little after e^x overflows, and are 0 wherever their factor is.
    root = real.exp(z.real * 0.5)
    is_real = isinf(root) & (z.imag == 0)
    imag = where(is_real, z.imag, root * real.sin(z.imag) * root)
    return Complex(root * real.cos(z.imag) * root, imag)


def expm1(z: Complex) -> Complex:
    near = real.expm1(z.real) * real.cos(z.imag) - 2 * real.sin(z.imag * 0.5) ** 2
    return Complex(near, exp(z).imag)


def log(z: Complex) -> Complex:
    size, u, v = _scaled(z)
    # One of the squares is exactly 1, which must not swallow the other.
    excess = where(abs(u) >= abs(v), (u * u - 1) + v * v, (v * v - 1) + u * u)
    return Complex(real.log(size) + 0.5 * real.log1p(excess), angle(z))


def log1p(z: Complex) -> Complex:
    is_small = real.maximum(abs(z.real), abs(z.imag)) < 0.5
    x, y = where(is_small, z.real, 0), where(is_small, z.imag, 0)
    usual = log(_shifted(z, 1))
    return Complex(where(is_small, 0.5 * real.log1p(x * (2 + x) + y * y), usual.real), usual.imag)


def sqrt(z: Complex) -> Complex:
    size, u, v = _scaled(z)
    # The larger part of the root comes from a sum that cannot cancel, and the other from that.
    larger = real.sqrt(size) * real.sqrt(0.5 * (_size(u) + real.sqrt(u * u + v * v)))
    smaller = where(isinf(z.imag), z.imag, 0.5 * z.imag / where(size == 0, 1, larger))
    is_below = signbit(z.imag)
    left = Complex(where(is_below, -smaller, smaller), where(is_below, -larger, larger))
    return select(z.real < 0, left, Complex(larger, smaller))


def whole_power(z: Complex, exponent: int) -> Complex:
    one = Complex(ones_like(z.real), zeros_like(z.real))
    if exponent <= 0:
        return divide(one, whole_power(z, -exponent)) if exponent else one
    if exponent == 1:
        return z
    even = whole_power(multiply(z, z), exponent // 2)
    return multiply(even, z) if exponent % 2 else even


def power(z: Complex, w: Complex) -> Complex:
    is_zero = (z.real == 0) & (z.imag == 0)
    usual = exp(multiply(w, log(Complex(where(is_zero, 1, z.real), z.imag))))
    is_usual = ~is_zero | ((w.real == 0) & (w.imag == 0))
    limit = where(w.real > 0, 0.0, math.nan)
    return select(is_usual, usual, Complex(limit, limit))


def sinh(z: Complex) -> Complex:
    return Complex(real.sinh(z.real) * real.cos(z.imag), real.cosh(z.real) * real.sin(z.imag))


def cosh(z: Complex) -> Complex:
    return Complex(real.cosh(z.real) * real.cos(z.imag), real.sinh(z.real) * real.sin(z.imag))


def tanh(z: Complex) -> Complex:
    # The quotient of sinh and cosh is divided through by cosh(x)^2, which would overflow.
    decay = real.exp(-2 * _size(z.real))
    t, c, sech_squared = real.tanh(z.real), real.cos(z.imag), 4 * decay / (1 + decay) ** 2
    bottom = t * t + c * c * sech_squared
    return Complex(t / bottom, real.sin(z.imag) * c * sech_squared / bottom)


def sin(z: Complex) -> Complex:
    return _over_i(sinh(times_i(z)))


def cos(z: Complex) -> Complex:
    return cosh(times_i(z))


def tan(z: Complex) -> Complex:
    return _over_i(tanh(times_i(z)))


# The inverses are those of Kahan's "Branch Cuts for Complex Elementary Functions".


def arcsin(z: Complex) -> Complex:
    a, b = sqrt(_shifted(-z, 1)), sqrt(_shifted(z, 1))
    return Complex(
        real.arctan2(z.real, multiply(a, b).real), real.arcsinh(multiply(conjugate(a), b).imag)
    )


def arccos(z: Complex) -> Complex:
    a, b = sqrt(_shifted(-z, 1)), sqrt(_shifted(z, 1))
    return Complex(2 * real.arctan2(a.real, b.real), real.arcsinh(multiply(conjugate(b), a).imag))


def arccosh(z: Complex) -> Complex:
    a, b = sqrt(_shifted(z, -1)), sqrt(_shifted(z, 1))
    return Complex(real.arcsinh(multiply(conjugate(a), b).real), 2 * real.arctan2(a.imag, b.real))


def arctanh(z: Complex) -> Complex:
    a, b = log1p(z), log1p(-z)
    return Complex(0.5 * (a.real - b.real), 0.5 * (a.imag - b.imag))


def arcsinh(z: Complex) -> Complex:
    return _over_i(arcsin(times_i(z)))


def arctan(z: Complex) -> Complex:
    return _over_i(arctanh(times_i(z)))
