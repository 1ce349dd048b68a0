"""The functions on pytrees, and dataclasses as pytrees."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pytest

import minitvm as mt
from minitvm._tracing.tree_util import tree_flatten, tree_leaves, tree_map, tree_unflatten


class Point(NamedTuple):
    x: Any
    y: Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Layer:
    weight: Any
    repeats: int = field(default=2, metadata={"static": True})
    bias: Any = field(init=False)

    def __post_init__(self) -> None:
        # Neither of these steps would work on a traced value.
        object.__setattr__(self, "bias", np.zeros_like(self.weight) + float(self.weight[0]))

    def __call__(self, x: Any) -> Any:
        for _ in range(self.repeats):
            x = x * self.weight + self.bias
        return x


def random_tree(rng: np.random.Generator, depth: int, leaves: list[Any]) -> Any:
    """Makes a pytree, and lists its leaves in the order that they should be found."""
    kind = rng.integers(7 if depth else 3)
    if kind == 0:
        return None
    if kind < 3:
        leaves.append([len(leaves), "text", 1j, len, mt.ArrayType(2, "int8")][rng.integers(5)])
        return leaves[-1]
    count = 2 if kind == 3 else rng.integers(4)
    items = [random_tree(rng, depth - 1, leaves) for _ in range(count)]
    if kind == 3:
        return Point(*items)
    return [items, tuple(items), dict(reversed(list(enumerate(items))))][kind - 4]


def test_flattening_random_trees() -> None:
    rng = np.random.default_rng(0)
    for _ in range(200):
        expected: list[Any] = []
        tree = random_tree(rng, 4, expected)
        leaves, treedef = tree_flatten(tree)
        assert leaves == expected
        assert treedef.num_leaves == len(leaves)
        assert tree_unflatten(treedef, leaves) == tree
        pairs = tree_map(lambda a, b: {a, b}, tree, tree_map(repr, tree))
        assert tree_leaves(pairs) == [{leaf, repr(leaf)} for leaf in leaves]
        assert {tree_flatten(pairs)[1]} == {treedef}


def test_leaves_may_be_containers() -> None:
    assert tree_map(lambda n, items: items * n, (2, 0), ([1], [None])) == ([1, 1], [])
    assert tree_map(sum, {"a": (1, 2)}, is_leaf=lambda x: isinstance(x, tuple)) == {"a": 3}
    assert tree_leaves([None, 1], is_leaf=lambda x: x is None) == [None, 1]
    assert repr(tree_flatten({"a": [1, None]})[1]) == "PyTreeDef({'a': [*, None]})"


def test_structures_must_match() -> None:
    for other in ({"a": [1]}, {"a": (1, None)}, {"a": [1, 2]}, {"a": 1}):
        with pytest.raises(mt.Error, match=r"differ at tree\.a"):
            tree_map(max, {"a": [1, None]}, other)
    with pytest.raises(mt.Error, match=r"differ at tree\.repeats"):
        tree_map(max, Layer(weight=np.ones(1)), Layer(weight=np.ones(1), repeats=3))
    with pytest.raises(mt.Error, match="2 leaves, not 1"):
        tree_unflatten(tree_flatten([1, 2])[1], [1])


def test_dataclasses_pass_through_transformations() -> None:
    @mt.jit
    def train(params: Layer) -> Any:
        def step(layer: Layer, _: None) -> Any:
            slopes = mt.grad(lambda layer: layer(1.0).sum())(layer)
            return tree_map(lambda w, slope: w - 0.125 * slope, layer, slopes), None

        return mt.scan(step, params, length=1)[0]

    w = np.array([2.0, 3.0])
    twice, once = train(Layer(weight=w)), train(Layer(weight=w, repeats=1))
    assert (type(twice), twice.repeats, once.repeats) == (Layer, 2, 1)
    np.testing.assert_array_equal(tree_leaves(twice), [w - (2 * w + 2) / 8, 2 - (w + 1) / 8])
    np.testing.assert_array_equal(tree_leaves(once), [w - 1 / 8, [2 - 1 / 8] * 2])

    graph = train.graph(tree_map(lambda x: mt.ArrayType(("n",), x.dtype), once))
    assert [port.name for port in graph.inputs] == ["params.weight", "params.bias"]
    assert [port.name for port in graph.outputs] == ["output.weight", "output.bias"]


def test_a_dataclass_keeps_its_other_attributes() -> None:
    @dataclass
    class Grid:
        points: int
        name: str = field(default="grid", metadata={"static": True})

        def __post_init__(self) -> None:
            self.spacing = 1 / self.points

        @functools.cached_property
        def ends(self) -> int:
            return self.points + 1

    def total(x: Any, grid: Grid) -> Any:
        return sum(x * grid.spacing for _ in range(grid.ends)) * len(grid.name)

    grid = Grid(4)
    assert grid.ends == 5
    assert tree_map(lambda x: 2 * x, grid).ends == 9
    assert mt.grad(total)(1.0, grid) == 5
