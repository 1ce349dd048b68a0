"""Lists and trees whose structure is known only at run time, unlike that of a pytree.

In a graph a node is a pack, which is a record made at run time, and the empty tree is the null
pack. At the graph's boundary a tree is a table with a row for each node, in preorder. The table has
a bool column for each child, which says whether that exists, and then a column for each array of
the value. The conversions are loops and not recursion, so a deep tree cannot overflow the stack.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Type, Value
from minitvm._tracing.control_flow import cond
from minitvm._tracing.jit import Function, kind_of
from minitvm._tracing.pytree import flatten, has_complex, paths, unflatten
from minitvm._tracing.pytree_type import PytreeType, trace_leaves
from minitvm._tracing.trace import LEAKED, Kind, Traced, builder, is_tracing
from minitvm._tracing.tracer import (
    BOOL,
    ArrayType,
    Tracer,
    as_int,
    common_type,
    host_array,
    is_float,
    trace_array,
    type_of,
)

Row = Sequence[NDArray[Any]]


def _packs(count: int) -> list[Type]:
    return [Type.pack() for _ in range(count)]


def _stored(kind: ArrayType) -> ArrayType:
    return kind if kind.dtype.itemsize >= 4 else ArrayType(kind.shape, np.float32)


@dataclass(frozen=True)
class TreeType(Kind):
    value: PytreeType
    arity: int

    def __post_init__(self) -> None:
        if self.arity < 1:
            raise Error("a tree's node needs a place for a child: give None for one that is absent")
        if len(self.arrays) != len(self.value.kinds):
            raise Error(f"the value of a tree's node is made of arrays, unlike {self.value}")

    def __repr__(self) -> str:
        return f"Tree({self.value}{', ...' * self.arity})"

    @property
    def arrays(self) -> list[ArrayType]:
        return [kind for kind in self.value.kinds if isinstance(kind, ArrayType)]

    def columns(self, name: str) -> dict[str, ArrayType]:
        flags = {f"{name}.has{i}": ArrayType((), BOOL) for i in range(self.arity)}
        names = paths(self.value.structure, f"{name}.value")
        return flags | dict(zip(names, self.arrays, strict=True))

    def _wrap(self, value: Value) -> Tree:
        tree = Tree._of(self, None)
        tree._bind(self, value)
        return tree

    def _declare(self, name: str) -> Tree:
        table = [
            builder().input(column, ArrayType((f"{name}.nodes", *row.shape), row.dtype)._type())
            for column, row in self.columns(name).items()
        ]
        return self._wrap(self.from_table(table))

    def _collect(self, outputs: Iterator[NDArray[Any]]) -> Tree:
        table = [next(outputs) for _ in self.columns("")]
        empty, stack = Tree._of(self, None), list[Tree]()
        for i in reversed(range(len(table[0]))):
            children = tuple(stack.pop() if has[i] else empty for has in table[: self.arity])
            stack.append(Tree._of(self, ([x[i, ...] for x in table[self.arity :]], children)))
        return stack[0] if stack else empty

    # A node and its derivative must have the same fields, so that `unpack` can read both. A pack's
    # derivative drops integer fields, so the integers go in a nested pack, whose derivative is null
    # and reads as zeros. A derivative holds 16-bit floats as float32, so the node does too.

    def pack(self, values: Sequence[Value], children: Sequence[Value]) -> Value:
        pairs = list(zip(values, self.arrays, strict=True))
        floats = [
            native.cast(x, _stored(kind).dtype.name) for x, kind in pairs if is_float(kind.dtype)
        ]
        others = [value for value, kind in pairs if not is_float(kind.dtype)]
        return builder().pack([*children, *floats, *([builder().pack(others)] if others else [])])

    def unpack(self, node: Value) -> tuple[list[Value], list[Value]]:
        floats = [_stored(kind)._type() for kind in self.arrays if is_float(kind.dtype)]
        others = [kind._type() for kind in self.arrays if not is_float(kind.dtype)]
        fields = builder().unpack(node, _packs(self.arity) + floats + _packs(bool(others)))
        real = iter(fields[self.arity :])
        whole = iter(builder().unpack(fields[-1], others) if others else [])
        values = [
            native.cast(next(real if is_float(kind.dtype) else whole), kind.dtype.name)
            for kind in self.arrays
        ]
        return values, fields[: self.arity]

    def from_table(self, table: Sequence[Value]) -> Value:
        graph = builder()
        null = graph.pack([])

        def pop_if(is_there: Value, stack: Value) -> list[Value]:
            return graph.cond(
                is_there, lambda: graph.unpack(stack, _packs(2)), lambda: [null, stack]
            )

        def add_node(values: Sequence[Value]) -> list[Value]:
            stack, *row = values
            children = []
            for is_there in row[: self.arity]:
                child, stack = pop_if(is_there, stack)
                children.append(child)
            return [graph.pack([self.pack(row[self.arity :], children), stack])]

        (stack,) = graph.scan([null], table, add_node, True)
        return graph.unpack(stack, _packs(2))[0]

    def to_table(self, form: Value, content: Value) -> list[Value]:
        """Tabulates the nodes of the tree `form`, with values from `content` or else zeros."""
        graph = builder()
        null, zero, one = graph.pack([]), *(graph.constant(host_array(n)) for n in (0, 1))

        def is_there(pack: Value) -> Value:
            return native.unary("invert", graph.is_null(pack))

        def push(form: Value, content: Value, stack: Value) -> Value:
            pushed = graph.pack([form, content, stack])
            return graph.cond(is_there(form), lambda: [pushed], lambda: [stack])[0]

        def visit(state: Sequence[Value]) -> list[Value]:
            stack, rows, count = state
            form, content, stack = graph.unpack(stack, _packs(3))
            forms, (values, contents) = self.unpack(form)[1], self.unpack(content)
            for child in reversed(range(self.arity)):
                stack = push(forms[child], contents[child], stack)
            row = graph.pack([rows, *map(is_there, forms), *values])
            return [stack, row, native.binary("add", count, one)]

        first = [push(form, content, null), null, zero]
        _, rows, count = graph.while_loop(first, lambda state: is_there(state[0]), visit)
        fields = _packs(1) + [kind._type() for kind in self.columns("").values()]
        steps = native.unary("iota", count)
        return graph.scan([rows], [steps], lambda state: graph.unpack(state[0], fields), True)[1:]


class Tree(Traced):
    """A tree that is data: one compiled function takes any. With one child a node, it is a list.

    `Tree(value, *children)` is a node, in which None is an empty child. Each node of a tree has as
    many children, and a value of one type: an array, or a pytree of arrays.
    """

    __slots__ = ("_node",)
    _kind: TreeType
    # An untraced tree keeps its root's arrays and children here. The empty tree has None.
    _node: tuple[Row, tuple[Tree, ...]] | None

    def __init__(self, value: Any, *children: Tree | None) -> None:
        kinds = {child._kind if isinstance(child, Tree) else child for child in children} - {None}
        kind = kinds.pop() if kinds else _type_like(value, len(children))
        if kinds or not isinstance(kind, TreeType) or kind.arity != len(children):
            raise Error("a node's children are None or trees of one type, with as many children")
        self._kind, self._node = kind, None
        full = tuple(Tree._of(kind, None) if child is None else child for child in children)
        items, structure = flatten(value)
        if structure != kind.value.structure or not all(map(_fits, items, kind.arrays)):
            raise Error(
                f"the values of this tree are {kind.value}, not {_type_like(value, 1).value}"
            )
        if is_tracing():
            values = kind.value.convert(trace_leaves(value)[0])
            self._bind(kind, kind.pack(values, [child._native() for child in full]))
        else:
            arrays = zip(items, kind.arrays, strict=True)
            self._node = [host_array(item, kind.dtype).copy() for item, kind in arrays], full

    @staticmethod
    def _of(kind: TreeType, node: tuple[Row, tuple[Tree, ...]] | None) -> Tree:
        tree = Tree.__new__(Tree)
        tree._kind, tree._node = kind, node
        return tree

    @staticmethod
    def empty(like: Any, arity: int = 1) -> Tree:
        """Returns the empty tree for values such as `like`, which may hold `ArrayType`s."""
        kind = _type_like(like, as_int(arity))
        return kind._wrap(builder().pack([])) if is_tracing() else Tree._of(kind, None)

    @staticmethod
    def from_list(values: Iterable[Any]) -> Tree:
        """Builds a linked list, in which each node's one child is the rest of the list."""
        rest = None
        for value in reversed(list(values)):
            rest = Tree(value, rest)
        if rest is None:
            raise Error("an empty list has no type: use Tree.empty")
        return rest

    def to_list(self) -> list[Any]:
        """Returns the values in preorder. The tree must not be traced."""
        return [unflatten(self._kind.value.structure, row) for row, _ in self._nodes()]

    @property
    def is_empty(self) -> Any:
        return Tracer(builder().is_null(self._native())) if self._is_traced else self._node is None

    @property
    def value(self) -> Any:
        """The root's value. The empty tree's value is zeros."""
        if self._is_traced:
            return self._kind.value.wrap(self._kind.unpack(self._native())[0])
        if self._node is None:
            zeros = [np.zeros(tuple(map(int, x.shape)), x.dtype) for x in self._kind.arrays]
            return unflatten(self._kind.value.structure, zeros)
        return unflatten(self._kind.value.structure, self._node[0])

    @property
    def children(self) -> tuple[Tree, ...]:
        """The root's children. The empty tree's children are empty."""
        if self._is_traced:
            return tuple(map(self._kind._wrap, self._kind.unpack(self._native())[1]))
        return (self,) * self._kind.arity if self._node is None else self._node[1]

    def match(self, empty: Function, node: Function) -> Any:
        """Returns `empty()` for the empty tree, and else `node(value, *children)`."""
        if self._is_traced:
            return cond(self.is_empty, empty, lambda: node(self.value, *self.children))
        return empty() if self._node is None else node(self.value, *self.children)

    def __repr__(self) -> str:
        return f"<{self._kind}>"

    def __bool__(self) -> NoReturn:
        raise Error("a tree is neither true nor false: use its `match`, or mt.cond on `is_empty`")

    @property
    def _is_traced(self) -> bool:
        return hasattr(self, "_value")

    def _nodes(self) -> Iterator[tuple[Row, tuple[Tree, ...]]]:
        stack = [self]
        while stack:
            tree = stack.pop()
            if tree._is_traced:
                raise Error("a traced tree's form is not known yet" if is_tracing() else LEAKED)
            if tree._node is not None:
                yield tree._node
                stack += reversed(tree._node[1])

    def _inputs(self) -> list[NDArray[Any]]:
        rows = [
            [*(child._node is not None for child in children), *row]
            for row, children in self._nodes()
        ]
        return [
            np.array([row[i] for row in rows], x.dtype).reshape(len(rows), *map(int, x.shape))
            for i, x in enumerate(self._kind.columns("").values())
        ]

    def _native(self) -> Value:
        if self._is_traced:
            return super()._native()
        if self._node is None:
            return builder().pack([])
        return self._kind.from_table([builder().constant(column) for column in self._inputs()])

    def _outputs(self, name: str) -> dict[str, Value]:
        root = self._native()
        return dict(zip(self._kind.columns(name), self._kind.to_table(root, root), strict=True))

    def _derivative(self, value: Value) -> Tree:
        # The graph leaves out subtrees whose derivative is zero, but users expect every node.
        kind = self._kind
        if has_complex(kind.value.structure):
            raise Error(
                "a tree of complex values has no derivative: keep the two parts apart in it"
            )
        table = kind.to_table(self._native(), value)
        for i, array in enumerate(kind.arrays, kind.arity):
            if not is_float(array.dtype):  # a given tangent may hold integers that are not zero
                zero = trace_array(0, array.dtype)._native()
                table[i] = native.broadcast_to(zero, table[i].shape)
        return kind._wrap(kind.from_table(table))


def _type_like(value: Any, arity: int) -> TreeType:
    items, structure = flatten(value)
    return TreeType(PytreeType(structure, tuple(map(kind_of, items))).strong(), arity)


def _fits(item: Any, kind: ArrayType) -> bool:
    given = type_of(item)
    return given.shape == kind.shape and (
        given.dtype == kind.dtype or (given._weak and common_type([given, kind])[0] == kind.dtype)
    )
