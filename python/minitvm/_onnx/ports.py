"""ONNX's types of input and output, and the tensors by which compiled code takes and gives them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitvm._core import TensorInfo
from minitvm._onnx import errors

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
# Compiled code takes these ONNX types as a byte for each element. The values name ml_dtypes' types.
_SMALL_TYPES = {
    **{name: name for name in ("int4", "uint4", "int2", "uint2")},
    **{f"float8{bits}": f"float8_{bits}" for bits in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    **{f"float{bits}": f"float{bits[0]}_{bits[1:]}fn" for bits in ("4e2m1", "6e2m3", "6e3m2")},
    "float8e8m0": "float8_e8m0fnu",
}


@dataclass
class NodeArg:
    """An input or output. `type` is such as "tensor(float)" or "seq(tensor(int64))"."""

    name: str
    type: str
    shape: list[int | str | None]


def type_of(dtype: np.dtype[Any]) -> str:
    onnx_names = {numpy: onnx for onnx, numpy in (_NUMPY_NAMES | _SMALL_TYPES).items()}
    return f"tensor({onnx_names.get(dtype.name, dtype.name)})"


def dtype_of(kind: str) -> np.dtype[Any]:
    """Gives the type of the elements, for a type such as "seq(tensor(float))"."""
    import ml_dtypes  # noqa: F401  Importing it registers its types with NumPy.

    element = _element(kind)
    return np.dtype(_SMALL_TYPES.get(element) or _NUMPY_NAMES.get(element, element))


def is_plain(argument: NodeArg) -> bool:
    """Whether compiled code takes or gives the array just as it is."""
    element = _element(argument.type)
    return argument.type.startswith("tensor") and element not in (*_SMALL_TYPES, "string")


def encode(argument: NodeArg, value: Any, infos: Mapping[str, TensorInfo]) -> dict[str, Any]:
    """Gives the tensors for a tensor, a sequence, a map or an optional."""
    name, tensors = argument.name, {}
    if argument.type == "tensor(string)":
        return {name: _to_rows(name, value)}
    if argument.type.startswith("map"):
        return _encoded_map(argument, value)
    is_sequence = "seq(" in argument.type
    if argument.type.startswith("optional"):
        tensors[f"{name}.present"] = np.array(value is not None)
        if value is None:
            value = [] if is_sequence else _zeros(infos[name])
    if not is_sequence:
        array = _encoded_elements(argument, value)
        # ONNX Runtime does not check the shape of what is declared as a scalar.
        is_scalar = name in infos and not infos[name].shape and np.size(array) == 1
        return tensors | {name: np.reshape(array, ()) if is_scalar else array}
    parts = [np.asarray(_encoded_elements(argument, part)) for part in value]
    width = max((part.ndim for part in parts), default=0)
    width = max(width, int(infos[f"{name}.shapes"].shape[1]))
    shapes = [part.shape + (-1,) * (width - part.ndim) for part in parts]
    elements = [part.ravel() for part in parts] or [np.zeros(0, infos[name].dtype)]
    return tensors | {
        name: np.concatenate(elements),
        f"{name}.shapes": np.array(shapes, np.int64).reshape(len(parts), width),
    }


def decode(argument: NodeArg, results: Mapping[str, NDArray[Any]]) -> Any:
    name = argument.name
    if argument.type.startswith("optional") and not results[f"{name}.present"]:
        return None
    array, element = results[name], _element(argument.type)
    if element in _SMALL_TYPES:
        dtype = dtype_of(argument.type)
        array = array.view(dtype) if element.startswith("float") else array.astype(dtype)
    if element == "string":
        array = _from_rows(array)
    if f"{name}.rank" in results:
        array = array.reshape(array.shape[array.ndim - int(results[f"{name}.rank"]) :])
    if "map(" in argument.type:
        labels = results[f"{name}.keys"]
        keys = (_from_rows(labels) if "map(string" in argument.type else labels).tolist()
        return [dict(zip(keys, row, strict=True)) for row in array.tolist()]
    if "seq(" not in argument.type:
        return array
    parts, start = [], 0
    for shape in results[f"{name}.shapes"].tolist():
        extents = [extent for extent in shape if extent >= 0]
        parts.append(array[start : (start := start + math.prod(extents))].reshape(extents))
    return parts


def _to_rows(name: str, value: Any) -> NDArray[np.uint8]:
    """Gives each string as a row of its UTF-8 bytes, filled up with zeros."""
    # ONNX Runtime takes any object in an array of objects as its text, such as pandas' NaN.
    takes_any = isinstance(value, np.ndarray) and value.dtype == object
    strings = np.asarray(value, object)
    if not takes_any and not all(isinstance(each, str | bytes) for each in strings.flat):
        raise errors.InvalidArgument(f"input '{name}' takes only strings")
    try:
        texts = [each if isinstance(each, bytes) else str(each).encode() for each in strings.flat]
    except UnicodeEncodeError as error:
        raise errors.InvalidArgument(f"input '{name}': {error}") from None
    if b"\0" in b"".join(texts):
        raise errors.InvalidArgument(f"input '{name}' has a string with a null character")
    rows = np.array(texts, np.bytes_)
    return rows.view(np.uint8).reshape(*strings.shape, rows.itemsize)


def _from_rows(rows: NDArray[Any]) -> NDArray[Any]:
    shape, width = rows.shape[:-1], rows.shape[-1]
    if width == 0:
        return np.full(shape, "", object)
    texts = rows.reshape(-1).view(f"S{width}").tolist()
    try:
        return np.array([each.decode() for each in texts], object).reshape(shape)
    except UnicodeDecodeError as error:
        raise errors.Fail(f"an output has a string that is not UTF-8: {error}") from None


def _encoded_map(argument: NodeArg, value: Any) -> dict[str, Any]:
    name, has_strings = argument.name, "map(string" in argument.type
    entries = value[0] if isinstance(value, list) and len(value) == 1 else value
    kind = str if has_strings else int | np.integer
    if not isinstance(entries, Mapping) or not all(isinstance(key, kind) for key in entries):
        raise errors.InvalidArgument(f"input '{name}' takes one dict, of the type {argument.type}")
    keys = _to_rows(name, list(entries)) if has_strings else np.array(list(entries), np.int64)
    return {name: np.array([*entries.values()], dtype_of(argument.type)), f"{name}.keys": keys}


def _zeros(info: TensorInfo) -> NDArray[Any]:
    return np.zeros([size if isinstance(size, int) else 0 for size in info.shape], info.dtype)


def _element(kind: str) -> str:
    return kind.rpartition("(")[2].rstrip(")")


def _encoded_elements(argument: NodeArg, value: Any) -> Any:
    element = _element(argument.type)
    if isinstance(value, list | tuple | int | float):
        value = np.array(value, dtype_of(argument.type))
    if element not in _SMALL_TYPES or value.dtype != dtype_of(argument.type):
        return value
    if element.startswith("float"):
        return value.view(np.uint8)
    return value.astype(np.uint8 if element.startswith("u") else np.int8)
