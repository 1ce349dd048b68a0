"""ONNX Runtime's OrtValue and IOBinding, over NumPy arrays."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitvm._onnx import ports
from minitvm._onnx.errors import InvalidArgument

# These are in the order of ONNX's codes for them, which start at 1.
_ELEMENTS = [
    "float",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "string",
    "bool",
    "float16",
    "double",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bfloat16",
    "float8e4m3fn",
    "float8e4m3fnuz",
    "float8e5m2",
    "float8e5m2fnuz",
]


class OrtValue:
    """Holds an array, a list of arrays or nothing. It shares the memory of the array."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _expect_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        return cls(data.view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _expect_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        if not self.is_tensor():
            raise InvalidArgument("the value is a sequence or an empty optional, not a tensor")
        return np.asarray(self._value)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({ports.type_of(self._value[0].dtype)})"
        return ports.type_of(self.numpy().dtype)

    def element_type(self) -> int:
        return 1 + [f"tensor({name})" for name in _ELEMENTS].index(self.data_type())

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        _copy_into(self.numpy(), np.asarray(unwrapped(data)), "the value")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


class IOBinding:
    """The inputs and outputs for `run_with_iobinding`. Inputs are read where they lie."""

    def __init__(self, session: Any) -> None:
        self._input_names = {
            each.name for each in session.get_inputs() + session.get_overridable_initializers()
        }
        self._inputs: dict[str, Any] = {}
        # An output is None if each run is to allocate it.
        self._targets: dict[str, NDArray[Any] | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input named '{name}'")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, unwrapped(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _expect_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, shape, _dtype(element_type)))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _expect_cpu(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output in the caller's memory needs `element_type` and `shape`")
        else:
            self._targets[name] = _array_at(buffer_ptr, shape, _dtype(element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(unwrapped(output)) for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Has no effect, as every run ends before it returns."""

    def synchronize_outputs(self) -> None:
        """Has no effect, as every run ends before it returns."""

    def _run(self, run: Callable[[list[str], Mapping[str, Any]], list[Any]]) -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound")
        results = run(list(self._targets), self._inputs)
        self._outputs = []
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if target is not None:
                _copy_into(target, result, f"the output '{name}'")
            self._outputs.append(OrtValue(result if target is None else target))


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value


def _expect_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f"a session's values lie on the CPU, not on '{device_type}'")


def _dtype(element_type: Any) -> np.dtype[Any]:
    is_code = isinstance(element_type, int)
    return ports.dtype_of(_ELEMENTS[element_type - 1]) if is_code else np.dtype(element_type)


def _array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.zeros(shape, dtype)
    if not address:
        raise InvalidArgument("the pointer to the elements is null")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


def _copy_into(target: NDArray[Any], source: NDArray[Any], what: str) -> None:
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        raise InvalidArgument(
            f"{what} has room for {target.dtype}{list(target.shape)}, "
            f"not {source.dtype}{list(source.shape)}"
        )
    target[...] = source
