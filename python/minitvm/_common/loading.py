"""Reading a model in any of the forms that the public functions take."""

from os import PathLike
from typing import Protocol, TypeAlias, runtime_checkable

from minitvm import _core
from minitvm._common.types import Path
from minitvm._core import Error, Graph


@runtime_checkable
class ModelProto(Protocol):
    """The one method of `onnx.ModelProto` that `load` calls, so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Model: TypeAlias = Graph | Path | bytes | bytearray | memoryview | ModelProto


def load(model: Model) -> Graph:
    """Reads ONNX or MiniTVM's text form from a path, from bytes or from an `onnx.ModelProto`."""
    if isinstance(model, Graph):
        return model
    if isinstance(model, str | PathLike):
        return _core.load_file(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return _core.load_bytes(bytes(model))
    if isinstance(model, ModelProto):
        return _core.load_bytes(model.SerializeToString())
    raise Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
