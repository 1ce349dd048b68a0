"""From a Python function to a graph, and to compiled code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import NDArray

from minitvm._compiler.models import compile
from minitvm._core import Error, Graph
from minitvm._tracing.complex import call_by_rule
from minitvm._tracing.pytree import Static, Structure, flatten, is_static, paths, unflatten
from minitvm._tracing.pytree_type import PytreeType, natives, trace_leaves, traced
from minitvm._tracing.trace import (
    Kind,
    Traced,
    builder,
    checks_nans,
    current,
    is_tracing,
    new_trace,
)
from minitvm._tracing.tracer import (
    WEAK_TYPES,
    ArrayType,
    Tracer,
    as_int,
    common_type,
    host_array,
    trace_array,
    type_of,
)

P = ParamSpec("P")
Function = Callable[..., Any]


def _positional_names(fun: Function) -> list[str]:
    try:
        parameters = inspect.signature(fun).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _input_names(fun: Function, structure: Structure) -> list[str]:
    assert structure is not None
    (_, _, args), (_, keywords, kwargs) = structure[2]
    names = _positional_names(fun)[: len(args)]
    roots = [*names, *(f"arg{i}" for i in range(len(names), len(args))), *keywords]
    pairs = zip(roots, (*args, *kwargs), strict=True)
    return _distinct(path for root, part in pairs for path in paths(part, root))


def _distinct(names: Iterable[str]) -> list[str]:
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "_"
        seen[name] = None
    return list(seen)


def kind_of(leaf: Any) -> Kind:
    if isinstance(leaf, Kind):
        return leaf
    return leaf._kind if isinstance(leaf, Traced) else type_of(leaf)


def _trace(
    fun: Function, leaves: list[Any], structure: Structure
) -> tuple[Graph | None, PytreeType]:
    """Returns a function's graph and its result's type. One that does nothing has no graph."""
    with new_trace() as graph:
        names = _input_names(fun, structure)
        inputs = [kind_of(leaf)._declare(name) for leaf, name in zip(leaves, names, strict=True)]
        args, kwargs = unflatten(structure, inputs)
        try:
            results, result_type = trace_leaves(fun(*args, **kwargs))
        except RecursionError:
            raise Error(
                "tracing recursed without end, as both branches of a cond are traced: "
                "@mt.function keeps a recursive call in the graph"
            ) from None
        for leaf, path in zip(
            results, _distinct(paths(result_type.structure, "output")), strict=True
        ):
            for name, value in leaf._outputs(path).items():
                graph.output(name, value)
        if not results and current().prints:  # A graph needs an output.
            graph.output("output", trace_array(False)._native())
        return graph.build() if results or current().prints else None, result_type


def _compile(fun: Function, leaves: list[Any], structure: Structure) -> Function:
    """Compiles `fun` into a function of the arrays that `_arguments` gives."""
    graph, result_type = _trace(fun, leaves, structure)
    run: Function = (
        (lambda *_: []) if graph is None else compile(graph, check_nans=checks_nans.get())
    )

    structure, kinds = result_type.structure, result_type.kinds

    def collect(arrays: Sequence[NDArray[Any]]) -> Any:
        outputs = iter(run(*arrays))
        return unflatten(structure, [kind._collect(outputs) for kind in kinds])

    if not all(isinstance(kind, ArrayType) for kind in kinds):
        return collect
    if structure is None:
        return lambda arrays: run(*arrays)[0]
    return lambda arrays: unflatten(structure, run(*arrays))


def _arguments(leaves: list[Any]) -> tuple[list[NDArray[Any]], tuple[Any, ...]]:
    """Returns the inputs of a run, and a cache key that tells their types apart."""
    arrays: list[NDArray[Any]] = []
    key: list[Any] = []
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            arrays.append(leaf)
            key += leaf.dtype, leaf.shape
        elif isinstance(leaf, Traced):
            arrays += leaf._inputs()
            key.append(leaf._kind)
        else:
            arrays.append(array := host_array(leaf))
            key += array.dtype, type(leaf) in WEAK_TYPES or array.shape
    return arrays, tuple(key)


def _tracing(fun: Callable[P, Any], static: Callable[[Any], bool]) -> Callable[P, Any]:
    @functools.wraps(fun)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        if is_tracing():
            return fun(*args, **kwargs)
        leaves, structure = flatten((args, kwargs), static)
        arrays, _ = _arguments(leaves)
        return _compile(fun, leaves, structure)(arrays)

    return call


def operation(fun: Callable[P, Any]) -> Callable[P, Any]:
    """Lets an array function run outside a trace too, and on complex numbers if it has a rule.

    Python numbers reach it untraced.
    """

    @functools.wraps(fun)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> Any:
        return call_by_rule(fun, args, kwargs)

    return _tracing(dispatch, lambda item: not isinstance(item, np.ndarray | Traced))


def transformation(fun: Callable[P, Any]) -> Callable[P, Any]:
    """Lets a function that takes functions run outside a trace too. Python numbers are traced.

    Every call traces anew, since the functions given may read variables that have changed. The
    compile cache still spares compiling the same graph twice.
    """
    return _tracing(fun, is_static)


class Jitted:
    """A function that is compiled once for each structure, type and shape of its arguments."""

    def __init__(
        self,
        fun: Function,
        static_argnums: int | Sequence[int] = (),
        static_argnames: str | Sequence[str] = (),
    ) -> None:
        numbers = as_numbers(static_argnums)
        names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
        functools.update_wrapper(self, fun, updated=())
        self._fun = fun
        self._tables: tuple[dict[Any, Function], ...] = {}, {}  # without and with checks for NaNs
        # A static argument may be passed by position or by name.
        known = _positional_names(fun)
        self._numbers = {*numbers, *(i for i, name in enumerate(known) if name in names)}
        self._names = {*names, *(name for i, name in enumerate(known) if i in numbers)}

    def __get__(self, instance: object, _owner: type | None = None) -> Function:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            args, kwargs = traced(self._mark_static(args, kwargs))
            return self._fun(*args, **kwargs)
        table = self._tables[checks_nans.get()]
        # The commonest call is of plain arrays alone, which need no flattening.
        plain = tuple([(x.dtype, x.shape) for x in args if type(x) is np.ndarray])
        is_plain = len(plain) == len(args) and not kwargs
        if is_plain and (compiled := table.get(plain)):
            return compiled(args)
        leaves, structure = flatten(self._mark_static(args, kwargs))
        arrays, types = _arguments(leaves)
        try:
            compiled = table.get((structure, types))
        except TypeError as error:
            raise Error(f"a static argument must be hashable: {error}") from None
        if compiled is None:
            compiled = table[structure, types] = _compile(self._fun, leaves, structure)
        if is_plain and len(arrays) == len(args):  # A complex array is two.
            table[plain] = compiled
        return compiled(arrays)

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """Returns the graph for these arguments, in which an `ArrayType` may stand for an array."""
        graph, _ = _trace(self._fun, *flatten(self._mark_static(args, kwargs)))
        if graph is None:
            raise Error("the function returns no array")
        return graph

    def _mark_static(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (self._numbers or self._names):
            return args, kwargs
        numbers = {i + len(args) if i < 0 else i for i in self._numbers}
        return (
            tuple(Static(arg) if i in numbers else arg for i, arg in enumerate(args)),
            {name: Static(arg) if name in self._names else arg for name, arg in kwargs.items()},
        )


def as_numbers(argnums: int | Sequence[int]) -> list[int]:
    return [as_int(i) for i in (argnums if isinstance(argnums, Sequence) else [argnums])]


def jit(
    fun: Function,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Jitted:
    """Compiles a function of pytrees of arrays on its first call.

    Static arguments reach it as they are, and each new value of one compiles it again.
    """
    return Jitted(fun, static_argnums, static_argnames)


@transformation
def call_graph(graph: Graph, /, *inputs: Any, **named: Any) -> list[Tracer]:
    """Lists the graph's outputs. Inputs go by position or name, and a named weight is replaced."""
    infos = graph.inputs
    if missing := [info.name for info in infos[len(inputs) :] if info.name not in named]:
        raise Error(f"the graph also takes {', '.join(missing)}")
    given = [trace_array(x) for x in (*inputs, *(named.pop(i.name) for i in infos[len(inputs) :]))]
    weights = {name: trace_array(weight)._native() for name, weight in named.items()}
    for i, (x, info) in enumerate(zip(given, infos, strict=False)):
        if x._kind._weak and common_type([x._kind, ArrayType((), info.dtype)])[0] == info.dtype:
            given[i] = x.astype(info.dtype)
    return [Tracer(value) for value in builder().call(graph, natives(given), weights)]


Graph.__call__ = call_graph  # type: ignore[method-assign]
