"""Traced arrays, their types, and how those are promoted."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minitvm._core import Error
from minitvm._core import tracing as native
from minitvm._core.tracing import Combine, Type, Value
from minitvm._tracing.trace import Kind, Traced, builder

Extent: TypeAlias = int | str
Shape: TypeAlias = tuple[Extent, ...]
ShapeLike: TypeAlias = Extent | Sequence[Extent]
Axes: TypeAlias = int | Sequence[int] | None
DType: TypeAlias = np.dtype[Any]

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
WEAK_TYPES = {int: INT, float: FLOAT}
# The array API standard gives each array a device. A trace has none, so it borrows NumPy's name.
DEVICE = "cpu"
API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"

# A Tracer's operators and methods dispatch by name to the array functions. Those are built on this
# module, so `minitvm._ops` registers them here.
ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {}


@cache
def _dtype_named(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  Importing it registers its types with NumPy.
    return np.dtype(name)


def as_dtype(dtype: DTypeLike) -> DType:
    try:
        return _dtype_named(dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    except TypeError:
        raise Error(f"{dtype!r} is not a type of array elements") from None


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"


def as_shape(shape: ShapeLike) -> Shape:
    if isinstance(shape, np.ndarray):
        shape = shape.tolist()
    extents = shape if isinstance(shape, Sequence) and not isinstance(shape, str) else [shape]
    return tuple(n if isinstance(n, str) else as_int(n) for n in extents)


def as_int(number: Any) -> int:
    try:
        if abs(whole := operator.index(number)) < 2**63:
            return whole
    except TypeError:
        pass
    raise Error(f"expected a whole number of 64 bits, not {number!r}")


@dataclass(frozen=True, init=False)
class ArrayType(Kind):
    """The shape and element type of an array. An extent may be the name of a run-time size."""

    shape: Shape
    dtype: DType
    # A weak type, such as a Python number's, gives way to the type of any array that it meets.
    _weak: bool = field(repr=False)

    def __init__(self, shape: ShapeLike, dtype: DTypeLike, *, _weak: bool = False) -> None:
        vars(self).update(shape=as_shape(shape), dtype=as_dtype(dtype), _weak=_weak)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    def _type(self) -> Type:
        return Type.tensor(self.dtype.name, self.shape)

    def _wrap(self, value: Value) -> Tracer:
        return Tracer(value, self._weak)

    def _declare(self, name: str) -> Tracer:
        return self._wrap(builder().input(name, self._type()))

    def _collect(self, outputs: Iterator[NDArray[Any]]) -> NDArray[Any]:
        return next(outputs)


def host_array(item: Any, dtype: DType | None = None) -> NDArray[Any]:
    if dtype is None:
        dtype = WEAK_TYPES.get(type(item))
    try:
        array = np.asarray(item, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise Error(f"this {type(item).__name__} cannot be an array: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise Error(f"this {type(item).__name__} is not an array of real numbers or bools")
    return array


def type_of(item: Any) -> ArrayType:
    if isinstance(item, Tracer):
        return item._kind
    array = host_array(item)
    return ArrayType(array.shape, array.dtype, _weak=type(item) in WEAK_TYPES)


def trace_array(item: Any, dtype: DType | None = None) -> Tracer:
    """Converts anything like an array to a Tracer. Given a `dtype`, the result is never weak."""
    if isinstance(item, str):
        item = Tracer(native.along_axis("length", builder().iota(item), 0), True)
    elif isinstance(item, list | tuple) and not is_constant(item):
        item = ARRAY_FUNCTIONS["stack"](item)
    if isinstance(item, Tracer):
        if dtype is None:
            return item
        return Tracer(native.cast(item._native(), dtype.name))
    weak = dtype is None and type(item) in WEAK_TYPES
    return Tracer(builder().constant(host_array(item, dtype)), weak)


def is_constant(item: Any) -> bool:
    """Says whether something like an array holds no traced value and no named size."""
    if isinstance(item, list | tuple):
        return all(map(is_constant, item))
    return not isinstance(item, Traced | str)


def common_type(types: Sequence[ArrayType]) -> tuple[DType, bool]:
    """Returns the type that NumPy's promotion gives, and whether that is weak."""
    strong = [each.dtype for each in types if not each._weak]
    weak = [each.dtype for each in types if each._weak]
    try:
        dtype = np.result_type(*strong) if strong else BOOL
    except TypeError:
        raise Error(f"the types {', '.join(map(str, strong))} have none in common") from None
    if FLOAT in weak and not is_float(dtype):
        return FLOAT, True
    return (INT, True) if weak and dtype == BOOL else (dtype, False)


def promote(items: Sequence[Any], to_float: bool = False) -> tuple[list[Value], bool]:
    """Casts the items to their common type, and says whether that is weak."""
    items = [item if type(item) in WEAK_TYPES else trace_array(item) for item in items]
    dtype, weak = common_type([type_of(item) for item in items])
    if to_float and not is_float(dtype):
        dtype = FLOAT
    return [trace_array(item, dtype)._native() for item in items], weak


def _no_value(what: str) -> NoReturn:
    raise Error(
        f"a traced value cannot be {what}, as it is known only at run time: branch with mt.cond or "
        "mt.where, loop with mt.while_loop, use mt's functions in place of NumPy's, or list the "
        "argument in jit's static_argnums"
    )


def _operator(name: str, reflected: bool = False) -> Any:
    def method(self: Tracer, other: Any) -> Any:
        if other is None or getattr(other, "__array_priority__", 0) > self.__array_priority__:
            return NotImplemented
        return ARRAY_FUNCTIONS[name](*((other, self) if reflected else (self, other)))

    return method


