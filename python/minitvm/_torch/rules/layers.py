"""The rules of products, convolutions and pools, forwards and backwards.

A backward operator is MiniTVM's own derivative of the forward one, so it takes the same fast
kernels as any other gradient.
"""

from typing import Any

from minitvm import _ops as ops
from minitvm._core import tracing as native
from minitvm._torch.rules.indexing import coordinates
from minitvm._torch.rules.table import Call, expect, rule, widened
from minitvm._torch.sizes import combined
from minitvm._tracing.derivatives import vjp
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import Tracer, is_float, trace_array


@rule("mm.default bmm.default")
def matmul(_call: Call, a: Any, b: Any) -> Any:
    return Tracer(native.unrounded_matmul(a._native(), b._native()))


@rule("addmm.default")
def addmm(call: Call, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    expect(not isinstance(beta, Tracer) and not isinstance(alpha, Tracer), "symbolic factors")
    product = matmul(call, a, b)

    def scaled(x: Any, factor: Any) -> Any:
        return x if factor == 1 else x * trace_array(factor, x.dtype)

    product = scaled(product, alpha)
    # A factor of 0 hides any NaN in the bias.
    return product if beta == 0 else product + scaled(bias.astype(product.dtype), beta)


def _per_axis(numbers: list[Any], rank: int) -> list[int]:
    expect(all(isinstance(number, int) for number in numbers), "a symbolic window")
    return list(numbers) * (rank if len(numbers) == 1 else 1)


@rule("convolution")
def convolution(
    _call: Call,
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Any:
    expect(is_float(x.dtype) and isinstance(groups, int), "integers, or symbolic groups")
    stride, padding, dilation, output_padding = (
        _per_axis(each, weight.ndim - 2) for each in (stride, padding, dilation, output_padding)
    )
    if not is_transposed:
        return ops.conv(x, weight, bias, stride, padding, dilation, groups)
    cut = [both - extra for both, extra in zip(padding, output_padding, strict=True)]
    sliding = native.Sliding(stride, dilation, padding, cut)
    added = None if bias is None else bias._native()
    return Tracer(native.conv_transpose(x._native(), weight._native(), added, sliding, groups))


@rule("convolution_backward")
def convolution_backward(call: Call, cotangent: Any, x: Any, weight: Any, *rest: Any) -> Any:
    _bias_sizes, *how, _wanted = rest
    _, pullback = vjp(lambda x, weight: convolution(call, x, weight, None, *how), x, weight)
    wide = cotangent.astype(widened(cotangent.dtype))
    return *pullback(cotangent), ops.sum(wide, [0, *range(2, wide.ndim)])


@rule("_native_batch_norm_legit_no_training")
def batch_norm(call: Call, x: Any, scale: Any, bias: Any, *rest: Any) -> Any:
    mean, variance, _momentum, epsilon = rest
    expect(not isinstance(epsilon, Tracer), "a symbolic epsilon")
    dtype = widened(call.dtype)
    scale = ops.ones_like(mean) if scale is None else scale
    bias = ops.zeros_like(mean) if bias is None else bias
    by_channel = [each.astype(dtype)._native() for each in (scale, bias, mean, variance)]
    result = Tracer(native.batch_norm(x.astype(dtype)._native(), epsilon, by_channel))
    # The statistics of the batch, which only training has, are empty.
    return result, ops.zeros(call.shapes[1]), ops.zeros(call.shapes[2])


@rule("_adaptive_avg_pool2d_backward")
def adaptive_pool_backward(call: Call, cotangent: Any, x: Any) -> Any:
    *outer, height, width = cotangent.shape
    extents = [*x.shape[-2:], height, width]
    expect(all(isinstance(n, int) and n > 0 for n in extents), "a symbolic window")
    expect(extents[0] % height == extents[1] % width == 0, "windows that overlap")
    rows, columns = extents[0] // height, extents[1] // width
    shares = cotangent.astype(widened(call.dtype))[..., None, :, None] / (rows * columns)
    return ops.reshape(ops.broadcast_to(shares, [*outer, height, rows, width, columns]), call.shape)


# ---- Pools take the last axes, and may lack the axis of the batch.


def _pooling(
    rank: int, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> native.Pooling:
    window, stride, padding, dilation = (
        _per_axis(each, rank) for each in (window, stride or window, padding, dilation)
    )
    return native.Pooling(window, native.Sliding(stride, dilation, padding, padding), ceil_mode)


def _batched(x: Any, rank: int) -> Any:
    return x if x.ndim == rank + 2 else x[None]


def _pool_rules(rank: int) -> None:
    @rule(f"max_pool{rank}d_with_indices")
    def max_pool(call: Call, x: Any, *how: Any) -> Any:
        x, pooling = _batched(x, rank), _pooling(rank, *how)
        # PyTorch counts positions from the start of each channel.
        planes = Tracer(builder().iota(combined("multiply", *x.shape[:2])))
        starts = ops.reshape(planes, [*x.shape[:2], *[1] * rank]) * trace_array(
            combined("multiply", *x.shape[2:])
        )
        positions = Tracer(native.max_pool_positions(x._native(), pooling)) - starts
        values = Tracer(native.max_pool(x._native(), pooling))
        return ops.reshape(values, call.shape), ops.reshape(positions, call.shape)

    @rule(f"max_pool{rank}d_with_indices_backward", unread=(1,))
    def max_pool_backward(call: Call, cotangent: Any, _x: Any, *how: Any) -> Any:
        # MiniTVM's own derivative would share a tie, which PyTorch gives to the first element.
        def by_position(x: Any) -> Any:
            x = _batched(x, rank)
            flat = ops.reshape(x, [*x.shape[:2], combined("multiply", *x.shape[2:])])
            return ops.matrix_transpose(flat)

        zeros = by_position(ops.zeros(call.shape, widened(call.dtype)))
        sums = zeros.at[coordinates(by_position(how[-1]), 1)].add(by_position(cotangent))
        return ops.reshape(ops.matrix_transpose(sums), call.shape)

    def averages(x: Any, window: Any, stride: Any, padding: Any, *rest: Any) -> Any:
        ceil_mode, counts_padding, divisor = rest
        expect(divisor is None and is_float(x.dtype), "a given divisor, or integers")
        pooling = _pooling(rank, window, stride, padding, [1], ceil_mode)
        return Tracer(native.average_pool(_batched(x, rank)._native(), pooling, counts_padding))

    @rule(f"avg_pool{rank}d")
    def average_pool(call: Call, x: Any, *how: Any) -> Any:
        return ops.reshape(averages(x, *how), call.shape)

    @rule(f"avg_pool{rank}d_backward")
    def average_pool_backward(_call: Call, cotangent: Any, x: Any, *how: Any) -> Any:
        return vjp(lambda x: averages(x, *how), x)[1](_batched(cotangent, rank))[0]


_pool_rules(2)
_pool_rules(3)
