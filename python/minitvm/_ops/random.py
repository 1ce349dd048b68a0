"""The functions of `minitvm.random`, which check their arguments and call the builder."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np
from numpy.typing import DTypeLike

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Value
from minitvm._ops.elementwise import exp, floor, log1p, sqrt
from minitvm._ops.shapes import broadcast_to
from minitvm._tracing.complex import ComplexTracer, is_complex_dtype, part_dtype
from minitvm._tracing.jit import operation
from minitvm._tracing.trace import builder
from minitvm._tracing.tracer import (
    INT,
    Shape,
    ShapeLike,
    Tracer,
    as_dtype,
    as_int,
    as_shape,
    is_float,
    trace_array,
)

P = ParamSpec("P")


def _keyed(fun: Callable[Concatenate[Any, P], Any]) -> Callable[..., Any]:
    """Makes an array function whose key is an input, so that one compile serves every key."""
    call = operation(fun)

    @functools.wraps(fun)
    def with_array(key: Any, *args: Any, **kwargs: Any) -> Any:
        return call(np.asarray(key) if isinstance(key, np.generic) else key, *args, **kwargs)

    return with_array


def _key(key: Any) -> Value:
    x = trace_array(key)
    if x.dtype != np.uint64 or x.shape:
        raise Error(
            f"a key is one uint64, not {x._kind}: make one with mt.random.key, and map over "
            "several with mt.vmap"
        )
    return x._native()


def _value(x: Any) -> Value:
    # NumPy holds a Python int as int64, which the greatest bounds of uint64 overflow.
    return trace_array(np.uint64(x) if type(x) is int and 2**63 <= x < 2**64 else x)._native()


def _name(dtype: DTypeLike | None, usual: type = float) -> str:
    return as_dtype(usual if dtype is None else dtype).name


def _shape(shape: ShapeLike | None, *parameters: Any) -> Shape:
    """Returns the result's shape, which is by default that of the parameters."""
    if shape is not None:
        return as_shape(shape)
    return tuple(sum(map(trace_array, parameters), trace_array(0)).shape)


def _items(x: Any) -> Value:
    """Lets a whole number or a named size stand for the numbers below it."""
    if isinstance(x, str):
        return builder().iota(x)
    if (array := trace_array(x)).shape:
        return array._native()
    if array.dtype.kind not in "iu" or (not isinstance(x, Tracer) and x < 0):
        raise Error(f"expected an array or a count, not {x!r}")
    if isinstance(x, Tracer):
        return native.unary("iota", x.astype(INT)._native())
    return builder().iota(as_int(x))


# ---- Keys


def key(seed: Any) -> Any:
    """Returns the key for an integer, which may be traced."""
    if isinstance(seed, Tracer) and seed.dtype.kind in "iu" and not seed.shape:
        return seed.astype(np.uint64)
    number = seed[()] if isinstance(seed, np.ndarray) else seed
    if isinstance(number, int | np.integer) and -(2**63) <= int(number) < 2**64:
        return np.array(int(number) % 2**64, np.uint64)
    raise Error(f"a seed is one integer of 64 bits, not {seed!r}")


PRNGKey = key


@_keyed
def split(key: Any, num: ShapeLike = 2) -> Tracer:
    """Returns an array of new keys."""
    return Tracer(native.random_split(_key(key), as_shape(num)))


def fold_in(key: Any, data: Any) -> Any:
    """Returns a new key for an integer, such as the number of a step."""
    return _fold_in(key, np.asarray(data) if isinstance(data, int | np.generic) else data)


@_keyed
def _fold_in(key: Any, data: Any) -> Tracer:
    return Tracer(native.random_fold_in(_key(key), _value(data)))


# ---- Continuous distributions


