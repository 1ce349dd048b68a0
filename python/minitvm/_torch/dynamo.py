"""The back end of `torch.compile(model, backend="minitvm")`, which PyTorch finds by entry point.

PyTorch's AOTAutograd turns the captured code into pure graphs of ATen operators, one for each pass.
Around those it writes back changes to inputs and buffers, and ties the results into autograd.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch.autograd import forward_ad
from torch.fx import GraphModule

from minitvm._core import Error

# PyTorch keeps this file's globals for ever. Python empties a module that is held there at exit,
# but an imported class would keep its module's globals, and so the extension's objects, alive.
from minitvm._torch import decompositions, higher_order, joint, partition, subgraph, weights

_MODES = "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite"


def backend(
    graph: GraphModule,
    examples: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str = "default",
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured. `options` are those of `minitvm.compile`."""
    if mode not in _MODES:
        raise Error(f"the mode is one of {', '.join(_MODES)}, not {mode!r}")
    if any(isinstance(x, torch.Tensor) and x.device.type != "cpu" for x in examples):
        raise Error("the minitvm back end takes tensors on the CPU")
    settings = {"threads": torch.get_num_threads(), **(options or {})}
    run, facts = _first_order(graph, examples, settings)

    inputs = facts.input_info if len(facts.input_info) == len(examples) else None
    mutated = [i for i, each in enumerate(inputs or []) if each.mutates_data]
    is_training = any(each.requires_grad for each in facts.output_info)
    trained = [i for i, x in enumerate(examples) if getattr(x, "requires_grad", False)]
    changing = [*mutated, *(trained if is_training else [])]
    if is_training and inputs is not None and not any(map(_is_changed_for_autograd, inputs)):
        compile_function = functools.partial(
            torch.compile,
            backend=backend,
            options=options,
            dynamic=any(isinstance(x, torch.SymInt) for x in examples) or None,
        )
        run = higher_order.Differentiable(graph, run, mutated, compile_function)
    makes_duals = any("_make_dual" in str(node.target) for node in graph.graph.nodes)

    def call(*arguments: Any) -> Any:
        # AOTAutograd would drop the tangents of forward mode silently.
        if forward_ad._current_level >= 0 and (makes_duals or any(map(_has_tangent, arguments))):
            partition.note_fallback("forward-mode differentiation")
            return graph(*arguments)
        weights.note_changing(arguments[i] for i in changing)
        return run(*arguments)

    return call


def _first_order(
    graph: GraphModule, examples: Sequence[Any], options: dict[str, Any]
) -> tuple[Callable[..., Any], Any]:
    """Returns the compiled function, and what AOTAutograd has found out about it."""
    facts: list[Any] = []

    def compile_pass(is_inference: bool, module: GraphModule, _examples: Sequence[Any]) -> Any:
        if not facts:
            facts.append(TracingContext.get().fw_metadata)
            # Nothing overwrites a saved tensor, so a backward pass can be repeated.
            facts[0].bw_donated_idxs = []
        parts = partition.partitioned(
            module, lambda part: subgraph.compiled_subgraph(part, options, is_inference)
        )
        return make_boxed_func(parts.forward)

    # As PyTorch advises, a backward pass is taken to run outside autocast.
    with config.patch(backward_pass_autocast="off"):
        run = aot_autograd(
            inference_compiler=functools.partial(compile_pass, True),
            fw_compiler=functools.partial(compile_pass, False),
            bw_compiler=functools.partial(compile_pass, False),
            partition_fn=joint.split,
            decompositions=decompositions.decompositions(),
        )(graph, examples)
    return run, facts[0]


def _is_changed_for_autograd(info: Any) -> bool:
    is_hidden = (
        info.mutations_hidden_from_autograd or info.mutations_under_no_grad_or_inference_mode
    )
    return bool(
        info.mutates_metadata or (info.mutates_data and info.requires_grad and not is_hidden)
    )


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
