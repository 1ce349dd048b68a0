"""PyTorch's symbolic sizes, as values in its graphs and as extents in MiniTVM's."""

import functools
from typing import Any

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy import functions
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from minitvm._core import tracing as native
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import ArrayType, Extent

_aten = torch.ops.aten
_QUERIES = _aten.sym_size.int, _aten.sym_numel.default, _aten.sym_stride.int
_ARITHMETIC = {
    sympy.Add: "add",
    sympy.Mul: "multiply",
    functions.FloorDiv: "floordiv",
    functions.CleanDiv: "floordiv",
    functions.Mod: "mod",
    functions.PythonMod: "mod",
    functions.Min: "min",
    functions.Max: "max",
}


def symbols_in(size: Any) -> set[Any]:
    return set(size.node.expr.free_symbols) if isinstance(size, torch.SymInt) else set()


def define_symbols(graph: Graph) -> dict[Any, Node]:
    """Gives each symbol the first node that has its value, and computes other sizes from those.

    Asking a tensor for its size would make compiled code stop there and hand the tensor over.
    """
    definitions: dict[Any, Node] = {}

    def is_new(size: Any) -> bool:
        expression = size.node.expr if isinstance(size, torch.SymInt) else None
        return isinstance(expression, sympy.Symbol) and expression not in definitions

    for node in list(graph.nodes):
        value = node.meta.get("val")
        if is_new(value):
            definitions[value.node.expr] = node
        elif node.target in _QUERIES and symbols_in(value) <= definitions.keys():
            _compute_from_symbols(node, definitions)
        elif isinstance(value, torch.Tensor) and not value.is_nested:
            for axis, size in enumerate(value.shape):
                if is_new(size):
                    with graph.inserting_after(node):
                        query = graph.call_function(_aten.sym_size.int, (node, axis))
                    query.meta["val"] = size
                    definitions[size.node.expr] = query
    return definitions


def _compute_from_symbols(query: Node, definitions: dict[Any, Node]) -> None:
    graph, size = query.graph, query.meta["val"]
    tracer = GraphAppendingTracer(graph)
    proxies = {symbol: Proxy(definitions[symbol], tracer) for symbol in symbols_in(size)}
    with graph.inserting_before(query):
        if proxies:
            computed = sympy_interp(PythonReferenceAnalysis, proxies, size.node.expr).node
        else:
            computed = graph.call_function(int, (int(size),))
    computed.meta["val"] = size
    query.replace_all_uses_with(computed)
    graph.erase_node(query)


def declare(symbol: Any) -> None:
    """Adds an input to the trace that has no elements, and whose extents give the symbol.

    No extent is negative, so a symbol that may be is the difference of two.
    """
    ArrayType((str(symbol), f"minus_{symbol}", 0), bool)._declare(str(symbol))


def carrier(value: int) -> NDArray[Any]:
    """Returns the argument that gives a declared symbol this value."""
    return np.empty((max(value, 0), max(-value, 0), 0), bool)


def extent_of(size: Any) -> Extent:
    """Converts an int or a SymInt, whose symbols must have been declared."""
    return _extent(size.node.expr) if isinstance(size, torch.SymInt) else int(size)


def _extent(expression: Any) -> Extent:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        name = str(expression)
        below_zero = 0 if expression.is_nonnegative else combined("multiply", f"minus_{name}", -1)
        return combined("add", name, below_zero)
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return combined("multiply", *[_extent(expression.base)] * int(expression.exp))
    if type(expression) not in _ARITHMETIC:
        raise NotImplementedError(f"the size {expression}")
    return combined(_ARITHMETIC[type(expression)], *map(_extent, expression.args))


def combined(operation: str, *extents: Extent) -> Extent:
    """Folds extents with "add", "multiply", "floordiv", "mod", "min" or "max"."""
    return functools.reduce(
        functools.partial(native.size_arithmetic, builder(), operation), extents
    )
