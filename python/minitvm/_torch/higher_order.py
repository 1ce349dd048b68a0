"""Derivatives of any order, of which AOTAutograd gives only the first.

A backward pass that must itself be differentiable is compiled as a function in its own right, of
the arguments and the cotangents. It runs the forward pass again, and PyTorch differentiates the two
together. That function goes through this module too, and so does each further order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.fx import Graph, GraphModule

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
        self._autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        self._pullbacks: dict[Any, Function] = {}

    def __call__(self, *arguments: Any) -> Any:
        varied = [i for i, x in enumerate(arguments) if _requires_grad(x)]
        tape = Tape(self, arguments, self._mutated, varied)
        # The compiled code gets a graph of its own, which only a first-order pass goes through.
        detached = list(arguments)
        for i in varied:
            detached[i] = arguments[i].detach().requires_grad_()
        results = self._compiled(*detached)

        outer = {id(detached[i]): arguments[i] for i in varied}
        roots = {id(y): Root(i, False) for i, y in enumerate(results) if _root_of(y) is y}
        for i, y in enumerate(results):
            roots.setdefault(id(_root_of(y)), Root(i, True))
        tape.roots = [root for key, root in roots.items() if key not in outer and key != id(None)]
        inner = [root.among(results) for root in tape.roots]
        if inner:
            tape.leaves = [detached[i] for i in varied]
            tape.edges = list(map(get_gradient_edge, inner))
            attached = _Attach.apply(tape, inner, *(tape.arguments[i] for i in varied))
            outer.update(zip(map(id, inner), attached, strict=True))

        def reattached(y: Any) -> Any:
            if (root := _root_of(y)) is None:
                return y
            return outer[id(y)] if root is y else y._view_func(outer[id(root)])

        return [reattached(y) for y in results]

    def pullback(self, count: int, roots: tuple[Root, ...], wrt: tuple[int, ...]) -> Function:
        """Returns a function of `count` arguments and the roots' cotangents, for the gradients."""
        if (roots, wrt) not in self._pullbacks:

            def gradients(*given: Any) -> tuple[Any, ...]:
                return self._gradients(list(given[:count]), given[count:], roots, wrt)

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
        # An alias keeps an argument apart from the same tensor among the cotangents.
        for i in wrt:
            arguments[i] = arguments[i].view_as(arguments[i])
        sources = [arguments[i] for i in wrt]
        for i in self._mutated:
            arguments[i] = arguments[i].clone()
        is_enabled, dtype = self._autocast
        with torch.enable_grad(), torch.autocast("cpu", dtype, is_enabled, cache_enabled=False):
            results = self._source(*arguments)
        targets = [root.among(results) for root in roots]
        gradients = torch.autograd.grad(
            targets, sources, cotangents, create_graph=True, allow_unused=True
        )
        # The results keep every random draw alive, so each draws what it drew the first time.
        return *gradients, *(y.detach() for y in results if isinstance(y, torch.Tensor))


class Tape:
    """What one call keeps for its backward passes."""

    def __init__(
        self,
        function: Differentiable,
        arguments: Sequence[Any],
        mutated: Sequence[int],
        varied: list[int],
    ) -> None:
        self.function, self.varied = function, varied
        self.arguments = [x.clone() if i in mutated else x for i, x in enumerate(arguments)]
        self.versions = list(map(_version_of, self.arguments))
        self.random_state = torch.get_rng_state()
        self.roots: list[Root] = []
        self.leaves: list[Any] = []
        self.edges: list[Any] = []

    def gradients(self, cotangents: dict[int, Any], keep: bool) -> Sequence[Any]:
        edges = [self.edges[i] for i in cotangents]
        given = list(cotangents.values())
        return torch.autograd.grad(edges, self.leaves, given, retain_graph=keep, allow_unused=True)

    def differentiable_gradients(self, cotangents: dict[int, Any], wanted: list[bool]) -> list[Any]:
        if list(map(_version_of, self.arguments)) != self.versions:
            raise RuntimeError(
                "an argument of compiled code has been modified by an inplace operation, and a "
                "backward pass with create_graph=True needs its earlier value"
            )
        wrt = tuple(i for i, is_wanted in zip(self.varied, wanted, strict=True) if is_wanted)
        roots = tuple(self.roots[i] for i in cotangents)
        pullback = self.function.pullback(len(self.arguments), roots, wrt)
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            torch.set_rng_state(self.random_state)
            given = [cotangent.contiguous() for cotangent in cotangents.values()]
            gradients = iter(pullback(*self.arguments, *given))
        return [next(gradients) if is_wanted else None for is_wanted in wanted]


class _Attach(torch.autograd.Function):  # type: ignore[misc]
    """Makes results that are already computed depend on the arguments, by way of a Tape."""

    @staticmethod
    def forward(context: Any, tape: Tape, results: list[Any], *_varied: Any) -> tuple[Any, ...]:
        context.tape = tape
        context.set_materialize_grads(False)
        return tuple(y.detach() for y in results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(context: Any, *all_cotangents: Any) -> tuple[Any, ...]:
        tape = context.tape
        if tape is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time: pass retain_graph=True"
            )
        keep = torch._C._autograd._get_current_graph_task_keep_graph()
        if not keep:
            context.tape = None
        cotangents = {i: x for i, x in enumerate(all_cotangents) if x is not None}
        if not cotangents:
            return (None,) * (2 + len(tape.varied))
        if not torch.is_grad_enabled():
            return None, None, *tape.gradients(cotangents, keep)
        wanted = [_is_wanted(node) for node, _ in context.next_functions]
        return None, None, *tape.differentiable_gradients(cotangents, wanted)


def _is_wanted(node: Any) -> bool:
    """Says whether the running backward pass needs the gradient that flows into this node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It refuses to answer for just those leaves that `grad` asks about.
        return True


def _requires_grad(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _root_of(y: Any) -> Any:
    if not _requires_grad(y):
        return None
    return y._base if _requires_grad(y._base) else y


def _version_of(x: Any) -> int:
    return x._version if isinstance(x, torch.Tensor) and not x.is_inference() else 0
