"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Value
from minitvm._ops import reductions
from minitvm._ops.arguments import as_axes, size_of
from minitvm._ops.elementwise import conj
from minitvm._ops.joining import stack
from minitvm._ops.picking import diagonal
from minitvm._ops.shapes import asarray, expand_dims, moveaxis, ravel, reshape, with_rank
from minitvm._tracing.jit import operation
from minitvm._tracing.tracer import Tracer, as_int, promote

__all__ = [
    "cross", "dot", "einsum", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "trace",
    "vdot", "vecdot", "vecmat",
]  # fmt: skip

LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _product(multiply: Callable[[list[Value]], Value], operands: Sequence[Any]) -> Tracer:
    values, weak = promote(operands)
    if values and values[0].dtype == "bool":
        return Tracer(native.cast(multiply([native.cast(x, "float32") for x in values]), "bool"))
    return Tracer(multiply(values), weak)


@operation
def matmul(x1: Any, x2: Any) -> Tracer:
    return _product(lambda pair: native.binary("matmul", *pair), [x1, x2])


@operation
def einsum(subscripts: Any, *operands: Any, optimize: Any = True) -> Tracer:
    """Works as NumPy's does, and always multiplies in the cheapest order that it can find."""
    if not isinstance(subscripts, str):
        items = subscripts, *operands
        terms = ",".join(map(_spelled, items[1::2]))
        subscripts = f"{terms}->{_spelled(items[-1])}" if len(items) % 2 else terms
        operands = items[:-1:2]
    return _product(lambda values: native.einsum(subscripts, values), operands)


def _spelled(labels: Sequence[Any]) -> str:
    if any(label is not ... and not 0 <= as_int(label) < len(LETTERS) for label in labels):
        raise Error(f"the labels of axes lie between 0 and {len(LETTERS) - 1}, unlike {labels}")
    return "".join("..." if label is ... else LETTERS[label] for label in labels)


def _expect_equal(name: str, first: Sequence[Any], second: Sequence[Any]) -> None:
    """An einsum would broadcast an extent of 1, where these products must not."""
    pairs = zip(first, second, strict=False)
    if len(first) != len(second) or any(m != n and type(m) is type(n) is int for m, n in pairs):
        raise Error(f"{name} cannot sum over axes of {list(first)} and {list(second)}")


@operation
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    x, y = asarray(a), asarray(b)
    if not isinstance(axes, Sequence):
        axes = range(-as_int(axes), 0), range(axes)
    left, right = as_axes(axes[0], x.ndim), as_axes(axes[1], y.ndim)
    _expect_equal("tensordot", [x.shape[i] for i in left], [y.shape[i] for i in right])
    first = list(range(x.ndim))
    second = [left[right.index(i)] if i in right else x.ndim + i for i in range(y.ndim)]
    kept = [label for label in first + second if label not in left]
    return einsum(f"{_spelled(first)},{_spelled(second)}->{_spelled(kept)}", x, y)


@operation
def dot(a: Any, b: Any) -> Any:
    x, y = asarray(a), asarray(b)
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


@operation
def inner(a: Any, b: Any) -> Any:
    x, y = asarray(a), asarray(b)
    return x * y if x.ndim == 0 or y.ndim == 0 else tensordot(x, y, (-1, -1))


@operation
def vdot(a: Any, b: Any) -> Any:
    return matmul(conj(ravel(a)), ravel(b))


@operation
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    x, y = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    _expect_equal("vecdot", x.shape[-1:], y.shape[-1:])
    terms = conj(x) * y
    return reductions.sum(terms, -1, None if terms._kind._weak else terms.dtype)


@operation
def matvec(x1: Any, x2: Any) -> Any:
    return matmul(x1, expand_dims(x2, -1))[..., 0]


@operation
def vecmat(x1: Any, x2: Any) -> Any:
    return matmul(expand_dims(conj(x1), -2), x2)[..., 0, :]


@operation
def outer(a: Any, b: Any) -> Any:
    return ravel(a)[:, None] * ravel(b)


@operation
def kron(a: Any, b: Any) -> Any:
    rank = max(asarray(a).ndim, asarray(b).ndim)
    x, y = with_rank(a, rank), with_rank(b, rank)
    products = expand_dims(x, range(1, 2 * rank, 2)) * expand_dims(y, range(0, 2 * rank, 2))
    return reshape(products, [size_of(pair) for pair in zip(x.shape, y.shape, strict=True)])


@operation
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """A vector of two elements has a third of 0. For two of those, the result is that element."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if not {x.shape[0], y.shape[0]} <= {2, 3}:
        raise Error(f"there is no cross product of vectors of {x.shape[0]} and {y.shape[0]}")
    (x0, x1, x2), (y0, y1, y2) = [*x, 0][:3], [*y, 0][:3]
    if x.shape[0] == y.shape[0] == 2:
        return x0 * y1 - x1 * y0
    return stack([x1 * y2 - x2 * y1, x2 * y0 - x0 * y2, x0 * y1 - x1 * y0], axisc)


@operation
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Any:
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)
