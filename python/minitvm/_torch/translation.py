"""Traces nodes of an FX graph of ATen operators into a MiniTVM graph."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves

from minitvm._core import Error
from minitvm._torch import sizes, tensors
from minitvm._torch.rules import Call, rule_for
from minitvm._torch.rules.shapes import block
from minitvm._tracing.trace import new_trace
from minitvm._tracing.tracer import BOOL, FLOAT, INT, ArrayType, Tracer

# These keywords are already reflected in the type and the strides of the result.
_SETTLED = {"dtype", "layout", "device", "pin_memory", "memory_format", "requires_grad"}
_NUMBERS = {
    **dict.fromkeys((torch.SymInt, int), INT),
    **dict.fromkeys((torch.SymFloat, float), FLOAT),
    **dict.fromkeys((torch.SymBool, bool), BOOL),
}


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def _arguments(node: Node) -> Iterator[tuple[Any, Any]]:
    """Pairs each parameter of the operator with its argument, or with its default."""
    for i, parameter in enumerate(node.target._schema.arguments):
        if i < len(node.args):
            yield parameter, node.args[i]
        elif not (parameter.kwarg_only and parameter.name in _SETTLED):
            yield parameter, node.kwargs.get(parameter.name, parameter.default_value)


def _takes_sizes(parameter: Any) -> bool:
    kind = parameter.real_type
    while isinstance(kind, torch.OptionalType | torch.ListType):
        kind = kind.getElementType()
    return isinstance(kind, torch.SymIntType)


def operands_of(node: Node) -> list[Node]:
    """Lists the nodes whose values a node reads. Sizes are left out, since they are formulas."""
    if node.target is operator.getitem:
        return [node.args[0]]
    read = [given for parameter, given in _arguments(node) if not _takes_sizes(parameter)]
    return list(dict.fromkeys(x for x in tree_leaves(read) if isinstance(x, Node)))


def symbols_of(node: Node) -> set[Any]:
    """Lists the symbols in the shapes of a node's operands and results, and in its sizes."""
    operands = operands_of(node)
    found: set[Any] = set()
    for each in node, *node.all_input_nodes:
        for example in tree_leaves(example_of(each)):
            if isinstance(example, torch.Tensor):
                found.update(*map(sizes.symbols_in, example.shape))
            elif each not in operands:
                found |= sizes.symbols_in(example)
    return found


def type_of(example: Any) -> ArrayType:
    if type(example) in _NUMBERS:
        return ArrayType((), _NUMBERS[type(example)], _weak=True)
    if not isinstance(example, torch.Tensor) or not tensors.is_plain(example):
        raise NotImplementedError("a value that is not a dense tensor of real numbers")
    return ArrayType([*map(sizes.extent_of, example.shape)], tensors.dtype_of(example.dtype))


def translate(node: Node, values: dict[Node, Any]) -> Any:
    """Returns a Tracer, or a list of them, given one for each of the node's operands."""
    if node.target is operator.getitem:
        return values[node.args[0]][node.args[1]]
    results = example_of(node)
    are_many = isinstance(results, tuple | list)
    types = [None if x is None else type_of(x) for x in (results if are_many else [results])]
    known = [each for each in types if each is not None]
    positional, keywords, examples = [], {}, []
    for parameter, given in _arguments(node):
        if _takes_sizes(parameter):
            argument = map_arg(given, lambda size: sizes.extent_of(example_of(size)))
        else:
            argument = map_arg(given, values.__getitem__)
        if parameter.kwarg_only:
            keywords[parameter.name] = argument
        else:
            positional.append(argument)
            examples.append(map_arg(given, example_of))
    call = Call([each.shape for each in known], [each.dtype for each in known], tuple(examples))
    rule = rule_for(node.target)
    assert rule is not None
    traced = rule(call, *positional, **keywords)
    conformed = [
        None if x is None or expected is None else _conformed(x, expected)
        for x, expected in zip(traced if are_many else [traced], types, strict=True)
    ]
    return conformed if are_many else conformed[0]


def _conformed(x: Tracer, expected: ArrayType) -> Any:
    """Gives a rule's result PyTorch's type, and its formulas for the sizes."""
    if x.ndim != len(expected.shape):
        raise NotImplementedError(f"{x} in place of {expected}")
    for axis, (given, wanted) in enumerate(zip(x.shape, expected.shape, strict=True)):
        if given != wanted:
            if isinstance(given, int) and isinstance(wanted, int):
                raise NotImplementedError(f"{x} in place of {expected}")
            x = block(x, axis, 0, wanted)
    return x if x.dtype == expected.dtype and not x._kind._weak else x.astype(expected.dtype)


class Trials:
    """Finds out which nodes have a translation, by trying each kind of node once on its own."""

    def __init__(self) -> None:
        self._outcomes: dict[str, bool] = {}

    def translates(self, node: Node) -> bool:
        if not isinstance(node.target, torch._ops.OpOverload) or not rule_for(node.target):
            return False
        used = {user.args[1] for user in node.users if user.target is operator.getitem}
        given = map_arg((node.args, node.kwargs), example_of)
        key = repr((node.target, used, map_aggregate((given, example_of(node)), _described)))
        if key not in self._outcomes:
            self._outcomes[key] = _try(node, used)
        return self._outcomes[key] and not _addresses_input(node) and self._may_be_dense(node)

    def _may_be_dense(self, node: Node) -> bool:
        """Compiled code writes dense results, but views and PyTorch's code rely on the strides."""
        examples = [x for x in tree_leaves(example_of(node)) if x is not None]
        if is_view(node) or all(map(tensors.is_dense, examples)):
            return True
        return self._stays_compiled(node)

    def _stays_compiled(self, node: Node) -> bool:
        return all(
            "as_strided" not in str(user.target)
            and self.translates(user)
            and (not is_view(user) or self._stays_compiled(user))
            for user in node.users
        )


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or str(node.target) == "aten._unsafe_view.default"


def _addresses_input(node: Node) -> bool:
    """Says whether a node counts from the start of an input's storage, which may move."""
    if "as_strided" not in str(node.target):
        return False
    base = node.args[0]
    while is_view(base):
        base = base.args[0]
    return bool(base.op == "placeholder")


def _described(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    return (x.dtype, x.shape, x.stride(), x.storage_offset()) if tensors.is_plain(x) else None


def _try(node: Node, used: set[int]) -> bool:
    if node.target._schema.is_mutable or example_of(node) is None:
        return False
    if any(isinstance(x, complex) for x in tree_leaves((node.args, node.kwargs))):
        return False
    try:
        with new_trace():
            for symbol in symbols_of(node):
                sizes.declare(symbol)
            values = {x: type_of(example_of(x))._declare(x.name) for x in operands_of(node)}
            results = translate(node, values)
    except (NotImplementedError, Error):
        return False
    return all(results[i] is not None for i in used)
