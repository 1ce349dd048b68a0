"""Makes `import onnxruntime` give MiniTVM's stand-in, in every package."""

from __future__ import annotations

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from minitvm._onnx import errors, options, ports, session, values

_NAME = "onnxruntime"
# Packages compare this with the least version that runs their models.
_VERSION = "1.32.0"


class TypeHelper:
    """The conversions of types that Optimum takes from ONNX Runtime's tools."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        return ports.dtype_of(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, ports.dtype_of(ort_type).name)


def _ignore(*args: Any, **kwargs: Any) -> None:
    """Stands for a function that sets up logging, telemetry or a GPU's libraries."""


def _contents() -> dict[str, dict[str, Any]]:
    """Gives the names in each module of the stand-in."""
    shared: list[Any] = [
        *(session.InferenceSession, session.ModelMetadata, ports.NodeArg),
        *(values.IOBinding, values.OrtValue, options.RunOptions, options.SessionOptions),
        *(options.ExecutionMode, options.ExecutionOrder, options.GraphOptimizationLevel),
        *(options.get_available_providers, options.get_device, options.set_default_logger_severity),
    ]
    ignored = "disable_telemetry_events enable_telemetry_events preload_dlls"
    api = {
        **{each.__name__: each for each in shared},
        **dict.fromkeys([*ignored.split(), "set_default_logger_verbosity"], _ignore),
        "get_all_providers": options.get_available_providers,
        "get_version_string": lambda: _VERSION,
    }
    return {
        _NAME: api | {"__version__": _VERSION, "version": _VERSION, "package_name": _NAME},
        f"{_NAME}.capi": {},
        f"{_NAME}.capi._pybind_state": api | errors.BY_NAME,
        f"{_NAME}.capi.onnxruntime_inference_collection": api,
        f"{_NAME}.capi.onnxruntime_pybind11_state": api | errors.BY_NAME,
    }


_TOOLS: dict[str, dict[str, Any]] = {
    f"{_NAME}.transformers": {},
    f"{_NAME}.transformers.io_binding_helper": {"TypeHelper": TypeHelper},
}


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: {_NAME}\nVersion: {_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    """Some packages ask whether ONNX Runtime is installed before they import it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if getattr(context, "name", None) == _NAME:
            yield _Distribution()


def install_as_onnxruntime() -> None:
    """Makes every later `import onnxruntime`, in any package, give MiniTVM's stand-in.

    If ONNX Runtime is installed too, its tools that are written in Python, such as
    `onnxruntime.quantization`, can still be imported.
    """
    real = importlib.machinery.PathFinder.find_spec(_NAME)
    folders = list(real.submodule_search_locations or ()) if real else []
    for name, contents in (_contents() | ({} if folders else _TOOLS)).items():
        parent, _, child = name.rpartition(".")
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders if name == _NAME else []
        module: ModuleType = importlib.util.module_from_spec(spec)
        vars(module).update(contents)
        sys.modules[name] = module
        if parent:
            setattr(sys.modules[parent], child, module)
    if not any(isinstance(finder, _DistributionFinder) for finder in sys.meta_path):
        sys.meta_path.append(_DistributionFinder())
