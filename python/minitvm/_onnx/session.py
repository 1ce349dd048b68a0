"""ONNX Runtime's InferenceSession, over compiled code."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from minitvm import _core
from minitvm._common.loading import Model, load
from minitvm._compiler.models import compile, load_library
from minitvm._core import Error, Executable, Graph, TensorInfo
from minitvm._onnx import errors, ports
from minitvm._onnx.options import PROVIDER, SessionOptions
from minitvm._onnx.ports import NodeArg
from minitvm._onnx.values import IOBinding, OrtValue, unwrapped

# A port is an input or output: its name, its type, its shape, and whether it has a default.
_Port: TypeAlias = tuple[str, str, list[int | str] | None, bool]
# An interface is a model's inputs, outputs, description and metadata, and whether it is random.
_Interface: TypeAlias = tuple[list[_Port], list[_Port], dict[str, Any], dict[str, str], bool]

_SEED = "minitvm.seed"


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)
    graph_description: str = ""


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. Any provider means this machine's CPU.

    It takes a model, or the path of a library that was saved from one.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        # Optimum and others read these private attributes of ONNX Runtime's sessions.
        self._model_path = str(path_or_bytes) if is_path else None
        self._sess_options = sess_options or SessionOptions()
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

        self._executable, interface = self._open(path_or_bytes)
        inputs, outputs, description, metadata, is_random = interface
        self._inputs = [_argument(*port[:3]) for port in inputs if not port[3]]
        self._initializers = [_argument(*port[:3]) for port in inputs if port[3]]
        self._outputs = [_argument(*port[:3]) for port in outputs]
        self._metadata = ModelMetadata(**description, custom_metadata_map=metadata)
        self._metadata.version = int(self._metadata.version)
        # The seed's low 32 bits count the runs. A node with a `seed` attribute reads only those.
        high_bits = int.from_bytes(os.urandom(4)) >> 1
        self._seeds = count(high_bits << 32) if is_random else None

        self._feedable = {each.name: each for each in self._inputs + self._initializers}
        self._fetchable = {each.name: each for each in self._outputs}
        self._absent = {x.name: None for x in self._inputs if x.type.startswith("optional")}
        self._input_infos = {info.name: info for info in self._executable.inputs}
        self._result_names = [info.name for info in self._executable.outputs]
        # Most arrays need no encoding, and a small model's run takes less time than trying would.
        self._plain_inputs = {x.name for x in self._inputs if ports.is_plain(x) and x.shape}
        self._are_outputs_plain = self._result_names == [
            each.name for each in self._outputs if ports.is_plain(each)
        ]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Returns the named outputs, or all. A sequence is a list, and an empty optional None."""
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run's options have `terminate` set")
        wanted = [self._output(name) for name in output_names] if output_names else self._outputs
        feed: dict[str, Any] = {}
        for name, value in ({**self._absent, **input_feed} if self._absent else input_feed).items():
            if (type(value) is np.ndarray and name in self._plain_inputs) or (
                name not in self._feedable
            ):
                feed[name] = value
            else:
                feed |= ports.encode(self._feedable[name], unwrapped(value), self._input_infos)
        if self._seeds is not None:
            feed.setdefault(_SEED, np.array(next(self._seeds), np.uint64))
        try:
            arrays = self._executable.run(feed)
        except Error as error:
            raise _error_of_run(str(error)) from None
        if self._are_outputs_plain and not output_names:
            return arrays
        results = dict(zip(self._result_names, arrays, strict=True))
        return [ports.decode(argument, results) for argument in wanted]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.run(output_names, input_dict_ort_values, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Runs on another thread, which calls `callback` with the outputs or a message."""

        def work() -> None:
            try:
                outputs = self.run(output_names, input_feed, run_options)
            except Error as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(lambda names, feed: self.run(names, feed, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Has no effect."""

    def disable_fallback(self) -> None:
        """Has no effect."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    def end_profiling(self) -> str:
        """Gives no file's name, since a session writes no profile. `minitvm.bench` makes one."""
        return ""

    def _open(self, model: Model) -> tuple[Executable, _Interface]:
        path, threads = self._model_path, self._sess_options.intra_op_num_threads
        if path is not None and not Path(path).exists():
            raise errors.NoSuchFile(f"cannot read '{path}': No such file or directory")
        try:
            if path is not None and _core.is_library(path):
                library = load_library(path, threads)
                return library, _interface_of(library)
            graph = load(model)
            interface: _Interface = _core.interface_of(graph) or _interface_of(graph)
            sizes = {extent for info in graph.inputs for extent in info.shape}
            dims = {k: v for k, v in getattr(self._sess_options, "_dims", {}).items() if k in sizes}
            if interface[-1]:
                graph = _core.without_default(graph, _SEED)
            return compile(graph, threads=threads, dims=dims), interface
        except Error as error:
            raise errors.Fail(str(error)) from None

    def _output(self, name: str) -> NodeArg:
        if name not in self._fetchable:
            raise errors.InvalidArgument(
                f"the model has no output named '{name}'; it has {list(self._fetchable)}"
            )
        return self._fetchable[name]


def _error_of_run(message: str) -> Error:
    """Every complaint about the inputs themselves begins in one of two ways."""
    is_about_inputs = message.startswith(("input '", "the model has no input"))
    return errors.InvalidArgument(message) if is_about_inputs else errors.Fail(message)


def _interface_of(model: Graph | Executable) -> _Interface:
    def port(info: TensorInfo) -> _Port:
        return info.name, ports.type_of(info.dtype), list(info.shape), False

    return [*map(port, model.inputs)], [*map(port, model.outputs)], {}, {}, False


def _argument(name: str, kind: str, shape: Sequence[int | str] | None) -> NodeArg:
    return NodeArg(name, kind, [None if extent == "" else extent for extent in shape or ()])