def _standard(name: str, usual: type = float) -> Callable[..., Any]:
    def sample(key: Any, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Tracer:
        return Tracer(native.random_standard(name, _key(key), as_shape(shape), _name(dtype, usual)))

    sample.__name__ = sample.__qualname__ = name
    return _keyed(sample)


exponential, gumbel, cauchy = _standard("exponential"), _standard("gumbel"), _standard("cauchy")
laplace, logistic, _real_normal = _standard("laplace"), _standard("logistic"), _standard("normal")


@_keyed
def normal(key: Any, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Any:
    """The mean is 0 and the variance 1, of which each part of a complex number has half."""
    if not is_complex_dtype(dtype):
        return _real_normal(key, shape, dtype)
    parts = _real_normal(key, (2, *as_shape(shape)), part_dtype(dtype)) * math.sqrt(0.5)
    return ComplexTracer(*parts)


@_keyed
def uniform(
    key: Any,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: Any = 0.0,
    maxval: Any = 1.0,
) -> Tracer:
    """Draws floats from [minval, maxval)."""
    bounds = _value(minval), _value(maxval)
    return Tracer(native.random_uniform(_key(key), as_shape(shape), _name(dtype), *bounds))


@_keyed
def truncated_normal(
    key: Any, lower: Any, upper: Any, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tracer:
    """Draws from the standard normal distribution between two bounds."""
    extents, bounds = _shape(shape, lower, upper), (_value(lower), _value(upper))
    return Tracer(native.random_truncated_normal(_key(key), extents, _name(dtype), *bounds))


def _with(
    sample: Callable[..., Any], key: Any, shape: ShapeLike | None, dtype: Any, *parameters: Any
) -> list[Any]:
    """Returns standard samples, and then the parameters in their shape and type."""
    x = sample(key, _shape(shape, *parameters), dtype)
    return [x, *(broadcast_to(trace_array(p, x.dtype), x.shape) for p in parameters)]


@_keyed
def lognormal(
    key: Any, sigma: Any = 1.0, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Any:
    x, sigma = _with(_real_normal, key, shape, dtype, sigma)
    return exp(sigma * x)


@_keyed
def rayleigh(
    key: Any, scale: Any, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Any:
    x, scale = _with(exponential, key, shape, dtype, scale)
    return scale * sqrt(2 * x)


@_keyed
def pareto(key: Any, b: Any, shape: ShapeLike | None = None, dtype: DTypeLike | None = None) -> Any:
    x, b = _with(exponential, key, shape, dtype, b)
    return exp(x / b)


@_keyed
def weibull_min(
    key: Any, scale: Any, concentration: Any, shape: ShapeLike = (), dtype: DTypeLike | None = None
) -> Any:
    x, scale, concentration = _with(exponential, key, shape, dtype, scale, concentration)
    return scale * x ** (1 / concentration)


# ---- Discrete distributions

bits = _standard("bits", np.uint64)


@_keyed
def randint(
    key: Any, shape: ShapeLike, minval: Any, maxval: Any, dtype: DTypeLike | None = None
) -> Tracer:
    """Draws integers from [minval, maxval)."""
    bounds = _value(minval), _value(maxval)
    return Tracer(native.random_randint(_key(key), as_shape(shape), _name(dtype, int), *bounds))


@_keyed
def bernoulli(key: Any, p: Any = 0.5, shape: ShapeLike | None = None) -> Tracer:
    """Draws bools that are true with the probability `p`."""
    return Tracer(native.random_bernoulli(_key(key), _shape(shape, p), _value(p)))


@_keyed
def rademacher(key: Any, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Any:
    """Draws -1 and 1."""
    return (2 * bernoulli(key, 0.5, shape) - 1).astype(_name(dtype, int))


@_keyed
def geometric(
    key: Any, p: Any, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Any:
    """Draws the number of trials up to the first success."""
    x, p = _with(exponential, key, shape, float, p)
    return (floor(x / -log1p(-p)) + 1).astype(_name(dtype, int))


@_keyed
def categorical(
    key: Any, logits: Any, axis: int = -1, shape: ShapeLike | None = None, replace: bool = True
) -> Tracer:
    """Draws positions along `axis`, with the probabilities `softmax(logits, axis)`."""
    if not is_float(trace_array(logits).dtype):
        raise Error(f"the logits must be floats, not {trace_array(logits).dtype}")
    extents = None if shape is None else as_shape(shape)
    return Tracer(
        native.random_categorical(_key(key), _value(logits), as_int(axis), extents, bool(replace))
    )


@_keyed
def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Tracer:
    """Shuffles an array along an axis, or the numbers below an integer."""
    return Tracer(native.random_permutation(_key(key), _items(x), as_int(axis), bool(independent)))


@_keyed
def choice(
    key: Any, a: Any, shape: ShapeLike = (), replace: bool = True, p: Any = None, axis: int = 0
) -> Tracer:
    """Draws slices of an array, or numbers below an integer, as often as their weights `p` say."""
    weights = None if p is None else _value(p)
    return Tracer(
        native.random_choice(
            _key(key), _items(a), as_shape(shape), bool(replace), weights, as_int(axis)
        )
    )
