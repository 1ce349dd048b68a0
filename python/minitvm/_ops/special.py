"""Special functions, under SciPy's names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minitvm._ops.elementwise import exp, floor, log, log1p, unary, where
from minitvm._ops.floats import as_floats, isnan, signbit
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import FLOAT

__all__ = [
    "betaln", "digamma", "erf", "erfc", "erfcinv", "erfinv", "gamma", "gammaln", "lgamma", "logit",
    "ndtr", "ndtri", "sinc", "xlog1py", "xlogy",
]  # fmt: skip

erf, erfc, erfinv, erfcinv = unary("erf"), unary("erfc"), unary("erfinv"), unary("erfcinv")
gammaln, digamma, logit, sinc = unary("gammaln"), unary("digamma"), unary("logit"), unary("sinc")
lgamma = gammaln


@operation
def ndtr(x: Any) -> Any:
    """Gives the standard normal distribution function."""
    return erfc(as_floats(x)[0] * -math.sqrt(0.5)) * 0.5


@operation
def ndtri(p: Any) -> Any:
    """Gives the standard normal distribution's quantiles."""
    return erfcinv(as_floats(p)[0] * 2) * -math.sqrt(2)


@operation
def gamma(x: Any) -> Any:
    (array,) = as_floats(x)
    # The exponential magnifies the logarithm's rounding, which float64 keeps small.
    size = array._like(exp(gammaln(array.astype(FLOAT))).astype(array.dtype)._native())
    is_negative = signbit(array) & ((array == 0) | (floor(array) % 2 == 1))
    is_pole = (array < 0) & (floor(array) == array)
    return where(is_pole, math.nan, where(is_negative, -size, size))


@operation
def betaln(a: Any, b: Any) -> Any:
    x, y = as_floats(a, b)
    p, q = x.astype(FLOAT), y.astype(FLOAT)
    return x._like((gammaln(p) + gammaln(q) - gammaln(p + q)).astype(x.dtype)._native())


def _times(logarithm: Callable[[Any], Any], least: float, x: Any, y: Any) -> Any:
    """Takes 0 times a logarithm as 0, even where that is infinite or undefined."""
    x, y = as_floats(x, y)
    is_void = (x == 0) & ~((y > least) & (y < math.inf)) & ~isnan(y)
    return x * logarithm(where(is_void, least + 1, y))


@operation
def xlogy(x: Any, y: Any) -> Any:
    return _times(log, 0, x, y)


@operation
def xlog1py(x: Any, y: Any) -> Any:
    return _times(log1p, -1, x, y)
