"""Activations, layers and losses, in PyTorch's layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._ops.creation import ones
from minitvm._ops.elementwise import unary, where
from minitvm._ops.reductions import mean, sum
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import Tracer, as_int, is_float, promote, trace_array

__all__ = [
    "attention", "average_pool", "conv", "cross_entropy", "elu", "expit", "gelu", "layer_norm",
    "leaky_relu", "log_sigmoid", "log_softmax", "max_pool", "relu", "sigmoid", "silu", "softmax",
    "softplus",
]  # fmt: skip

PerAxis = int | Sequence[int]

relu, sigmoid = unary("relu", False), unary("sigmoid")
softplus, gelu = unary("softplus"), unary("gelu")
expit = sigmoid


@operation
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    array = trace_array(x)
    return where(array >= 0, array, array * negative_slope)


@operation
def silu(x: Any) -> Any:
    return sigmoid(x) * x


@operation
def log_sigmoid(x: Any) -> Any:
    return -softplus(-1.0 * trace_array(x))


@operation
def elu(x: Any, alpha: float = 1.0) -> Tracer:
    (value,), weak = promote([x], to_float=True)
    return Tracer(native.elu(value, float(alpha)), weak)


@operation
def softmax(x: Any, axis: int = -1) -> Tracer:
    (value,), weak = promote([x], to_float=True)
    return Tracer(native.along_axis("softmax", value, as_int(axis)), weak)


@operation
def log_softmax(x: Any, axis: int = -1) -> Tracer:
    (value,), weak = promote([x], to_float=True)
    return Tracer(native.along_axis("log_softmax", value, as_int(axis)), weak)


def _floats(*operands: Any) -> tuple[list[native.Value], bool]:
    return promote([x for x in operands if x is not None], to_float=True)


@operation
def layer_norm(x: Any, scale: Any = None, bias: Any = None, epsilon: float = 1e-5) -> Tracer:
    """Normalises over as many of the last axes as `scale` has, or else over the last axis."""
    values, weak = _floats(x, ones(trace_array(x).shape[-1:]) if scale is None else scale, bias)
    return Tracer(native.layer_norm(values, float(epsilon)), weak)


def _per_axis(numbers: PerAxis, x: native.Value) -> list[int]:
    each = numbers if isinstance(numbers, Sequence) else [numbers] * (len(x.shape) - 2)
    return [as_int(number) for number in each]


@operation
def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tracer:
    """Convolves x, of [batch, in, spatial...], with a weight of [out, in / groups, window...]."""
    values, weak = _floats(x, weight, bias)
    strides, pads, dilations = (_per_axis(each, values[0]) for each in (stride, padding, dilation))
    return Tracer(native.conv(values, strides, pads, dilations, as_int(groups)), weak)


def _pool(
    is_max: bool, x: Any, window: PerAxis, stride: PerAxis | None, padding: PerAxis
) -> Tracer:
    (value,), weak = promote([x], to_float=not is_max)
    lists = window, window if stride is None else stride, padding
    return Tracer(native.pool(is_max, value, *(_per_axis(each, value) for each in lists)), weak)


@operation
def max_pool(
    x: Any, window: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0
) -> Tracer:
    """Pools x, of [batch, channels, spatial...]. The stride is by default the window."""
    return _pool(True, x, window, stride, padding)


@operation
def average_pool(
    x: Any, window: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0
) -> Tracer:
    """Averages the windows that `max_pool` would take. Padding is left out of an average."""
    return _pool(False, x, window, stride, padding)


@operation
def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tracer:
    """Computes scaled dot-product attention over [..., positions, depth].

    A bool mask is true where a query may attend to a key, and a float mask is added to the scores.
    A query that may attend to no key gives zeros.
    """
    values, weak = _floats(query, key, value)
    masks = [] if mask is None else [trace_array(mask)._native()]
    factor = None if scale is None else float(scale)
    return Tracer(native.attention(values + masks, bool(is_causal), factor), weak)


@operation
def cross_entropy(
    logits: Any,
    labels: Any,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int = -100,
) -> Tracer:
    """Takes classes on the last axis. Labels are probabilities, or integers without that axis.

    An integer label that equals `ignore_index` has a loss of 0, and the mean leaves it out.
    """
    if reduction not in ("mean", "sum", "none"):
        raise Error(f"the reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    (scores,), weak = _floats(logits)
    targets = trace_array(labels)
    if is_float(targets.dtype):
        targets = targets.astype(scores.dtype)
    ignored = as_int(ignore_index)
    losses = Tracer(native.cross_entropy(scores, targets._native(), ignored), weak)
    if reduction != "mean":
        return losses if reduction == "none" else trace_array(sum(losses))
    if is_float(targets.dtype):
        return trace_array(mean(losses))
    wide = "float64" if losses.dtype == "float64" else "float32"
    count = sum(targets.astype("int64") != ignored).astype(wide)
    return Tracer((sum(losses.astype(wide)) / count).astype(losses.dtype)._native(), weak)
