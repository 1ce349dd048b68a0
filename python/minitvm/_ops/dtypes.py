"""Constants, element types, and questions about an array that need none of its elements."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from numpy.typing import DTypeLike

from minitvm._tracing.trace import Traced
from minitvm._tracing.tracer import API_VERSIONS, DEVICE, DType, as_dtype

__all__ = [
    "__array_api_version__", "__array_namespace_info__", "bool", "bool_", "can_cast", "complex64",
    "complex128", "e", "euler_gamma", "finfo", "float16", "float32", "float64", "iinfo", "inf",
    "int8", "int16", "int32", "int64", "isdtype", "issubdtype", "nan", "ndim", "newaxis", "pi",
    "promote_types", "result_type", "shape", "size", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

e, inf, nan, pi, euler_gamma = math.e, math.inf, math.nan, math.pi, np.euler_gamma
newaxis = None
bool = bool_ = np.bool_
isdtype, issubdtype, promote_types = np.isdtype, np.issubdtype, np.promote_types


def _dtype_of(item: Any) -> DType:
    is_array = hasattr(item, "dtype") and not isinstance(item, type)
    return as_dtype(item.dtype if is_array else item)


def result_type(*arrays_and_dtypes: Any) -> DType:
    def stand_in(item: Any) -> Any:
        if type(item) in (builtins.bool, int, float, complex):
            return item
        is_weak = isinstance(item, Traced) and getattr(item._kind, "_weak", False)
        return _dtype_of(item).type(0).item() if is_weak else _dtype_of(item)

    return np.result_type(*map(stand_in, arrays_and_dtypes))


def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> builtins.bool:
    return np.can_cast(_dtype_of(from_), as_dtype(to), casting)


def finfo(dtype: Any) -> Any:
    import ml_dtypes  # It knows bfloat16 as well as NumPy's types.

    return ml_dtypes.finfo(_dtype_of(dtype))  # type: ignore[no-untyped-call]


def iinfo(dtype: Any) -> Any:
    return np.iinfo(_dtype_of(dtype))


def shape(a: Any) -> Any:
    return a.shape if hasattr(a, "shape") else np.shape(a)


def ndim(a: Any) -> int:
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> Any:
    if axis is not None:
        return shape(a)[axis]
    return a.size if hasattr(a, "size") else np.size(a)


class NamespaceInfo:
    """The answers that the array API standard asks of `__array_namespace_info__()`."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        return {
            "real floating": np.dtype(float64),
            "complex floating": np.dtype(complex128),
            "integral": np.dtype(int64),
            "indexing": np.dtype(int64),
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        integers = int8, int16, int32, int64, uint8, uint16, uint32, uint64
        known = map(np.dtype, (bool, *integers, float32, float64, complex64, complex128))
        return {each.name: each for each in known if kind is None or isdtype(each, kind)}


__array_api_version__ = API_VERSIONS[-1]
__array_namespace_info__ = NamespaceInfo
