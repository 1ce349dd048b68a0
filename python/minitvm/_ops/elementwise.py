"""NumPy's elementwise functions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import (
    ARRAY_FUNCTIONS,
    BOOL,
    WEAK_TYPES,
    Tracer,
    as_int,
    is_float,
    promote,
    trace_array,
)

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "angle", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "around", "asin", "asinh", "atan", "atan2", "atanh",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "cbrt", "ceil", "clip", "conj", "conjugate", "cos",
    "cosh", "divide", "divmod", "equal", "exp", "expm1", "fix", "floor", "floor_divide", "fmod",
    "greater", "greater_equal", "hypot", "imag", "invert", "left_shift", "less", "less_equal",
    "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "mod", "multiply", "negative", "not_equal", "positive",
    "pow", "power", "real", "reciprocal", "remainder", "right_shift", "rint", "round", "sign",
    "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc", "where",
]  # fmt: skip

Unary = Callable[[Any], Any]
Binary = Callable[[Any, Any], Any]


def _named(name: str, fun: Callable[..., Tracer]) -> Callable[..., Any]:
    fun.__name__ = fun.__qualname__ = name
    return operation(fun)


def unary(name: str, to_float: bool = True, native_name: str | None = None) -> Unary:
    def apply(x: Any) -> Tracer:
        (value,), weak = promote([x], to_float)
        return Tracer(native.unary(native_name or name, value), weak)

    return _named(name, apply)


def _rounding(name: str) -> Unary:
    def apply(x: Any) -> Tracer:
        array = trace_array(x)
        return array._like(native.unary(name, array._native())) if is_float(array.dtype) else array

    return _named(name, apply)


def binary(name: str, to_float: bool = False, on_bools: str | None = None) -> Binary:
    def apply(x1: Any, x2: Any) -> Tracer:
        (a, b), weak = promote([x1, x2], to_float)
        result = native.binary(on_bools if on_bools and a.dtype == "bool" else name, a, b)
        return Tracer(result, weak and result.dtype != "bool")

    return _named(name, apply)


def _logical(name: str) -> Binary:
    def apply(x1: Any, x2: Any) -> Tracer:
        a, b = (trace_array(x, BOOL)._native() for x in (x1, x2))
        return Tracer(native.binary(f"bitwise_{name}", a, b))

    return _named(f"logical_{name}", apply)


negative, invert, sign = unary("negative", False), unary("invert", False), unary("sign", False)
floor, ceil, rint = _rounding("floor"), _rounding("ceil"), unary("rint", native_name="round")
sqrt, cbrt, exp, expm1 = unary("sqrt"), unary("cbrt"), unary("exp"), unary("expm1")
log, log1p, log2, log10 = unary("log"), unary("log1p"), unary("log2"), unary("log10")
sin, cos, tan = unary("sin"), unary("cos"), unary("tan")
arcsin, arccos, arctan = unary("arcsin"), unary("arccos"), unary("arctan")
sinh, cosh, tanh = unary("sinh"), unary("cosh"), unary("tanh")
arcsinh, arccosh, arctanh = unary("arcsinh"), unary("arccosh"), unary("arctanh")

hypot, logaddexp = binary("hypot", True), binary("logaddexp", True)
fmod, left_shift, right_shift = binary("fmod"), binary("left_shift"), binary("right_shift")
add, subtract = binary("add", on_bools="bitwise_or"), binary("subtract")
multiply, divide = binary("multiply", on_bools="bitwise_and"), binary("divide", True)
remainder, arctan2 = binary("remainder"), binary("arctan2", True)
minimum = binary("minimum", on_bools="bitwise_and")
maximum = binary("maximum", on_bools="bitwise_or")
_clamp_min = binary("clamp_min", on_bools="bitwise_or")
_clamp_max = binary("clamp_max", on_bools="bitwise_and")
equal, not_equal = binary("equal"), binary("not_equal")
less, less_equal = binary("less"), binary("less_equal")
greater, greater_equal = binary("greater"), binary("greater_equal")
bitwise_and, logical_and = binary("bitwise_and"), _logical("and")
bitwise_or, logical_or = binary("bitwise_or"), _logical("or")
bitwise_xor, logical_xor = binary("bitwise_xor"), _logical("xor")


@operation
def logical_not(x: Any) -> Tracer:
    return Tracer(native.unary("invert", trace_array(x, BOOL)._native()))


@operation
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Without the two choices, this is `nonzero`."""
    if x is None and y is None:
        return ARRAY_FUNCTIONS["nonzero"](condition)
    (a, b), weak = promote([x, y])
    return Tracer(native.where(trace_array(condition, BOOL)._native(), a, b), weak)


