"""Splits a graph of ATen operators into subgraphs to compile, and nodes that PyTorch must run."""

import functools
import logging
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from minitvm._torch.sizes import define_symbols
from minitvm._torch.translation import Trials, example_of, is_view, operands_of, symbols_of


@dataclass(frozen=True)
class Subgraph:
    """Nodes to compile. A call takes the values of the symbols, and then those of the inputs."""

    symbols: list[Any]
    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]


def partitioned(
    module: GraphModule, compile_subgraph: Callable[[Subgraph], Callable[..., Any]]
) -> GraphModule:
    """Returns an equivalent module, in which `compile_subgraph` has replaced each subgraph."""
    graph = module.graph
    definitions = define_symbols(graph)
    compilable = _compilable(graph, definitions)
    parts = _assign_parts(graph, compilable, definitions)
    _move_views_to_users(graph, compilable, parts)

    members: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        members[parts[node]].append(node)
    whole = Graph()
    copies: dict[Node, Node] = {}
    for part, nodes in sorted(members.items()):
        if part % 2 == 0:
            for node in nodes:
                copies[node] = whole.node_copy(node, copies.__getitem__)
        elif (subgraph := _subgraph_of(nodes)).outputs:
            arguments = [*(definitions[symbol] for symbol in subgraph.symbols), *subgraph.inputs]
            call = whole.call_function(
                compile_subgraph(subgraph), tuple(copies[x] for x in arguments)
            )
            for i, output in enumerate(subgraph.outputs):
                copies[output] = whole.call_function(operator.getitem, (call, i))
    return GraphModule(module, whole)


@functools.cache
def note_fallback(what: str) -> None:
    logging.getLogger("minitvm").warning("minitvm leaves %s to PyTorch", what)


def _compilable(graph: Graph, definitions: dict[Any, Node]) -> set[Node]:
    trials = Trials()
    compilable: set[Node] = set()
    defined_at = {node: symbol for symbol, node in definitions.items()}
    # A shape can only hold a symbol that has its value by then.
    usable: set[Any] = set()
    for node in graph.nodes:
        if node.target is operator.getitem:
            if node.args[0] in compilable:
                compilable.add(node)
        elif trials.translates(node) and symbols_of(node) <= usable:
            compilable.add(node)
        elif _computes(node):
            note_fallback(str(getattr(node.target, "overloadpacket", node.target)))
        if node in defined_at:
            usable.add(defined_at[node])
    return compilable


def _computes(node: Node) -> bool:
    """Tells work on tensors from what is always PyTorch's: sizes, allocations and random draws."""
    gives_tensors = any(isinstance(x, torch.Tensor) for x in tree_leaves(example_of(node)))
    is_allocation = str(node.target).startswith("aten.empty")
    is_work = gives_tensors and not (is_allocation or is_view(node) or is_random(node))
    return node.op == "call_function" and is_work


def _assign_parts(
    graph: Graph, compilable: set[Node], definitions: dict[Any, Node]
) -> dict[Node, int]:
    """Puts each node in the first part that can take it. PyTorch runs the even-numbered parts."""
    parts: dict[Node, int] = {}
    last_ordered = last_check = 0
    for node in graph.nodes:
        needed = node.all_input_nodes
        if node in compilable:
            needed = [*needed, *(definitions[symbol] for symbol in symbols_of(node))]
        part = max([last_check, *(parts[each] for each in needed)])
        if node.op == "placeholder":
            part = 0
        elif node.op == "output":
            part = max(parts.values(), default=0)
        elif node.target is operator.getitem:
            part = parts[node.args[0]]

        if node not in compilable:
            part += part % 2
            # Random nodes keep their order, so that they draw the same numbers as in eager mode.
            if is_random(node):
                part = last_ordered = max(part, last_ordered)
            # The nodes after a check of sizes rely on it.
            if node.target is torch.ops.aten._assert_scalar.default:
                last_check = part
        elif not is_view(node):
            part += 1 - part % 2
        parts[node] = part
    return parts


def _move_views_to_users(graph: Graph, compilable: set[Node], parts: dict[Node, int]) -> None:
    """Repeats each view in every part that reads or returns it.

    Otherwise compiled code would hand on a copy, which shares no memory with the view's base.
    """

    @functools.cache
    def in_part(node: Node, part: int) -> Node:
        if parts[node] == part or node not in compilable or not is_view(node):
            return node
        operands = {each: in_part(each, part) for each in node.all_input_nodes}
        with graph.inserting_after(node):
            repeated = graph.node_copy(node, operands.__getitem__)
        parts[repeated] = part
        return repeated

    for node in list(graph.nodes):
        for operand in node.all_input_nodes:
            node.replace_input_with(operand, in_part(operand, parts[node]))
    for node in reversed(graph.nodes):
        if not node.users and is_view(node):
            graph.erase_node(node)


def _subgraph_of(nodes: list[Node]) -> Subgraph:
    inside = set(nodes)
    read = (operand for node in nodes for operand in operands_of(node))
    return Subgraph(
        symbols=sorted(set().union(*map(symbols_of, nodes)), key=str),
        inputs=list(dict.fromkeys(x for x in read if x not in inside)),
        nodes=nodes,
        outputs=[node for node in nodes if not inside.issuperset(node.users)],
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


def draws(target: Any) -> bool:
    # Attention has this tag for its dropout, which on a CPU is an operator of its own.
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    return is_tagged and "attention" not in str(target)


def is_random(node: Node) -> bool:
    return any(draws(each.target) for each in _with_inner_nodes(node))
