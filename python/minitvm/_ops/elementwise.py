"""NumPy's elementwise functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import BOOL, FLOAT, WEAK_TYPES, Tracer, is_float, promote, trace_array

Unary = Callable[[Any], Any]
Binary = Callable[[Any, Any], Any]


def _named(name: str, fun: Callable[..., Tracer]) -> Callable[..., Any]:
    fun.__name__ = fun.__qualname__ = name
    return operation(fun)


def unary(name: str, to_float: bool = True) -> Unary:
    def apply(x: Any) -> Tracer:
        (value,), weak = promote([x], to_float)
        return Tracer(native.unary(name, value), weak)

    return _named(name, apply)


def _rounding(name: str) -> Unary:
    def apply(x: Any) -> Tracer:
        array = trace_array(x)
        return array._like(native.unary(name, array._native())) if is_float(array.dtype) else array

    return _named(name, apply)


def _binary(name: str, to_float: bool = False, on_bools: str | None = None) -> Binary:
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


negative, invert = unary("negative", False), unary("invert", False)
abs, sign = unary("abs", False), unary("sign", False)
floor, ceil, round = _rounding("floor"), _rounding("ceil"), _rounding("round")
sqrt, exp, expm1 = unary("sqrt"), unary("exp"), unary("expm1")
log, log1p, erf = unary("log"), unary("log1p"), unary("erf")
sin, cos, tan = unary("sin"), unary("cos"), unary("tan")
arcsin, arccos, arctan = unary("arcsin"), unary("arccos"), unary("arctan")
sinh, cosh, tanh = unary("sinh"), unary("cosh"), unary("tanh")

add, subtract = _binary("add", on_bools="bitwise_or"), _binary("subtract")
multiply, divide = _binary("multiply", on_bools="bitwise_and"), _binary("divide", True)
remainder, arctan2 = _binary("remainder"), _binary("arctan2", True)
minimum = _binary("minimum", on_bools="bitwise_and")
maximum = _binary("maximum", on_bools="bitwise_or")
_clamp_min = _binary("clamp_min", on_bools="bitwise_or")
_clamp_max = _binary("clamp_max", on_bools="bitwise_and")
equal, not_equal = _binary("equal"), _binary("not_equal")
less, less_equal = _binary("less"), _binary("less_equal")
greater, greater_equal = _binary("greater"), _binary("greater_equal")
bitwise_and, logical_and = _binary("bitwise_and"), _logical("and")
bitwise_or, logical_or = _binary("bitwise_or"), _logical("or")
bitwise_xor, logical_xor = _binary("bitwise_xor"), _logical("xor")


@operation
def logical_not(x: Any) -> Tracer:
    return Tracer(native.unary("invert", trace_array(x, BOOL)._native()))


@operation
def where(condition: Any, x: Any, y: Any) -> Tracer:
    (a, b), weak = promote([x, y])
    return Tracer(native.where(trace_array(condition, BOOL)._native(), a, b), weak)


@operation
def floor_divide(x1: Any, x2: Any) -> Tracer:
    (a, b), weak = promote([x1, x2])
    rest, quotient = native.binary("remainder", a, b), Tracer(native.binary("divide", a, b), weak)
    if is_float(quotient.dtype):
        # The rounded quotient may be a whole number that the exact one lies just below.
        exact = round((Tracer(a, weak) - Tracer(rest, weak)) / Tracer(b, weak))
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
        if x2 == 2:
            return Tracer(native.binary("multiply", base, base), weak)
    return Tracer(native.binary("power", base, exponent), weak)


@operation
def square(x: Any) -> Tracer:
    return trace_array(power(x, 2))


@operation
def clip(a: Any, min: Any = None, max: Any = None) -> Tracer:
    raised = a if min is None else _clamp_min(a, min)
    return trace_array(raised if max is None else _clamp_max(raised, max))


@operation
def isnan(x: Any) -> Tracer:
    return trace_array(not_equal(x, x))


@operation
def isfinite(x: Any) -> Tracer:
    return trace_array(less(abs(trace_array(x, FLOAT)), float("inf")))
