"""The rules of reductions and of running sums."""

from collections.abc import Callable
from typing import Any

from minitvm import _ops as ops
from minitvm._torch.rules.table import Call, expect, rule, widened
from minitvm._torch.sizes import combined
from minitvm._tracing.tracer import trace_array

Formula = Callable[..., Any]


def _axes(x: Any, given: int | list[int] | None) -> list[int]:
    """An empty list stands for all the axes, and a scalar accepts the axes 0 and -1."""
    if x.ndim == 0 or given is None or given == []:
        return list(range(x.ndim))
    return [given] if isinstance(given, int) else list(given)


def _reduction(formula: Formula) -> Formula:
    def reduce(call: Call, x: Any, axes: Any = None, keep: bool = False) -> Any:
        operand = x.astype(call.dtype).astype(widened(call.dtype))
        return formula(operand, _axes(x, axes), keepdims=keep)

    return reduce


_REDUCTIONS: dict[str, Formula] = {
    "sum.default sum.dim_IntList": ops.sum,
    "mean.default mean.dim": ops.mean,
    "prod.default prod.dim_int": ops.prod,
    "amax max.default": ops.max,
    "amin min.default": ops.min,
}
for _names, _formula in _REDUCTIONS.items():
    rule(_names)(_reduction(_formula))


@rule("any.default any.dim any.dims")
def any_(_call: Call, x: Any, axes: Any = None, keep: bool = False) -> Any:
    return ops.any(x, [] if axes == [] else _axes(x, axes), keepdims=keep)


rule("argmax")(lambda _, x, axis, keep: ops.argmax(x, axis, keepdims=keep))
rule("argmin")(lambda _, x, axis, keep: ops.argmin(x, axis, keepdims=keep))
rule("max.dim")(
    lambda _, x, axis, keep: (ops.max(x, axis, keepdims=keep), ops.argmax(x, axis, keepdims=keep))
)
rule("min.dim")(
    lambda _, x, axis, keep: (ops.min(x, axis, keepdims=keep), ops.argmin(x, axis, keepdims=keep))
)


@rule("var_mean.correction")
def variance_and_mean(call: Call, x: Any, axes: Any, correction: Any, keepdim: bool) -> Any:
    x, axes = x.astype(widened(call.dtype)), _axes(x, axes)
    mean = ops.mean(x, axes, keepdims=True)
    centred = x - mean
    variance = ops.mean(centred * centred, axes, keepdims=True)
    lost = 1 if correction is None else correction
    expect(isinstance(lost, int | float), "a symbolic correction")
    if lost != 0:
        count = trace_array(combined("multiply", 1, *(x.shape[i] for i in axes)), x.dtype)
        variance = variance * (count / ops.maximum(count - lost, 0))
    return ops.reshape(variance, call.shape), ops.reshape(mean, call.shape)


@rule("var.correction")
def variance(call: Call, *operands: Any, **keywords: Any) -> Any:
    return variance_and_mean(call, *operands, **keywords)[0]


def _along(formula: Formula) -> Formula:
    def along(call: Call, x: Any, axis: int, *_half_to_float: bool) -> Any:
        return formula(x.astype(call.dtype).astype(widened(call.dtype)), axis)

    return along


rule("cumsum.default")(_along(ops.cumsum))
rule("cumprod.default")(_along(ops.cumprod))
rule("_softmax")(_along(ops.softmax))
rule("_log_softmax")(_along(ops.log_softmax))
