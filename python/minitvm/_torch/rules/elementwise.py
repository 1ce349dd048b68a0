"""The rules of elementwise operators."""

from collections.abc import Callable
from typing import Any

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from minitvm import _ops as ops
from minitvm._core import tracing as native
from minitvm._torch.rules.table import Call, expect, rule, widened
from minitvm._torch.tensors import dtype_of
from minitvm._tracing.tracer import BOOL, INT, DType, Tracer, is_float, trace_array

Formula = Callable[..., Any]


def _cast(operands: tuple[Any, ...], dtype: DType) -> list[Any]:
    return [None if x is None else trace_array(x, dtype) for x in operands]


def _in_result_type(formula: Formula) -> Formula:
    return lambda call, *operands, **keywords: formula(
        *_cast(operands, widened(call.dtype)), **keywords
    )


def _in_common_type(formula: Formula) -> Formula:
    def compare(call: Call, *operands: Any) -> Any:
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
        _, common = elementwise_dtypes(*call.examples, type_promotion_kind=kind)
        return formula(*_cast(operands, dtype_of(common)))

    return compare


def _scaled(x: Any, factor: Any) -> Any:
    return x if not isinstance(factor, Tracer) and factor == 1 else x * trace_array(factor, x.dtype)


def _sign(x: Any) -> Any:
    return x if x.dtype == BOOL else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


_SAME_NAMES = """abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil copysign cos cosh digamma erf erfc
    erfinv exp exp2 expm1 floor fmax fmin hypot lgamma log log10 log1p log2 logical_and
    logical_not logical_or logical_xor maximum minimum reciprocal relu sigmoid sin sinh
    sqrt tan tanh trunc"""
_ARITHMETIC: dict[str, Formula] = {
    **{name: getattr(ops, name) for name in _SAME_NAMES.split()},
    "clamp hardtanh": ops.clip,
    "mul": ops.multiply,
    "neg": ops.negative,
    "round.default": ops.round,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "sign": _sign,
}
_TESTS: dict[str, Formula] = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    "isinf": ops.isinf,
    "isnan": ops.isnan,
}
for _names, _formula in _ARITHMETIC.items():
    rule(_names)(_in_result_type(_formula))
for _names, _formula in _TESTS.items():
    rule(_names)(_in_common_type(_formula))


@rule("add.Tensor add.Scalar")
def add(call: Call, x: Any, y: Any, alpha: Any = 1) -> Any:
    x, y = _cast((x, y), widened(call.dtype))
    return x + _scaled(y, alpha)


@rule("sub.Tensor sub.Scalar")
def subtract(call: Call, x: Any, y: Any, alpha: Any = 1) -> Any:
    x, y = _cast((x, y), widened(call.dtype))
    return x - _scaled(y, alpha)


def _division(call: Call, x: Any, y: Any) -> list[Any]:
    # PyTorch raises an error where an integer is divided by zero, and compiled code would not.
    expect(is_float(call.dtype) or (isinstance(y, int) and y != 0), "a divisor that may be 0")
    return _cast((x, y), widened(call.dtype))


@rule("div true_divide")
def divide(call: Call, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    x, y = _division(call, x, y)
    if rounding_mode == "floor":
        return x // y
    quotient = Tracer(native.binary("divide", x._native(), y._native()))
    return ops.trunc(quotient) if rounding_mode == "trunc" else quotient


@rule("remainder")
def remainder(call: Call, x: Any, y: Any) -> Any:
    return ops.remainder(*_division(call, x, y))


@rule("fmod")
def fmod(call: Call, x: Any, y: Any) -> Any:
    return ops.fmod(*_division(call, x, y))


@rule("pow")
def power(call: Call, x: Any, y: Any) -> Any:
    # An exponent that stays a number can become a product or a root.
    dtype = widened(call.dtype)
    return ops.power(trace_array(x, dtype), y if type(y) in (int, float) else trace_array(y, dtype))


@rule("where.self")
def where(call: Call, condition: Any, x: Any, y: Any) -> Any:
    return ops.where(condition, *_cast((x, y), call.dtype))


@rule("gelu")
def gelu(call: Call, x: Any, approximate: str) -> Any:
    x = x.astype(widened(call.dtype))
    return Tracer(native.gelu_tanh(x._native())) if approximate == "tanh" else ops.gelu(x)


@rule("_to_copy clone lift_fresh_copy alias prims.convert_element_type")
def convert(call: Call, x: Any, *_how: Any, **_options: Any) -> Any:
    # PyTorch wraps a float that a short integer cannot hold, where a direct cast would saturate.
    wraps = is_float(x.dtype) and call.dtype.kind in "iu" and call.dtype.itemsize < 4
    return x.astype(INT) if wraps else x


@rule("copy")
def copy(call: Call, _target: Any, source: Any, _non_blocking: bool) -> Any:
    return ops.broadcast_to(convert(call, trace_array(source)), call.shape)
