"""Derivatives of any order, of which AOTAutograd gives only the first.

A backward pass that must itself be differentiable is compiled as a function in its own right, of
the arguments and the cotangents. It runs the forward pass again, and PyTorch differentiates the two
together. That function goes through this module too, and so does each further order.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from minitvm._torch.partition import note_fallback
from minitvm._torch.tape import Gradients, Tape, is_batched

Function = Callable[..., Any]


@dataclass(frozen=True)
class Root:
    """A tensor that has a gradient of its own: a result, or the base that a result is a view of."""

    result: int
    is_base: bool

    def among(self, results: Sequence[Any]) -> Any:
        return results[self.result]._base if self.is_base else results[self.result]


class Differentiable:
    """Compiled code, whose backward pass can be differentiated again."""

    def __init__(
        self,
        source: Function,
        compiled: Function,
        mutated: Sequence[int],
        compile_function: Callable[[Function], Function],
    ) -> None:
        """`mutated` are the arguments that it changes. Autograd must not see those changes."""
        self._source, self._compiled, self._mutated = source, compiled, mutated
        self._compile_function = compile_function
        self._autocast = {
            "enabled": torch.is_autocast_enabled("cpu"),
            "dtype": torch.get_autocast_dtype("cpu"),
        }
        self._pullbacks: dict[Any, Function] = {}

    def __call__(self, *arguments: Any) -> Any:
        varied = [i for i, x in enumerate(arguments) if _requires_grad(x)]
        tape = Tape(arguments, self._mutated, varied)
        # The compiled code gets a graph of its own, which only a first-order pass goes through.
        detached = list(arguments)
        for i in varied:
            detached[i] = arguments[i].detach().requires_grad_()
        results = self._compiled(*detached)

        outer = {id(detached[i]): arguments[i] for i in varied}
        roots = {id(y): Root(i, False) for i, y in enumerate(results) if _root_of(y) is y}
        for i, y in enumerate(results):
            roots.setdefault(id(_root_of(y)), Root(i, True))
        fresh = [root for key, root in roots.items() if key not in outer and key != id(None)]
        if inner := [root.among(results) for root in fresh]:
            pullback = functools.partial(self._pullback, len(arguments), fresh)
            attached = tape.attach(inner, [detached[i] for i in varied], pullback)
            outer.update(zip(map(id, inner), attached, strict=True))

        def reattached(y: Any) -> Any:
            if (root := _root_of(y)) is None:
                return y
            return outer[id(y)] if root is y else y._view_func(outer[id(root)])

        return [reattached(y) for y in results]

    def _pullback(
        self, count: int, every_root: list[Root], chosen: Gradients, wrt: tuple[int, ...]
    ) -> Function:
        """Returns a function of `count` arguments and of the chosen roots' cotangents."""
        roots = tuple(every_root[i] for i in chosen)

        def gradients(*given: Any) -> tuple[Any, ...]:
            return self._gradients(list(given[:count]), given[count:], roots, wrt)

        if is_batched(chosen.values()):
            note_fallback("batches of cotangents")
            return gradients
        if (roots, wrt) not in self._pullbacks:
            # Dynamo guards the call and leaves its inside to AOTAutograd. It caches by code object,
            # so each function needs one of its own.
            graph = Graph()
            parameters = tuple(graph.placeholder(f"x{i}") for i in range(count + len(roots)))
            graph.output(graph.call_function(torch.compiler.allow_in_graph(gradients), parameters))
            caller = GraphModule(torch.nn.Module(), graph)
            self._pullbacks[roots, wrt] = self._compile_function(caller.forward)
        return self._pullbacks[roots, wrt]

    def _gradients(
        self,
        arguments: list[Any],
        cotangents: Sequence[Any],
        roots: Sequence[Root],
        wrt: Sequence[int],
    ) -> tuple[Any, ...]:
        autocast = torch.autocast("cpu", **self._autocast, cache_enabled=False)
        # PyTorch's other kinds of attention have no second derivative.
        with torch.enable_grad(), autocast, sdpa_kernel(SDPBackend.MATH):
            # An alias keeps an argument apart from the same tensor among the cotangents.
            for i in wrt:
                arguments[i] = arguments[i].view_as(arguments[i])
            sources = [arguments[i] for i in wrt]
            for i in self._mutated:
                arguments[i] = arguments[i].clone()
            results = self._source(*arguments)
        targets = [root.among(results) for root in roots]
        gradients = torch.autograd.grad(
            targets, sources, cotangents, create_graph=torch.is_grad_enabled(), allow_unused=True
        )
        # These sums keep every random draw alive, so each draws what it drew the first time.
        others = [y.detach().sum() for y in results if isinstance(y, torch.Tensor)]
        return *gradients, *targets, *others


def _requires_grad(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _root_of(y: Any) -> Any:
    if not _requires_grad(y):
        return None
    return y._base if _requires_grad(y._base) else y
