"""Compiles and runs a pure graph of ATen operators, by way of PyTorch's ONNX exporter.

Parameters and buffers are compiled in, so that they can be folded and packed. PyTorch keeps no
record of many writes to them, such as those of a fused optimizer or through a NumPy view, so each
call hashes their bytes and runs the code that was compiled for those.
"""

import functools
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_unflatten
from torch.utils.weak import WeakIdKeyDictionary

from minitvm import _core
from minitvm._common.keywords import thread_count
from minitvm._compiler.models import compile

_VERSIONS_KEPT = 32
# Loading a checkpoint gives a weight a second value. One that takes a third is being trained.
_VALUES_COMPILED_IN = 2

Run = Callable[[Sequence[Any]], Any]


class CompiledSubgraph(torch.nn.Module):  # type: ignore[misc]
    """A subgraph that is compiled for each shape of the inputs and each value of the weights."""

    def __init__(self, graph: torch.fx.GraphModule, options: dict[str, Any]) -> None:
        super().__init__()
        self._compile = functools.partial(_compiled, graph, options)
        self._threads = thread_count(options.get("threads"))
        self._versions: OrderedDict[Hashable, Run] = OrderedDict()
        self._digests_seen = WeakIdKeyDictionary()
        # An embedding table gains nothing from being compiled in.
        self._always_inputs = {
            position
            for position, node in enumerate(graph.graph.find_nodes(op="placeholder"))
            if all(user.target is torch.ops.aten.embedding.default for user in node.users)
        }
        # PyTorch holds on to compiled functions beyond the interpreter's end.
        weakref.finalize(self, self._versions.clear)

    def forward(self, *arguments: Any) -> Any:
        weights = self._digests_of_weights(arguments)
        key = (*map(_signature, arguments), *weights.items())
        run = self._versions.pop(key, None)
        if run is None:
            if changing := self._changing_weights(arguments, weights):
                self._always_inputs |= changing
                return self.forward(*arguments)
            run = self._compile(arguments, weights)
        self._versions[key] = run
        if len(self._versions) > _VERSIONS_KEPT:
            self._versions.popitem(last=False)
        return run(arguments)

    def _digests_of_weights(self, arguments: Sequence[Any]) -> dict[int, str]:
        """Maps the position of each argument to compile in to the hash of its bytes."""
        ranges = {
            position: (value.data_ptr(), _bytes_spanned(value))
            for position, value in enumerate(arguments)
            if _is_weight(value) and position not in self._always_inputs
        }
        return dict(zip(ranges, _core.digests(list(ranges.values()), self._threads), strict=True))

    def _changing_weights(self, arguments: Sequence[Any], weights: dict[int, str]) -> set[int]:
        """Records the weights' values, and gives the positions of those that have had too many."""
        changing = set()
        for position, digest in weights.items():
            seen = self._digests_seen.setdefault(arguments[position], set())
            seen.add(digest)
            if len(seen) > _VALUES_COMPILED_IN:
                changing.add(position)
        return changing


def _is_weight(value: Any) -> bool:
    # PyTorch marks a module's buffers with `_dynamo_static_input_type`.
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _bytes_spanned(tensor: Any) -> int:
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int((last + 1) * tensor.itemsize)


def _signature(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    return repr(value)  # 0.0 equals -0.0, and NaN does not equal itself


def _compiled(
    graph: Any, options: dict[str, Any], arguments: Sequence[Any], weights: dict[int, str]
) -> Run:
    inputs = [
        i for i, x in enumerate(arguments) if isinstance(x, torch.Tensor) and i not in weights
    ]
    bound = _bind(graph, [None if i in inputs else x for i, x in enumerate(arguments)], inputs)
    # AOTAutograd watches a first call through a dispatch mode, under which nothing can be traced.
    with warnings.catch_warnings(), torch.no_grad(), _disable_current_modes():
        warnings.simplefilter("ignore")
        program = torch.export.export(bound, tuple(arguments[i].detach() for i in inputs))
        # The exporter's optimizer is off, because it simplifies `x + 1e-9` to `x`.
        exported: Any = torch.onnx.export(program, verbose=False, optimize=False)
    executable = compile(exported.model_proto, **options)
    results = [node.meta["val"] for node in program.graph.output_node().args[0]]
    layouts = [(result.dtype, result.stride()) for result in results]
    structure = program.call_spec.out_spec

    def run(given: Sequence[Any]) -> Any:
        arrays = executable(*(_from_torch(given[i]) for i in inputs))
        return tree_unflatten(map(_to_torch, arrays, layouts), structure)

    return run


def _bind(graph: Any, fixed: list[Any], positions: list[int]) -> Any:
    """Returns a module that takes only the arguments at `positions`."""

    def forward(module: Any, *inputs: Any) -> Any:
        arguments = [getattr(module, f"weight{i}", value) for i, value in enumerate(fixed)]
        for position, value in zip(positions, inputs, strict=True):
            arguments[position] = value
        return module.graph(*arguments)

    module = type("Bound", (torch.nn.Module,), {"forward": forward})()
    module.graph = graph
    for i, value in enumerate(fixed):
        if isinstance(value, torch.Tensor):
            module.register_buffer(f"weight{i}", value.detach())
    return module


def _from_torch(tensor: Any) -> Any:
    # The exporter holds a complex number as a pair of floats.
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()


def _to_torch(array: Any, layout: tuple[Any, tuple[int, ...]]) -> Any:
    """Returns a tensor with eager mode's type and strides, since views depend on the strides."""
    dtype, strides = layout
    if dtype == torch.bfloat16:
        tensor = torch.from_numpy(array.view("int16")).view(dtype)
    else:
        tensor = torch.from_numpy(array)
    if dtype.is_complex:
        tensor = torch.view_as_complex(tensor)
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
