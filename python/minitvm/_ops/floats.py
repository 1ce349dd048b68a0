"""Elementwise functions that test floats or look at their form, and those that convert units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops import dtypes
from minitvm._ops.elementwise import (
    abs,
    binary,
    equal,
    greater,
    logaddexp,
    maximum,
    minimum,
    multiply,
    not_equal,
    power,
    sign,
    trunc,
    where,
)
from minitvm._ops.shapes import asarray
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import FLOAT, Tracer, is_float, promote

__all__ = [
    "copysign", "deg2rad", "degrees", "exp2", "fabs", "float_power", "fmax", "fmin", "heaviside",
    "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "ldexp", "logaddexp2", "modf",
    "nan_to_num", "nextafter", "rad2deg", "radians", "select", "signbit",
]  # fmt: skip

nextafter = binary("nextafter", True)


def as_floats(*items: Any) -> list[Any]:
    values, weak = promote(items, to_float=True)
    return [Tracer(value, weak) for value in values]


@operation
def isnan(x: Any) -> Any:
    return not_equal(x, x)


@operation
def isfinite(x: Any) -> Any:
    return abs(*as_floats(x)) < math.inf


@operation
def isinf(x: Any) -> Any:
    return abs(*as_floats(x)) == math.inf


def isposinf(x: Any) -> Any:
    return equal(x, math.inf)


def isneginf(x: Any) -> Any:
    return equal(x, -math.inf)


@operation
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = multiply(a, 1.0), multiply(b, 1.0)
    is_close = ((abs(x - y) <= atol + rtol * abs(y)) & isfinite(y)) | (x == y)
    return is_close | (isnan(x) & isnan(y)) if equal_nan else is_close


@operation
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    array = asarray(x)
    if not is_float(array.dtype):
        return array
    greatest = float(dtypes.finfo(array.dtype).max)
    result = where(isposinf(array), greatest if posinf is None else posinf, array)
    result = where(isneginf(array), -greatest if neginf is None else neginf, result)
    return where(isnan(array), nan, result)


@operation
def signbit(x: Any) -> Any:
    """Takes every NaN as positive."""
    return Tracer(native.unary("signbit", as_floats(x)[0]._native()))


@operation
def copysign(x1: Any, x2: Any) -> Any:
    size, side = as_floats(x1, x2)
    return where(signbit(size) == signbit(side), size, -size)


@operation
def fabs(x: Any) -> Any:
    return abs(*as_floats(x))


@operation
def modf(x: Any) -> Any:
    (array,) = as_floats(x)
    return copysign(where(isinf(array), 0, array - trunc(array)), array), trunc(array)


@operation
def fmin(x1: Any, x2: Any) -> Any:
    return where(isnan(x1), x2, where(isnan(x2), x1, minimum(x1, x2)))


@operation
def fmax(x1: Any, x2: Any) -> Any:
    return where(isnan(x1), x2, where(isnan(x2), x1, maximum(x1, x2)))


@operation
def heaviside(x1: Any, x2: Any) -> Any:
    x, at_zero = as_floats(x1, x2)
    return where(x == 0, at_zero, where(greater(x, 0), 1, sign(x) + 1))


@operation
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise Error(f"select has {len(condlist)} conditions and {len(choicelist)} choices")
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@operation
def exp2(x: Any) -> Any:
    return power(2, *as_floats(x))


@operation
def ldexp(x1: Any, x2: Any) -> Any:
    # The power alone may be out of range where the product is not, so it is applied in thirds.
    (x,), exponent = as_floats(x1), asarray(x2, int).clip(-3000, 3000)
    third = exponent // 3
    result = x.astype(FLOAT) * exp2(exponent - 2 * third) * exp2(third) * exp2(third)
    return x._like(result.astype(x.dtype)._native())


@operation
def float_power(x1: Any, x2: Any) -> Any:
    return power(asarray(x1, FLOAT), x2)


@operation
def logaddexp2(x1: Any, x2: Any) -> Any:
    x, y = as_floats(x1, x2)
    return logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


def deg2rad(x: Any) -> Any:
    return multiply(x, math.pi / 180)


def rad2deg(x: Any) -> Any:
    return multiply(x, 180 / math.pi)


radians, degrees = deg2rad, rad2deg
