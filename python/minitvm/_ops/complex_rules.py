"""The table that says how each array function works on complex numbers.

A function that is written only with other array functions needs no rule. One that needs a rule and
has none raises an error where it first asks for a real array.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from minitvm._core import Error
from minitvm._core.tracing import Combine
from minitvm._ops import complex_math, creation, elementwise, floats, shapes
from minitvm._ops.arguments import as_axes, as_axis, size_of
from minitvm._tracing.complex import (
    COMPLEX_RULES,
    ComplexTracer,
    holds_complex,
    make_complex,
    part_dtype,
)
from minitvm._tracing.control_flow import scan
from minitvm._tracing.tracer import BOOL, Axes, Tracer, as_dtype, promote

Function = Callable[..., Any]
Rule = Callable[..., Any]


def _named(fun: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(inspect.signature(fun).bind(*args, **kwargs).arguments)


def _part(item: Any, name: str) -> Any:
    """Returns the real or the imaginary part of an argument, which may be a list of arrays."""
    if isinstance(item, list | tuple):
        return [_part(each, name) for each in item]
    if item is None or type(item) in (int, float):
        return item and getattr(item, name)
    return getattr(item if isinstance(item, ComplexTracer) else shapes.asarray(item), name)


def _promoted(*items: Any) -> list[ComplexTracer]:
    """Makes each item a complex array of their common type."""
    arrays = [shapes.asarray(item) for item in items]
    values, weak = promote([part for z in arrays for part in (z.real, z.imag)])
    parts = [Tracer(value, weak) for value in values]
    return [make_complex(*pair) for pair in zip(parts[0::2], parts[1::2], strict=True)]


def _dropping(dtype: Any) -> Error:
    return Error(
        f"complex numbers do not fit an array of {as_dtype(dtype)}: take their real part, or give "
        "the array a complex type"
    )


# ---- Kinds of rule


def linear(*names: str) -> Rule:
    """Applies a function to the real parts of these arguments, and to their imaginary parts."""

    def rule(fun: Function, *args: Any, **kwargs: Any) -> ComplexTracer:
        given = _named(fun, args, kwargs)
        if (dtype := given.get("dtype")) is not None:
            if as_dtype(dtype).kind != "c":
                raise _dropping(dtype)
            given["dtype"] = part_dtype(dtype)
        real, imag = (
            fun(**{name: _part(x, part) if name in names else x for name, x in given.items()})
            for part in ("real", "imag")
        )
        return make_complex(real, imag)

    return rule


def linear_into(target: str, *names: str) -> Rule:
    """This is `linear` for a function that writes into `target`, which keeps its type."""

    def rule(fun: Function, *args: Any, **kwargs: Any) -> Any:
        given = _named(fun, args, kwargs)
        x = shapes.asarray(given[target])
        if isinstance(x, Tracer) and not x._kind._weak and given.get("dtype") is None:
            raise _dropping(x.dtype)
        return linear(target, *names)(fun, **given)

    return rule


def multilinear(fun: Function, *args: Any, **kwargs: Any) -> Any:
    """Multiplies out a product, one complex operand at a time."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    place = next((key for key, x in given.items() if holds_complex(x)), None)
    if place is None:
        return fun(*args, **kwargs)

    def product_with(part: str) -> Any:
        changed = {**given, place: _part(shapes.asarray(given[place]), part)}
        return multilinear(fun, *[changed.pop(i) for i in range(len(args))], **changed)

    a, b = product_with("real"), product_with("imag")
    return make_complex(a, b) if isinstance(a, Tracer) else a + complex_math.times_i(b)


def formula(apply: Function) -> Rule:
    """Replaces an elementwise function by one of complex arrays of one type."""
    return lambda fun, *args, **kwargs: apply(*_promoted(*_named(fun, args, kwargs).values()))


def by_truth(fun: Function, *args: Any, **kwargs: Any) -> Any:
    """Serves a function that only asks whether elements are zero."""
    given = _named(fun, args, kwargs)
    return fun(
        **{name: shapes.asarray(x) != 0 if holds_complex(x) else x for name, x in given.items()}
    )


# ---- Rules for single functions


def _asarray(fun: Function, a: Any, dtype: Any = None, **options: Any) -> Any:
    if dtype is not None and as_dtype(dtype) == BOOL:
        return shapes.asarray(a, **options) != 0
    return linear("a")(fun, a, dtype, **options)


