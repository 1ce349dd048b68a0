"""ONNX Runtime's interface, over compiled code."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from minitvm import _core
from minitvm._common.loading import Model, load
from minitvm._compiler.models import compile
from minitvm._core import Error, Graph, TensorInfo

# A port is an input or output: its name, its type, its shape, and whether it has a default.
_Port: TypeAlias = tuple[str, str, list[int | str] | None, bool]
# An interface is a model's inputs, outputs, description and metadata, and whether it is random.
_Interface: TypeAlias = tuple[list[_Port], list[_Port], dict[str, Any], dict[str, str], bool]

_PROVIDER = "CPUExecutionProvider"
_SEED = "minitvm.seed"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
# Compiled code takes these ONNX types as a byte for each element. The values name ml_dtypes' types.
_SMALL_TYPES = {
    **{name: name for name in ("int4", "uint4", "int2", "uint2")},
    **{f"float8{bits}": f"float8_{bits}" for bits in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    **{f"float{bits}": f"float{bits[0]}_{bits[1:]}fn" for bits in ("4e2m1", "6e2m3", "6e3m2")},
    "float8e8m0": "float8_e8m0fnu",
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Takes any of ONNX Runtime's options. The thread count and fixed sizes have an effect."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.log_severity_level = 2
        self._dims: dict[str, int] = {}

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


class RunOptions:
    """Takes any of ONNX Runtime's options, none of which has an effect."""


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect."""


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass
class NodeArg:
    """An input or output. `type` is such as "tensor(float)" or "seq(tensor(int64))"."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. Any provider means this machine's CPU."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        graph = load(path_or_bytes)
        inputs, outputs, description, metadata, is_random = _interface_of(graph)
        self._inputs = [_argument(*port[:3]) for port in inputs if not port[3]]
        self._initializers = [_argument(*port[:3]) for port in inputs if port[3]]
        self._outputs = [_argument(*port[:3]) for port in outputs]
        self._metadata = ModelMetadata(**description, custom_metadata_map=metadata)
        self._metadata.version = int(self._metadata.version)
        # The seed's low 32 bits count the runs. A node with a `seed` attribute reads only those.
        high_bits = int.from_bytes(os.urandom(4)) >> 1
        self._seeds = count(high_bits << 32) if is_random else None
        self._options = sess_options or SessionOptions()

        sizes = {extent for info in graph.inputs for extent in info.shape}
        dims = {k: v for k, v in getattr(self._options, "_dims", {}).items() if k in sizes}
        threads = self._options.intra_op_num_threads
        if is_random:
            graph = _core.without_default(graph, _SEED)
        self._executable = compile(graph, threads=threads, dims=dims)
        self._feedable = {argument.name: argument for argument in self._inputs + self._initializers}
        self._input_infos = {info.name: info for info in self._executable.inputs}
        self._output_names = [info.name for info in self._executable.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Returns the named outputs, or all. A sequence is a list, and an empty optional None."""
        outputs = {argument.name: argument for argument in self._outputs}
        if unknown := [name for name in output_names or () if name not in outputs]:
            raise Error(f"the model has no output named '{unknown[0]}'; it has {list(outputs)}")
        absent = {each.name: None for each in self._inputs if each.type.startswith("optional")}
        feed: dict[str, Any] = {}
        for name, value in {**absent, **input_feed}.items():
            feed |= (
                self._tensors_of(self._feedable[name], value)
                if name in self._feedable
                else {name: value}
            )
        if self._seeds is not None:
            feed.setdefault(_SEED, np.array(next(self._seeds), np.uint64))
        results = dict(zip(self._output_names, self._executable.run(feed), strict=True))
        wanted = [outputs[name] for name in output_names] if output_names else self._outputs
        return [_decode(argument, results) for argument in wanted]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Has no effect."""

    def _tensors_of(self, argument: NodeArg, value: Any) -> dict[str, Any]:
        """Encodes a tensor, a sequence or an optional as the tensors that compiled code takes."""
        name, tensors = argument.name, {}
        is_sequence = "seq(" in argument.type
        if argument.type.startswith("optional"):
            tensors[f"{name}.present"] = np.array(value is not None)
            if value is None:
                value = [] if is_sequence else _zeros(self._input_infos[name])
        if not is_sequence:
            return tensors | {name: _encode(argument, value)}
        parts = [np.asarray(_encode(argument, part)) for part in value]
        width = max((part.ndim for part in parts), default=0)
        width = max(width, int(self._input_infos[f"{name}.shapes"].shape[1]))
        shapes = [part.shape + (-1,) * (width - part.ndim) for part in parts]
        elements = [part.ravel() for part in parts] or [np.zeros(0, self._input_infos[name].dtype)]
        return tensors | {
            name: np.concatenate(elements),
            f"{name}.shapes": np.array(shapes, np.int64).reshape(len(parts), width),
        }


def _interface_of(graph: Graph) -> _Interface:
    def port(info: TensorInfo) -> _Port:
        onnx_names = {numpy: onnx for onnx, numpy in _NUMPY_NAMES.items()}
        element = onnx_names.get(info.dtype.name, info.dtype.name)
        return info.name, f"tensor({element})", list(info.shape), False

    plain = [*map(port, graph.inputs)], [*map(port, graph.outputs)]
    declared: _Interface | None = _core.interface_of(graph)
    return declared or (*plain, {}, {}, False)


def _argument(name: str, kind: str, shape: Sequence[int | str] | None) -> NodeArg:
    return NodeArg(name, kind, [None if extent == "" else extent for extent in shape or ()])


def _zeros(info: TensorInfo) -> NDArray[Any]:
    return np.zeros([size if isinstance(size, int) else 0 for size in info.shape], info.dtype)


def _element(argument: NodeArg) -> str:
    return argument.type.rpartition("(")[2].rstrip(")")


def _dtype(element: str) -> np.dtype[Any]:
    import ml_dtypes  # noqa: F401  Importing it registers its types with NumPy.

    return np.dtype(_SMALL_TYPES.get(element) or _NUMPY_NAMES.get(element, element))


def _encode(argument: NodeArg, value: Any) -> Any:
    element = _element(argument)
    if isinstance(value, list | tuple | int | float):
        value = np.array(value, _dtype(element))
    if element not in _SMALL_TYPES or value.dtype != _dtype(element):
        return value
    if element.startswith("float"):
        return value.view(np.uint8)
    return value.astype(np.uint8 if element.startswith("u") else np.int8)


def _decode(argument: NodeArg, results: Mapping[str, NDArray[Any]]) -> Any:
    if argument.type.startswith("optional") and not results[f"{argument.name}.present"]:
        return None
    array, element = results[argument.name], _element(argument)
    if element in _SMALL_TYPES:
        dtype = _dtype(element)
        array = array.view(dtype) if element.startswith("float") else array.astype(dtype)
    if "seq(" not in argument.type:
        return array
    shapes = results[f"{argument.name}.shapes"]
    parts = np.split(array, np.cumsum(np.abs(shapes).prod(axis=1)))
    return [part.reshape(shape[shape >= 0]) for part, shape in zip(parts, shapes, strict=False)]
