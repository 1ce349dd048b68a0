"""The rules of operators that read or write at places which tensors give."""

from typing import Any

import numpy as np

from minitvm import _ops as ops
from minitvm._core import tracing as native
from minitvm._core.tracing import Combine
from minitvm._ops.arguments import on_axis
from minitvm._ops.indexing import update
from minitvm._torch.rules.shapes import block
from minitvm._torch.rules.table import Call, expect, rule, widened
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import BOOL, Tracer, trace_array


def _positions(indices: Any, x: Any, axis: int) -> Any:
    """Checks the indices of an operator in which negative ones are errors."""
    expect(x.ndim > 0, "a scalar")
    return Tracer(native.checked_positions(indices._native(), x.shape[axis]))


def _key(indices: list[Any]) -> tuple[Any, ...]:
    expect(all(x is None or x.dtype != np.uint8 for x in indices), "a mask of bytes")
    return tuple(slice(None) if x is None else x for x in indices)


def coordinates(indices: Any, axis: int) -> tuple[Any, ...]:
    """Returns the key that takes `indices` along one axis, and stays in place along the others."""
    expect(indices.ndim > 0, "a scalar index")
    last = indices.ndim - 1
    key = [
        ops.reshape(Tracer(builder().iota(extent)), [extent, *[1] * (last - i)])
        for i, extent in enumerate(indices.shape)
    ]
    key[axis] = indices
    return tuple(key)


def _written(x: Any, key: Any, values: Any, combine: Combine) -> Any:
    expect(combine == Combine.REPLACE or x.dtype != BOOL, "arithmetic on bools")
    dtype = x.dtype if combine == Combine.REPLACE else widened(x.dtype)
    return update(x.astype(dtype), key, trace_array(values, dtype), combine)


@rule("embedding")
def embedding(_call: Call, table: Any, indices: Any, *_for_gradients: Any) -> Any:
    return table[_positions(indices, table, 0)]


@rule("index_select.default")
def index_select(_call: Call, x: Any, axis: int, indices: Any) -> Any:
    positions = _positions(ops.ravel(indices), x, axis)
    return x[on_axis(axis % x.ndim, positions)]


@rule("index.Tensor _unsafe_index.Tensor")
def index(_call: Call, x: Any, indices: list[Any]) -> Any:
    return x[_key(indices)]


@rule("index_put _unsafe_index_put")
def index_put(_call: Call, x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    return _written(x, _key(indices), values, Combine.ADD if accumulate else Combine.REPLACE)


@rule("gather.default")
def gather(_call: Call, x: Any, axis: int, indices: Any, sparse_grad: bool) -> Any:
    expect(x.ndim == indices.ndim, "indices of another rank")
    return x[coordinates(_positions(indices, x, axis), axis)]


def _scatter(combine: Combine, x: Any, axis: int, indices: Any, values: Any) -> Any:
    expect(x.ndim == indices.ndim, "indices of another rank")
    values = trace_array(values, x.dtype)
    expect(values.ndim in (0, x.ndim), "values of another rank")
    for i in range(values.ndim):
        values = block(values, i, 0, indices.shape[i])
    return _written(x, coordinates(_positions(indices, x, axis), axis), values, combine)


rule("scatter.src scatter.value")(lambda _, *operands: _scatter(Combine.REPLACE, *operands))
rule("scatter_add.default")(lambda _, *operands: _scatter(Combine.ADD, *operands))


@rule("scatter_reduce.two")
def scatter_reduce(_call: Call, *operands: Any, include_self: bool) -> Any:
    *scattered, name = operands
    combine = {
        "sum": Combine.ADD,
        "prod": Combine.MULTIPLY,
        "amin": Combine.MINIMUM,
        "amax": Combine.MAXIMUM,
    }
    expect(include_self and name in combine, "a reduction that counts its elements")
    return _scatter(combine[name], *scattered)


@rule("sort.default sort.stable")
def sort(_call: Call, x: Any, dim: int, descending: bool, stable: Any = None) -> Any:
    expect(x.ndim > 0, "a scalar")
    order = ops.argsort(x, dim, descending=descending)
    return ops.take_along_axis(x, order, dim), order


@rule("topk")
def top_k(_call: Call, x: Any, count: Any, axis: int, largest: bool, _sorted: bool) -> Any:
    expect(x.ndim > 0, "a scalar")
    order = Tracer(native.argsort(x._native(), axis % x.ndim, largest, count))
    return ops.take_along_axis(x, order, axis), order