def _where(fun: Function, condition: Any, x: Any = None, y: Any = None) -> Any:
    if holds_complex(condition):
        return elementwise.where(shapes.asarray(condition) != 0, x, y)
    return linear("x", "y")(fun, condition, x, y)


def _power(_: Function, x1: Any, x2: Any) -> ComplexTracer:
    z, w = _promoted(x1, x2)
    if type(x2) in (int, float) and abs(x2) < 2**16 and x2 == int(x2):
        return complex_math.whole_power(z, int(x2))
    return complex_math.sqrt(z) if type(x2) is float and x2 == 0.5 else complex_math.power(z, w)


def _angle(_: Function, z: Any, deg: bool = False) -> Any:
    return complex_math.angle(*_promoted(z)) * (180 / math.pi if deg else 1)


def _var(fun: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    z = shapes.asarray(a)
    return fun(z.real, *args, **kwargs) + fun(z.imag, *args, **kwargs)


def _update(fun: Function, x: Any, key: Any, values: Any, combine: Combine, mode: Any) -> Any:
    if combine not in (Combine.REPLACE, Combine.ADD):
        raise Error("complex elements can only be set, added to or subtracted from")
    return linear_into("x", "values")(fun, x, key, values, combine, mode)


def _products(z: ComplexTracer) -> tuple[Any, Any]:
    """Returns the product along the first axis, and the running products."""
    return scan(lambda total, x: (total * x,) * 2, creation.ones_like(z, shape=z.shape[1:]), z)


def _cumprod(_: Function, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    z = shapes.asarray(shapes.ravel(a) if axis is None else a, dtype)
    along = as_axis(axis or 0, z.ndim)
    return shapes.moveaxis(_products(shapes.moveaxis(z, along, 0))[1], 0, along)


def _prod(
    _: Function,
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    z = shapes.asarray(a if where is None else elementwise.where(where, a, 1), dtype)
    axes = as_axes(axis, z.ndim)
    z = shapes.moveaxis(z, axes, range(len(axes)))
    total = _products(z.reshape((size_of(z.shape[: len(axes)]), *z.shape[len(axes) :])))[0]
    if initial is not None:
        total *= creation.full_like(total, initial)
    return shapes.expand_dims(total, axes) if keepdims else total


_LINEAR = {
    "a": "choice cumsum mean repeat reshape transpose",
    "a initial": "sum",
    "array": "broadcast_to",
    "arrays": "concatenate",
    "data": "segment_sum",
    "fp left right": "interp",
    "v": "diag",
    "x": "fftshift ifftshift nan_to_num negative permutation positive rint round",
    "x fill_value": "getitem",
    "x1 x2": "add subtract",
}
_FORMULAS = (
    "arccos arccosh arcsin arcsinh arctan arctanh cos cosh divide exp expm1 log log1p multiply "
    "sign sin sinh sqrt tan tanh"
)
_BY_TRUTH = "all any logical_and logical_not logical_or logical_xor nonzero"

COMPLEX_RULES.update(
    {name: linear(*data.split()) for data, names in _LINEAR.items() for name in names.split()},
    **{name: formula(getattr(complex_math, name)) for name in _FORMULAS.split()},
    **dict.fromkeys(_BY_TRUTH.split(), by_truth),
    **dict.fromkeys(("convolve", "einsum", "matmul"), multilinear),
    full_like=linear_into("a", "fill_value"),
    pad=linear_into("array", "constant_values"),
    real=formula(lambda z: z.real),
    imag=formula(lambda z: z.imag),
    conj=formula(complex_math.conjugate),
    abs=formula(complex_math.absolute),
    exp2=formula(lambda z: complex_math.exp(z * math.log(2))),
    log2=formula(lambda z: complex_math.log(z) / math.log(2)),
    log10=formula(lambda z: complex_math.log(z) / math.log(10)),
    equal=formula(lambda a, b: (a.real == b.real) & (a.imag == b.imag)),
    not_equal=formula(lambda a, b: (a.real != b.real) | (a.imag != b.imag)),
    isinf=formula(lambda z: floats.isinf(z.real) | floats.isinf(z.imag)),
    isfinite=formula(lambda z: floats.isfinite(z.real) & floats.isfinite(z.imag)),
    angle=_angle,
    asarray=_asarray,
    cumprod=_cumprod,
    power=_power,
    prod=_prod,
    update=_update,
    var=_var,
    where=_where,
)
