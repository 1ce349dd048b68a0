"""JAX's functions on pytrees.

Their leaves are not quite those that a graph holds: a complex array is one leaf, a string or a
function is a leaf too, and only None and a dataclass's static fields belong to the structure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from minitvm._core import Error
from minitvm._tracing.pytree import STATIC, Static, Structure, children, paths, unflatten

IsLeaf = Callable[[Any], bool] | None


class _Star:
    def __repr__(self) -> str:
        return "*"


class PyTreeDef:
    """The structure of a pytree, without its leaves."""

    def __init__(self, _structure: Structure) -> None:
        self._structure = _structure

    @property
    def num_leaves(self) -> int:
        return len(paths(self._structure, ""))

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        given = list(leaves)
        if len(given) != self.num_leaves:
            raise Error(f"{self} has {self.num_leaves} leaves, not {len(given)}")
        return unflatten(self._structure, given)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """Returns the parts of a pytree that lie where this structure has its leaves."""
        return _subtrees(self._structure, tree, "tree")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PyTreeDef) and self._structure == other._structure

    def __hash__(self) -> int:
        return hash(self._structure)

    def __repr__(self) -> str:
        return f"PyTreeDef({_sketch(self._structure)})"


def _sketch(structure: Structure) -> str:
    return repr(unflatten(structure, iter(_Star, None)))


def _visit(tree: Any, leaves: list[Any], is_leaf: IsLeaf) -> Structure:
    if type(tree) is Static:
        return STATIC, type(tree.item), tree.item
    if not (is_leaf and is_leaf(tree)):
        if tree is None:
            return STATIC, type(None), None
        if node := children(tree):
            return node[0], node[1], tuple([_visit(item, leaves, is_leaf) for item in node[2]])
    leaves.append(tree)
    return None


def _subtrees(structure: Structure, tree: Any, path: str) -> list[Any]:
    if structure is None:
        return [tree]
    cls, keys, parts = structure
    if cls is STATIC:
        if _visit(tree, [], None) == structure:
            return []
    elif (node := children(tree)) and (node[0], node[1], len(node[2])) == (cls, keys, len(parts)):
        names = keys or getattr(cls, "_fields", range(len(parts)))
        places = zip(parts, node[2], names, strict=True)
        return [x for part, item, name in places for x in _subtrees(part, item, f"{path}.{name}")]
    found = _sketch(_visit(tree, [], None))
    raise Error(f"the pytrees differ at {path}: one has {_sketch(structure)}, and another {found}")


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """Returns a pytree's leaves and its structure. `is_leaf` may stop at any container."""
    leaves: list[Any] = []
    return leaves, PyTreeDef(_visit(tree, leaves, is_leaf))


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """Undoes `tree_flatten`."""
    if not isinstance(treedef, PyTreeDef):
        raise Error("tree_unflatten takes the structure from tree_flatten, and then the leaves")
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """Returns a pytree's leaves. Those of a dict come in the sorted order of its keys."""
    return tree_flatten(tree, is_leaf)[0]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Calls `f` with each leaf of `tree`, and with whatever the other pytrees have in its place."""
    leaves, treedef = tree_flatten(tree, is_leaf)
    others = [treedef.flatten_up_to(other) for other in rest]
    return unflatten(treedef._structure, [f(*items) for items in zip(leaves, *others, strict=True)])