def _method(name: str) -> Any:
    def method(self: Tracer, *args: Any, **kwargs: Any) -> Any:
        return ARRAY_FUNCTIONS[name](self, *args, **kwargs)

    return method


class Tracer(Traced):
    """An array inside a traced function: its type is known, and its elements are not."""

    __slots__ = ()
    __array_priority__ = 100  # NumPy then leaves `array + tracer` to the tracer.
    _kind: ArrayType

    def __init__(self, _value: Value, _weak: bool = False) -> None:
        self._bind(ArrayType(_value.shape, _value.dtype, _weak=_weak), _value)

    def _like(self, value: Value) -> Tracer:
        return Tracer(value, self._kind._weak)

    def _outputs(self, name: str) -> dict[str, Value]:
        return {name: self._native()}

    def _derivative(self, value: Value) -> Tracer:
        return self._like(value)

    @property
    def shape(self) -> Shape:
        """The extents. One that is known only at run time is a string, which functions accept."""
        return self._kind.shape

    @property
    def dtype(self) -> DType:
        return self._kind.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Extent:
        if any(isinstance(extent, str) for extent in self.shape):
            return native.reshape(self._native(), [-1]).shape[0]
        return math.prod(map(int, self.shape))

    @property
    def T(self) -> Any:  # noqa: N802
        return ARRAY_FUNCTIONS["transpose"](self)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def device(self) -> str:
        return DEVICE

    @property
    def at(self) -> At:
        """`x.at[index].set(y)`, `x.at[index].add(y)` and the like give changed copies."""
        return At(self)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise Error(f"the array API standard has no version {api_version!r}")
        return sys.modules["minitvm"]

    def to_device(self, device: Any, *, stream: None = None) -> Any:
        return ARRAY_FUNCTIONS["asarray"](self, device=device)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Any:
        return ARRAY_FUNCTIONS["asarray"](self, dtype)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return ARRAY_FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        return ARRAY_FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, index: Any) -> Tracer:
        item: Tracer = ARRAY_FUNCTIONS["getitem"](self, index)
        return item

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise Error("a traced array cannot be changed: write x = x.at[index].set(value)")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        if isinstance(self.shape[0], str):
            raise Error(f"the length {self.shape[0]} is known only at run time: use mt.scan")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<Tracer {self._kind}>"

    def __bool__(self) -> NoReturn:
        _no_value("the test of a Python `if` or `while`")

    def __int__(self) -> NoReturn:
        _no_value("a Python int")

    __index__ = __int__

    def __float__(self) -> NoReturn:
        _no_value("a Python number")

    item = tolist = __complex__ = __float__

    def __array__(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        _no_value("a NumPy array")

    __dlpack__ = __dlpack_device__ = __array__

    def __pos__(self) -> Tracer:
        return self

    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("invert")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __divmod__, __rdivmod__ = _operator("divmod"), _operator("divmod", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    sum, prod, mean = _method("sum"), _method("prod"), _method("mean")
    min, max, var, std = _method("min"), _method("max"), _method("var"), _method("std")
    any, all, cumsum = _method("any"), _method("all"), _method("cumsum")
    argmin, argmax = _method("argmin"), _method("argmax")
    dot, clip, squeeze = _method("dot"), _method("clip"), _method("squeeze")
    cumprod, ptp, trace = _method("cumprod"), _method("ptp"), _method("trace")
    sort, argsort, nonzero = _method("sort"), _method("argsort"), _method("nonzero")
    take, repeat, diagonal = _method("take"), _method("repeat"), _method("diagonal")
    searchsorted, swapaxes, copy = _method("searchsorted"), _method("swapaxes"), _method("copy")
    ravel = flatten = _method("ravel")
    round = __round__ = _method("round")
    conj = conjugate = _method("conj")
    real, imag = property(_method("real")), property(_method("imag"))
    mT = property(_method("matrix_transpose"))  # noqa: N815


class At:
    """This is `x.at`."""

    def __init__(self, _x: Tracer) -> None:
        self._x = _x

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self._x, key)


def _update(combine: Combine) -> Any:
    def method(
        self: Selection,
        values: Any,
        *,
        mode: str | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
    ) -> Any:
        return ARRAY_FUNCTIONS["update"](self._x, self._key, values, combine, mode)

    return method


class Selection:
    """This is `x.at[index]`. All its methods but `get` return a changed copy of x.

    Where an index repeats, `set` keeps the last value, and the others apply every value. JAX's
    hints about the indices are accepted, and change nothing.
    """

    def __init__(self, _x: Tracer, _key: Any) -> None:
        self._x, self._key = _x, _key

    def get(
        self,
        *,
        mode: str | None = None,
        fill_value: Any = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
    ) -> Any:
        return ARRAY_FUNCTIONS["getitem"](self._x, self._key, mode, fill_value)

    set, add, multiply = _update(Combine.REPLACE), _update(Combine.ADD), _update(Combine.MULTIPLY)
    min, max = _update(Combine.MINIMUM), _update(Combine.MAXIMUM)
    mul = multiply

    def subtract(self, values: Any, **options: Any) -> Any:
        return self.add(
            -trace_array(values, None if self._x._kind._weak else self._x.dtype), **options
        )

    def divide(self, values: Any, **options: Any) -> Any:
        return self._x / self._products(self._x / 1, values, options)

    def power(self, values: Any, **options: Any) -> Any:
        return self._x ** self._products(self._x, values, options)

    def _products(self, like: Tracer, values: Any, options: dict[str, Any]) -> Any:
        return ARRAY_FUNCTIONS["ones_like"](like).at[self._key].multiply(values, **options)
