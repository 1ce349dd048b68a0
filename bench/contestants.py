"""Each runtime at its best settings. Each is imported only in the process that times it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

THREADS = 2

Feed = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]
Contestant = Callable[..., Run]  # takes a model and a feed; those here, a thread count too


def minitvm(model: Path, feed: Feed, threads: int = THREADS, **options: Any) -> Run:
    import minitvm as mt

    # No shapes are given, so a model with dynamic dimensions is compiled for any size.
    executable = mt.compile(str(model), threads=threads, **options)
    return lambda: executable.run(feed)


def minitvm_fixed(model: Path, feed: Feed, threads: int = THREADS) -> Run:
    import minitvm as mt

    shapes = {name: array.shape for name, array in feed.items()}
    executable = mt.compile(str(model), threads=threads, shapes=shapes)
    return lambda: executable.run(feed)


def minitvm_library(library: Path, feed: Feed, threads: int = THREADS) -> Run:
    import minitvm as mt

    executable = mt.load_library(library, threads)
    return lambda: executable.run(feed)


def onnx_runtime(model: Path, feed: Feed, threads: int = THREADS) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def openvino(model: Path, feed: Feed, threads: int = THREADS) -> Run:
    """OpenVINO is held to float32 here, so that it computes what the other contestants do."""
    return _openvino(model, feed, threads, {"INFERENCE_PRECISION_HINT": "f32"})


def openvino_default(model: Path, feed: Feed, threads: int = THREADS) -> Run:
    """By default OpenVINO computes in bfloat16 on a processor that has instructions for it."""
    return _openvino(model, feed, threads, {})


def _openvino(model: Path, feed: Feed, threads: int, precision: dict[str, str]) -> Run:
    import openvino as ov

    core = ov.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in feed.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, **precision}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def numpy_product(_model: Path, feed: Feed, threads: int = THREADS) -> Run:
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    a, b = feed.values()
    product = a @ b
    return lambda: [np.matmul(a, b, out=product)]
