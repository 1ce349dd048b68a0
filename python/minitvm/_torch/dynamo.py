"""The back end of `torch.compile(model, backend="minitvm")`, which PyTorch finds by entry point.

PyTorch's AOTAutograd turns the captured code into a pure graph of ATen operators. Around that graph
it writes back changes to inputs and buffers, and ties the results into autograd.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import default_partition
from torch.autograd import forward_ad

from minitvm._core import Error

# PyTorch keeps this file's globals for ever. Python empties a module that is held there at exit,
# but an imported class would keep its module's globals, and so the extension's objects, alive.
from minitvm._torch import constants, partition, subgraph

_NO_DERIVATIVES = "the minitvm back end is for inference; to train, see minitvm.train"
# The ONNX exporter's own batch norm for training leaves the running statistics as they were.
_DECOMPOSED = [
    torch.ops.aten._native_batch_norm_legit,
    torch.ops.aten._native_batch_norm_legit_functional,
]


def backend(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured. `options` are those of `minitvm.compile`."""
    if any(isinstance(x, torch.Tensor) and x.device.type != "cpu" for x in examples):
        raise Error("the minitvm back end takes tensors on the CPU")

    def compile_forward(forward: torch.fx.GraphModule, _examples: Sequence[Any]) -> Any:
        constants.make_numbers_tensors(forward.graph)
        parts = partition.partitioned(
            forward, lambda part: subgraph.CompiledSubgraph(part, options or {})
        )
        return make_boxed_func(parts.forward)

    run = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda _graph, _examples: make_boxed_func(_refuse_backward),
        partition_fn=_without_saved_values,
        decompositions=constants.decompositions() | get_decompositions(_DECOMPOSED),
    )(graph, examples)

    makes_duals = any("_make_dual" in str(node.target) for node in graph.graph.nodes)

    def call(*arguments: Any) -> Any:
        # AOTAutograd would drop the tangents of forward mode silently.
        if forward_ad._current_level >= 0 and (makes_duals or any(map(_has_tangent, arguments))):
            raise Error(_NO_DERIVATIVES)
        return run(*arguments)

    return call


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _refuse_backward(*_arguments: Any) -> None:
    raise Error(_NO_DERIVATIVES)


def _without_saved_values(joint: Any, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """Splits a joint graph so that the forward pass is as fast as it is under `torch.no_grad`.

    The backward pass never runs, so it is replaced by one that reads nothing from the forward pass.
    """
    output = joint.graph.output_node()
    results, gradients = output.args[0][:num_fwd_outputs], output.args[0][num_fwd_outputs:]
    last_tangent = joint.graph.find_nodes(op="placeholder")[-1]
    output.args = ([*results, *(each and last_tangent for each in gradients)],)
    joint.graph.eliminate_dead_code()
    joint.recompile()
    return default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