@operation
def floor_divide(x1: Any, x2: Any) -> Tracer:
    (a, b), weak = promote([x1, x2])
    rest, quotient = native.binary("remainder", a, b), Tracer(native.binary("divide", a, b), weak)
    if is_float(quotient.dtype):
        # The rounded quotient may be a whole number that the exact one lies just below.
        exact = rint((Tracer(a, weak) - Tracer(rest, weak)) / Tracer(b, weak))
        # An infinite divisor leaves an infinite remainder if the signs differ.
        exact = where((abs(Tracer(rest)) == math.inf), -1, exact)
        return trace_array(where(Tracer(b) == 0, floor(quotient), exact))
    rounded_up = Tracer(native.binary("not_equal", rest, native.binary("fmod", a, b)))
    return trace_array(where(rounded_up, quotient - 1, quotient))


@operation
def power(x1: Any, x2: Any) -> Tracer:
    (base, exponent), weak = promote([x1, x2])
    if type(x2) in WEAK_TYPES:
        if is_float(Tracer(base).dtype):
            return Tracer(native.power(base, float(x2)), weak)
        if x2 < 0:
            raise Error("an integer has no negative whole power")
        return Tracer(native.power(base, as_int(x2)), weak)
    return Tracer(native.binary("power", base, exponent), weak)


@operation
def square(x: Any) -> Any:
    return power(x, 2)


@operation
def reciprocal(x: Any) -> Any:
    return divide(1, x)


@operation
def divmod(x1: Any, x2: Any) -> Any:
    return floor_divide(x1, x2), remainder(x1, x2)


@operation
def abs(x: Any) -> Tracer:
    array = trace_array(x)
    is_signed = array.dtype.kind not in "bu"
    return array._like(native.unary("abs", array._native())) if is_signed else array


@operation
def positive(x: Any) -> Tracer:
    return trace_array(x)


@operation
def real(x: Any) -> Tracer:
    return trace_array(x)


@operation
def conj(x: Any) -> Tracer:
    return trace_array(x)


@operation
def imag(x: Any) -> Tracer:
    array = trace_array(x)
    return array._like(native.broadcast_to(trace_array(0, array.dtype)._native(), array.shape))


@operation
def angle(z: Any, deg: bool = False) -> Any:
    return arctan2(0, z) * (180 / math.pi if deg else 1)


@operation
def round(x: Any, decimals: int = 0) -> Any:
    array, scale = trace_array(x), 10.0 ** builtins.abs(as_int(decimals))
    if decimals < 0:
        result = rint(array / scale) * scale
        return array._like(result.astype(array.dtype)._native())
    if not is_float(array.dtype):
        return array
    return rint(array * scale) / scale if decimals else rint(array)


@operation
def trunc(x: Any) -> Any:
    return where(less(x, 0), ceil(x), floor(x))


@operation
def clip(a: Any, min: Any = None, max: Any = None) -> Tracer:
    raised = a if min is None else _clamp_min(a, min)
    return trace_array(raised if max is None else _clamp_max(raised, max))


# NumPy and the array API standard have these other names for the same functions.
absolute, around, fix, conjugate = abs, round, trunc, conj
mod, pow, true_divide = remainder, power, divide
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh = arcsinh, arccosh, arctanh
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
