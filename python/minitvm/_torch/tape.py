"""The node of autograd that stands for one call of compiled code, and what it keeps."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

# These are tensors by the position of the result or of the argument that they belong to.
Gradients = dict[int, Any]
# This is given the cotangents and the arguments that need gradients. Its function takes all the
# arguments and those cotangents, and returns the gradients and then the cotangents' results.
Pullback = Callable[[Gradients, tuple[int, ...]], Callable[..., Any]]


class Tape:
    """What one call keeps for its backward passes.

    A loss often depends on both a call and its differentiable gradients, as on an energy and on its
    forces. The gradients' tape covers the call too, so it waits, and one pass then serves both.
    """

    def __init__(self, arguments: Sequence[Any], mutated: Sequence[int], varied: list[int]) -> None:
        """Must be made before the call. `varied` are the arguments that require gradients."""
        self._arguments = [x.clone() if i in mutated else x for i, x in enumerate(arguments)]
        self._versions = list(map(_version_of, self._arguments))
        self._varied = varied
        self._random_state = torch.get_rng_state()
        # For a pullback, these are the node of the call that it repeats, and the positions there
        # and here of the results that they share.
        self._repeated: Any = None
        self._shared: dict[int, int] = {}
        # These are the pullbacks that wait, by backward pass, or None once this tape has run in it.
        self._waiting: dict[int, list[tuple[Tape, Gradients]] | None] = {}

    def attach(self, results: list[Any], leaves: list[Any], pullback: Pullback) -> Any:
        """Returns results that depend on the arguments, given some that depend on their aliases."""
        self._edges, self._leaves = list(map(get_gradient_edge, results)), leaves
        self._pullback = pullback
        return _Node.apply(self, results, *self._sources())

    def _sources(self) -> list[Any]:
        return [self._arguments[i] for i in self._varied]

    def gradients(self, cotangents: Gradients, keep: bool) -> list[Any]:
        """Returns a gradient or None for each varied argument."""
        task = torch._C._current_graph_task_id()
        waiting, self._waiting = self._waiting.get(task) or [], {task: None}
        if cotangents and not waiting and self._waits(cotangents, task):
            return [None] * len(self._varied)
        terms: list[tuple[Any, Any]] = []
        for later, given in waiting:
            shared = {j: cotangents.pop(i) for i, j in later._shared.items() if i in cotangents}
            terms += later._first_order(given | shared, keep)
        sums: dict[int, Any] = {}
        for source, term in *terms, *self._first_order(cotangents, keep):
            if term is not None:
                sums[id(source)] = sums[id(source)] + term if id(source) in sums else term
        return [sums.pop(id(source), None) for source in self._sources()]

    def _waits(self, cotangents: Gradients, task: int) -> bool:
        """Hands the cotangents to the repeated call, if this backward pass has yet to reach it."""
        earlier = self._repeated and self._repeated.tape
        if not earlier or not _will_run(self._repeated):
            return False
        waiting = earlier._waiting.setdefault(task, [])
        if waiting is None or {*map(id, self._sources())} - {*map(id, earlier._sources())}:
            return False
        waiting.append((self, cotangents))
        return True

    def _first_order(self, cotangents: Gradients, keep: bool) -> Iterable[tuple[Any, Any]]:
        if not cotangents:
            return []
        edges, given = [self._edges[i] for i in cotangents], list(cotangents.values())
        found = torch.autograd.grad(edges, self._leaves, given, keep, allow_unused=True)
        return zip(self._sources(), found, strict=True)

    def gradients_by_pullback(self, cotangents: Gradients, node: Any) -> list[Any]:
        if list(map(_version_of, self._arguments)) != self._versions:
            raise RuntimeError(
                "an argument of compiled code has been modified by an inplace operation, and a "
                "backward pass with create_graph=True needs its earlier value"
            )
        edges = zip(self._varied, node.next_functions, strict=True)
        wrt = tuple(i for i, (following, _) in edges if _will_run(following))
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            torch.set_rng_state(self._random_state)
            given = [cotangent.contiguous() for cotangent in cotangents.values()]
            results = self._pullback(cotangents, wrt)(*self._arguments, *given)
        for position, repeat in zip(cotangents, results[len(wrt) :], strict=False):
            if later := getattr(repeat.grad_fn, "tape", None):
                later._repeated, later._shared[position] = node, repeat.output_nr
        return list(map(dict(zip(wrt, results, strict=False)).get, self._varied))


class _Node(torch.autograd.Function):  # type: ignore[misc]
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
        if cotangents and (torch.is_grad_enabled() or is_batched(cotangents.values())):
            return None, None, *tape.gradients_by_pullback(cotangents, context)
        return None, None, *tape.gradients(cotangents, keep)


def is_batched(tensors: Iterable[Any]) -> bool:
    """Says whether any is a batch that `vmap` or `is_grads_batched` shows as one tensor."""
    kinds = torch._C._functorch
    return any(kinds.is_legacy_batchedtensor(x) or kinds.is_batchedtensor(x) for x in tensors)


def _will_run(node: Any) -> bool:
    """Says whether the running backward pass needs the gradient that flows into this node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It refuses to answer for just those leaves that `grad` asks about.
        return True


def _version_of(x: Any) -> int:
    return x._version if isinstance(x, torch.Tensor) and not x.is_inference() else 0
