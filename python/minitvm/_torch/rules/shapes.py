"""The rules of operators that make tensors, or that move elements to places known beforehand."""

from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from minitvm import _ops as ops
from minitvm._core import tracing as native
from minitvm._torch import tensors
from minitvm._torch.rules.table import Call, expect, rule
from minitvm._torch.sizes import combined, extent_of
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import FLOAT, Extent, Tracer, is_float, trace_array


def _filled(call: Call, value: Any) -> Any:
    return ops.broadcast_to(trace_array(value, call.dtype), call.shape)


rule("scalar_tensor")(_filled)
rule("full")(lambda call, _shape, value: _filled(call, value))
rule("view.default _unsafe_view squeeze unsqueeze")(lambda call, x, *_: ops.reshape(x, call.shape))
rule("expand")(lambda call, x, *_, **__: ops.broadcast_to(x, call.shape))
rule("permute")(lambda _, x, order: ops.transpose(x, order))
rule("flip")(lambda _, x, axes: ops.flip(x, axes))
rule("diagonal.default")(lambda _, x, *where: ops.diagonal(x, *where))


@rule("arange.start_step prims.iota")
def arange(call: Call, *bounds: Any, **iota: Any) -> Any:
    start, step = (iota["start"], iota["step"]) if iota else (bounds[0], bounds[2])
    are_whole = not any(is_float(trace_array(number).dtype) for number in (start, step))
    expect(are_whole or is_float(call.dtype), "whole numbers in fractional steps")
    counts = Tracer(builder().iota(call.shape[0]))
    return (counts if are_whole else counts.astype(FLOAT)) * trace_array(step) + trace_array(start)


@rule("cat")
def concatenate(call: Call, parts: list[Any], axis: int) -> Any:
    # PyTorch lets an empty vector stand among tensors of any rank.
    kept = [part.astype(call.dtype) for part in parts if part.ndim == len(call.shape)]
    return ops.concatenate(kept, axis)


@rule("repeat")
def repeat(call: Call, x: Any, counts: list[Extent]) -> Any:
    shape = [1] * (len(counts) - x.ndim) + list(x.shape)
    spread = ops.reshape(x, [n for extent in shape for n in (1, extent)])
    copies = ops.broadcast_to(spread, [n for pair in zip(counts, shape, strict=True) for n in pair])
    return ops.reshape(copies, call.shape)


@rule("constant_pad_nd")
def pad(_call: Call, x: Any, amounts: list[Extent], value: Any) -> Any:
    # The amounts are pairs, from the last axis backwards.
    padded = [*amounts, *[0] * (2 * x.ndim - len(amounts))]
    before, after = padded[-2::-2], padded[::-2]
    return Tracer(native.pad(x._native(), before, after, trace_array(value, x.dtype)._native()))


def block(x: Any, axis: int, start: Extent, size: Extent, step: int = 1) -> Any:
    return Tracer(native.slice_of_size(x._native(), axis % x.ndim, start, size, step))


def _from_front(index: Extent, extent: Extent) -> Extent:
    """Converts an index that counts from the end if it is negative."""
    is_negative = combined("min", combined("max", combined("multiply", index, -1), 0), 1)
    return combined("add", index, combined("multiply", is_negative, extent))


def _start_of_slice(start: Extent | None, extent: Extent) -> Extent:
    if start is None:
        return 0
    return combined("min", combined("max", _from_front(start, extent), 0), extent)


@rule("slice.Tensor")
def slice_(call: Call, x: Any, axis: int, start: Any, _stop: Any, step: Any) -> Any:
    expect(isinstance(step, int), "a symbolic step")
    first = _start_of_slice(start, x.shape[axis])
    return block(x, axis, first, call.shape[axis], step)


@rule("select.int")
def select(call: Call, x: Any, axis: int, index: Extent) -> Any:
    first = _from_front(index, x.shape[axis])
    return ops.reshape(block(x, axis, first, 1), call.shape)


@rule("split_with_sizes")
def split(_call: Call, x: Any, sizes: list[Extent], axis: int) -> list[Any]:
    return [block(x, axis, combined("add", 0, *sizes[:i]), n) for i, n in enumerate(sizes)]


@rule("slice_scatter")
def slice_scatter(
    _call: Call, x: Any, new: Any, axis: int, start: Any, _stop: Any, step: Any
) -> Any:
    expect(isinstance(step, int), "a symbolic step")
    axis, new = axis % x.ndim, new.astype(x.dtype)
    first = _start_of_slice(start, x.shape[axis])
    if step != 1:
        places = Tracer(builder().iota(new.shape[axis])) * step + trace_array(first)
        return x.at[(*[slice(None)] * axis, places)].set(new)
    last = combined("add", first, new.shape[axis])
    rest = combined("add", x.shape[axis], combined("multiply", last, -1))
    return ops.concatenate([block(x, axis, 0, first), new, block(x, axis, last, rest)], axis)


def _whole_window(x: Any, sizes: list[Any], strides: list[Any], offset: Any) -> Any:
    """Returns an example of a window on x's storage, which must show each element of x once."""
    window = x.as_strided(sizes, strides, offset)
    matches = window.numel() == x.numel(), window.storage_offset() == x.storage_offset()
    is_whole = all(map(statically_known_true, matches)) and all(map(tensors.is_dense, (x, window)))
    expect(is_whole, "a window that skips or repeats elements")
    return window


def _reinterpreted(x: Any, source: Any, target: Any) -> Any:
    """Lays x out in memory as one example is, and reads it as the other is."""
    order = tensors.memory_order(target)
    stored = ops.transpose(x, tensors.memory_order(source))
    read = ops.reshape(stored, [extent_of(target.shape[axis]) for axis in order])
    return ops.transpose(read, tensors.inverse(order))


@rule("as_strided")
def as_strided(call: Call, x: Any, *_window: Any) -> Any:
    return _reinterpreted(x, call.examples[0], _whole_window(*call.examples))


@rule("as_strided_scatter")
def as_strided_scatter(call: Call, _x: Any, new: Any, *_window: Any) -> Any:
    target, _, *window = call.examples
    return _reinterpreted(new, _whole_window(target, *window), target)
