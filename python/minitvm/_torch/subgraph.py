"""Compiles and runs a subgraph of ATen operators."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from minitvm import _ops as ops
from minitvm._compiler.models import compile
from minitvm._core import Executable, Graph
from minitvm._torch import sizes, tensors, threads
from minitvm._torch.partition import Subgraph
from minitvm._torch.translation import example_of, translate, type_of
from minitvm._torch.weights import FrozenWeights
from minitvm._tracing.trace import new_trace
from minitvm._tracing.tracer import ArrayType, trace_array

# A graph may serve many modules of one class, each with weights of its own.
_VERSIONS_KEPT = 32


def compiled_subgraph(
    subgraph: Subgraph, options: dict[str, Any], is_inference: bool
) -> Callable[..., list[Any]]:
    """Returns a function that compiles at its first call, and again for other frozen weights."""
    count = len(subgraph.symbols)
    orders = [_order_of(example_of(node)) for node in subgraph.inputs]
    restoring = [tensors.inverse(_order_of(example_of(node))) for node in subgraph.outputs]
    weights = FrozenWeights(subgraph.inputs if is_inference else [], options["threads"])
    versions: dict[Any, Executable] = {}

    def run_compiled(*arguments: Any) -> list[Any]:
        values = arguments[count:]
        with threads.borrowed(options["threads"]):
            frozen = weights.digests(values)
        key = tuple(frozen.items())
        executable = versions.pop(key, None)
        if executable is None:
            constants = {i: values[i] for i in frozen}
            executable = compile(_traced(subgraph, constants), **options)
        versions[key] = executable
        if len(versions) > _VERSIONS_KEPT:
            del versions[next(iter(versions))]
        arrays = [_to_array(x, orders[i]) for i, x in enumerate(values) if i not in frozen]
        with threads.borrowed(options["threads"]):
            results = executable(*map(sizes.carrier, arguments[:count]), *arrays)
        return list(map(tensors.to_tensor, results, restoring))

    # PyTorch holds on to compiled functions beyond the interpreter's end.
    weakref.finalize(run_compiled, versions.clear)
    return run_compiled


def _order_of(example: Any) -> list[int]:
    return tensors.memory_order(example) if isinstance(example, torch.Tensor) else []


def _to_array(value: Any, order: Sequence[int]) -> Any:
    if isinstance(value, torch.Tensor):
        return tensors.to_array(value, list(order))
    return np.asarray(value)


def _traced(subgraph: Subgraph, constants: dict[int, Any]) -> Graph:
    with new_trace() as builder:
        for symbol in subgraph.symbols:
            sizes.declare(symbol)
        values = {}
        for i, node in enumerate(subgraph.inputs):
            kind, order = type_of(example_of(node)), _order_of(example_of(node))
            if i in constants:
                stored = trace_array(_to_array(constants[i], order))
            else:
                shape = [kind.shape[axis] for axis in order]
                stored = ArrayType(shape, kind.dtype, _weak=kind._weak)._declare(node.name)
            values[node] = ops.transpose(stored, tensors.inverse(order))
        for node in subgraph.nodes:
            values[node] = translate(node, values)
        for node in subgraph.outputs:
            stored = ops.transpose(values[node], _order_of(example_of(node)))
            builder.output(node.name, stored._native())
        return builder.build()
