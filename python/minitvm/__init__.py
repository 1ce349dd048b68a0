"""MiniTVM compiles deep-learning models to native code.

import minitvm as mt

executable = mt.compile("model.onnx")
outputs = executable.run({"input": x})
"""

from minitvm import _ops, autoschedule, debug, fft, linalg, precision, random
from minitvm._common.loading import load
from minitvm._compiler.language_model import LanguageModel
from minitvm._compiler.models import (
    bench,
    compile,
    gradient,
    inspect,
    load_library,
    missing_gradients,
    verify,
    with_batch_axis,
    with_image_input,
)
from minitvm._compiler.tuning import export_records, import_records, kernel, tune
from minitvm._core import (
    BenchResult,
    Error,
    Executable,
    Graph,
    KernelProfile,
    OutputCheck,
    Stream,
    TensorInfo,
    TunedKernel,
    TuneProgress,
    TuneResult,
    VerifyResult,
    WeightInfo,
    __version__,
)
from minitvm._core.training import Epoch, History, Metrics
from minitvm._onnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from minitvm._onnx.ports import NodeArg
from minitvm._onnx.session import InferenceSession, ModelMetadata
from minitvm._onnx.stand_in import install_as_onnxruntime
from minitvm._onnx.values import IOBinding, OrtValue
from minitvm._ops import *  # noqa: F403
from minitvm._precision.quantization import quantize
from minitvm._tracing.control_flow import cond, fori_loop, scan, switch, while_loop
from minitvm._tracing.custom_rules import custom_jvp, custom_vjp
from minitvm._tracing.derivatives import (
    checkpoint,
    grad,
    hessian,
    hvp,
    jacfwd,
    jacobian,
    jacrev,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from minitvm._tracing.functions import Closure, closure, function
from minitvm._tracing.jit import Jitted, jit
from minitvm._tracing.tracer import ArrayType, Tracer
from minitvm._tracing.tree import Tree
from minitvm._tracing.tree_util import tree_flatten, tree_leaves, tree_map, tree_unflatten
from minitvm._tracing.vmap import vmap
from minitvm._train.trainer import Trainer, train

__all__ = [
    "ArrayType",
    "BenchResult",
    "Closure",
    "Epoch",
    "Error",
    "Executable",
    "ExecutionMode",
    "Graph",
    "GraphOptimizationLevel",
    "History",
    "IOBinding",
    "InferenceSession",
    "Jitted",
    "KernelProfile",
    "LanguageModel",
    "Metrics",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutputCheck",
    "RunOptions",
    "SessionOptions",
    "Stream",
    "TensorInfo",
    "Tracer",
    "Trainer",
    "Tree",
    "TuneProgress",
    "TuneResult",
    "TunedKernel",
    "VerifyResult",
    "WeightInfo",
    "__version__",
    "autoschedule",
    "bench",
    "checkpoint",
    "closure",
    "compile",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "export_records",
    "fft",
    "fori_loop",
    "function",
    "get_available_providers",
    "get_device",
    "grad",
    "gradient",
    "hessian",
    "hvp",
    "import_records",
    "inspect",
    "install_as_onnxruntime",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "kernel",
    "linalg",
    "load",
    "load_library",
    "missing_gradients",
    "precision",
    "quantize",
    "random",
    "scan",
    "set_default_logger_severity",
    "stop_gradient",
    "switch",
    "train",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
    "tune",
    "value_and_grad",
    "verify",
    "vjp",
    "vmap",
    "while_loop",
    "with_batch_axis",
    "with_image_input",
]
__all__ += _ops.__all__
