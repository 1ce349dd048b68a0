"""MiniTVM compiles deep-learning models to native code.

import minitvm as mt

executable = mt.compile("model.onnx")
outputs = executable.run({"input": x})
"""

from minitvm._api import bench, compile, inspect, load, load_library, verify
from minitvm._core import (
    BenchResult,
    Error,
    Executable,
    Graph,
    KernelProfile,
    OutputCheck,
    TensorInfo,
    VerifyResult,
    __version__,
)

__all__ = [
    "BenchResult",
    "Error",
    "Executable",
    "Graph",
    "KernelProfile",
    "OutputCheck",
    "TensorInfo",
    "VerifyResult",
    "__version__",
    "bench",
    "compile",
    "inspect",
    "load",
    "load_library",
    "verify",
]
