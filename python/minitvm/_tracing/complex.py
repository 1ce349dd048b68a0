"""Complex arrays, which are pairs of real ones.

The graph has no complex types. A pytree holds a complex array as a node with two leaves, so the
transformations see only real arrays, and each array function has a rule that works on the parts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from minitvm._core import Error
from minitvm._tracing.tracer import (
    ArrayType,
    DType,
    Shape,
    Tracer,
    as_dtype,
    promote,
    trace_array,
)

# The rule for an array function, by its name. It is called with the function and its arguments.
# `minitvm._ops.complex_rules` fills the table.
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}


class NotRealError(Error):
    """A complex array has reached code that is only for real ones."""


class ComplexTracer:
    """A complex array inside a traced function. It has the operators and methods of a Tracer."""

    __slots__ = ("imag", "real")
    shape: Shape
    __neg__: Callable[..., ComplexTracer]
    __mul__: Callable[..., ComplexTracer]
    __truediv__: Callable[..., ComplexTracer]

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    @property
    def size(self) -> Any:
        return self.real.size

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, np.complex64)

    @property
    def _kind(self) -> ArrayType:
        return ArrayType(self.real.shape, self.dtype, _weak=self.real._kind._weak)

    def __array__(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotRealError(
            f"a traced array of {self.dtype} is given where a real or a NumPy array is needed"
        )

    _native = __array__


# A Tracer's other operators and methods only call the array functions, so they serve here too.
for _name, _member in vars(Tracer).items():
    if _name not in vars(ComplexTracer) and _name != "_abc_impl":
        setattr(ComplexTracer, _name, _member)


def is_complex(item: Any) -> bool:
    """Says whether an item is a complex number, a complex array or the type of one."""
    if isinstance(item, np.ndarray | np.generic | ArrayType):
        return item.dtype.kind == "c"
    return isinstance(item, complex | ComplexTracer)


def holds_complex(item: Any) -> bool:
    return any(map(holds_complex, item)) if isinstance(item, list | tuple) else is_complex(item)


def is_complex_dtype(item: Any) -> bool:
    if isinstance(item, str):
        return item in ("complex", "complex64", "complex128")
    if isinstance(item, type):
        return issubclass(item, complex | np.complexfloating)
    return isinstance(item, np.dtype) and item.kind == "c"


def part_dtype(dtype: Any) -> DType:
    return as_dtype(np.finfo(as_dtype(dtype)).dtype)


def parts_of(z: Any) -> tuple[Any, Any]:
    if isinstance(z, ArrayType):
        part = ArrayType(z.shape, part_dtype(z.dtype), _weak=z._weak)
        return part, part
    return z.real, z.imag


def from_parts(real: Any, imag: Any) -> Any:
    """Undoes `parts_of`. Parts of any other kind wait in a ComplexTracer to be flattened again."""
    if isinstance(real, np.ndarray | np.generic):
        z = np.empty(real.shape, np.result_type(real.dtype, np.complex64))
        z.real, z.imag = real, imag
        return z
    if isinstance(real, float):
        return complex(real, imag)
    if isinstance(real, ArrayType):
        return ArrayType(real.shape, np.result_type(real.dtype, np.complex64), _weak=real._weak)
    return ComplexTracer(real, imag)


def make_complex(real: Any, imag: Any) -> ComplexTracer:
    """Traces real arrays of one shape as parts, which are both float32 or both float64."""
    values, weak = promote([real, imag])
    x, y = (Tracer(value, weak) for value in values)
    if x.dtype in (np.float32, np.float64):
        return ComplexTracer(x, y)
    if weak:
        return ComplexTracer(x * 1.0, y * 1.0)
    is_short = x.dtype.itemsize <= 2
    dtype = as_dtype(np.float32 if is_short else np.float64)
    return ComplexTracer(trace_array(x, dtype), trace_array(y, dtype))


def traced_complex(item: Any) -> Any:
    """Traces any complex numbers, also in lists, so that NumPy gets no chance to make them real."""
    if isinstance(item, list | tuple) and holds_complex(item):
        if not all(isinstance(each, int | float | complex) for each in item):
            return [traced_complex(each) for each in item]
        item = np.array(item)
    if is_complex(item) and not isinstance(item, ComplexTracer):
        return make_complex(*parts_of(item))
    return item


def call_by_rule(fun: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls an array function, through its rule if any argument is complex or names such a type."""
    if not any(holds_complex(x) or is_complex_dtype(x) for x in (*args, *kwargs.values())):
        return fun(*args, **kwargs)
    args = tuple(map(traced_complex, args))
    kwargs = {name: traced_complex(x) for name, x in kwargs.items()}
    try:
        rule = COMPLEX_RULES.get(fun.__name__)
        return rule(fun, *args, **kwargs) if rule else fun(*args, **kwargs)
    except NotRealError:
        raise Error(f"{fun.__name__} takes real numbers here, not complex ones") from None
