"""Splits a graph of ATen operators into subgraphs to compile, and nodes that PyTorch must run."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves

from minitvm._torch.constants import would_be_rounded


def partitioned(module: GraphModule, compile_subgraph: Callable[[GraphModule], Any]) -> GraphModule:
    """Returns an equivalent module, in which `compile_subgraph` has replaced each subgraph."""
    parts = _assign_parts(module.graph)
    _move_views_to_users(module.graph, parts)
    whole = split_module(module, module, parts.__getitem__)
    for name, subgraph in list(whole.named_children()):
        if name.startswith("submod_") and int(name.removeprefix("submod_")) % 2 == 1:
            setattr(whole, name, compile_subgraph(subgraph))
    return whole


def _assign_parts(graph: Graph) -> dict[Node, int]:
    """Puts each node in the first part that can take it. PyTorch runs the even-numbered parts."""
    parts: dict[Node, int] = {}
    last_random = 0
    for node in graph.nodes:
        part = max((parts[operand] for operand in node.all_input_nodes), default=0)
        # Random nodes keep their order, so that they draw the same numbers as in eager mode.
        if _is_random(node):
            part = last_random = max(part + part % 2, last_random)
        elif _needs_pytorch(node):
            part += part % 2
        elif not _is_view(node):
            part += 1 - part % 2
        parts[node] = part
    return parts


def _move_views_to_users(graph: Graph, parts: dict[Node, int]) -> None:
    """Repeats each view in every part that reads or returns it.

    Otherwise compiled code would hand on a copy, which shares no memory with the view's base.
    """

    @functools.cache
    def in_part(node: Node, part: int) -> Node:
        if parts[node] == part or not _is_view(node) or _needs_pytorch(node):
            return node
        operands = {each: in_part(each, part) for each in node.all_input_nodes}
        with graph.inserting_after(node):
            repeated = graph.node_copy(node, operands.__getitem__)
        parts[repeated] = part
        return repeated

    for node in list(graph.nodes):
        for operand in node.all_input_nodes:
            node.replace_input_with(operand, in_part(operand, parts[node]))
    graph.eliminate_dead_code()


def _needs_pytorch(node: Node) -> bool:
    if node.op != "call_function":
        return True
    if node.target is operator.getitem:
        return _needs_pytorch(node.args[0])
    gives_tensors = any(isinstance(x, torch.Tensor) for x in tree_leaves(node.meta.get("val")))
    # Compiled code knows the elements of a tensor, and not the storage that lies under them.
    reads_storage = "as_strided" in str(node.target)
    return (
        not gives_tensors
        or reads_storage
        or _is_random(node)
        or any(would_be_rounded(each) for each in _with_inner_nodes(node))
    )


def _with_inner_nodes(node: Node) -> list[Node]:
    """Lists a node and those of the graphs that it calls, such as the branches of `torch.cond`."""
    nodes = [node]
    for operand in node.all_input_nodes:
        if operand.op == "get_attr":
            called = operator.attrgetter(operand.target)(node.graph.owning_module)
            for inner in called.graph.nodes if isinstance(called, GraphModule) else ():
                nodes += _with_inner_nodes(inner)
    return nodes


def _is_random(node: Node) -> bool:
    def draws(each: Node) -> bool:
        # Attention has this tag for its dropout, which on a CPU is an operator of its own.
        is_tagged = torch.Tag.nondeterministic_seeded in getattr(each.target, "tags", ())
        return is_tagged and "attention" not in str(each.target)

    return any(map(draws, _with_inner_nodes(node)))


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False)
