"""The back end of `torch.compile(model, backend="minitvm")`, which PyTorch finds by entry point.

Parameters and buffers are compiled in, so that they can be folded and packed. A graph is therefore
compiled for each shape that it is called with, and again when one of them has changed.
"""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from minitvm._api import compile
from minitvm._core import Error

_VERSIONS_KEPT = 32

Run = Callable[[Sequence[Any]], list[Any]]


def backend(
    graph: torch.fx.GraphModule, _examples: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., list[Any]]:
    """`options` are those of `minitvm.compile`."""
    versions: OrderedDict[Hashable, Run] = OrderedDict()

    def call(*arguments: Any) -> list[Any]:
        key = tuple(map(_signature, arguments))
        run = versions.pop(key, None) or _compiled(graph, arguments, options or {})
        versions[key] = run
        if len(versions) > _VERSIONS_KEPT:
            versions.popitem(last=False)
        outputs = run(arguments)
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in arguments):
            return [_without_gradient(output) for output in outputs]
        return outputs

    return call


def _is_weight(value: Any) -> bool:
    """PyTorch marks a module's buffers. What is made in inference mode has no version to watch."""
    is_kept = isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")
    return is_kept and not value.is_inference()


def _is_input(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not _is_weight(value)


def _signature(value: Any) -> Hashable:
    if _is_weight(value):
        return id(value), value.data_ptr(), value._version
    return (value.shape, value.dtype) if _is_input(value) else value


def _compiled(graph: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Run:
    if any(isinstance(x, torch.Tensor) and x.device.type != "cpu" for x in arguments):
        raise Error("the minitvm back end takes tensors on the CPU")
    positions = [i for i, value in enumerate(arguments) if _is_input(value)]
    # This also keeps the weights alive, so that no others can take their identities.
    bound = _bind(graph, [None if _is_input(value) else value for value in arguments], positions)
    examples = tuple(
        arguments[i].detach().clone(memory_format=torch.contiguous_format) for i in positions
    )
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.export.export(bound, examples).run_decompositions({})
        if any(spec.kind.name != "USER_OUTPUT" for spec in program.graph_signature.output_specs):
            raise Error(
                "the minitvm back end is for inference, and this code changes an input or a buffer "
                "in place; call the model's eval() first"
            )
        exported: Any = torch.onnx.export(program, verbose=False)
    executable = compile(exported.model_proto, **options)

    def run(given: Sequence[Any], _weights: Any = bound) -> list[Any]:
        return [_to_torch(array) for array in executable(*(given[i].detach() for i in positions))]

    return run


def _bind(graph: Any, fixed: list[Any], positions: list[int]) -> Any:
    """A module that takes only the arguments at `positions`."""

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


def _to_torch(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _without_gradient(output: Any) -> Any:
    """Left as it is, a backward pass would stop here without a word."""

    def refuse(_gradient: Any) -> None:
        raise Error("the minitvm back end is for inference; to train, see minitvm.train")

    if not output.is_floating_point():
        return output
    output.requires_grad_().register_hook(refuse)
    return output.clone()  # a leaf could not be changed in place
