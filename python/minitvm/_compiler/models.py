"""Compiling, timing, checking, inspecting and differentiating models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from minitvm import _core
from minitvm._common.arguments import (
    as_count,
    as_dims,
    as_names,
    as_shapes,
    compile_options,
    thread_count,
)
from minitvm._common.loading import Model, load
from minitvm._common.types import Dims, NamedArrays, Names, Path, Shapes
from minitvm._core import BenchResult, Error, Executable, Graph, VerifyResult
from minitvm._core.autoschedule import ScheduleConfig
from minitvm._precision.config import Precision, in_precision, native_config

Mode: TypeAlias = Literal["reverse", "forward", "hvp"]
Stage: TypeAlias = Literal["graph", "optimized", "kernels", "loops", "llvm", "asm", "html"]


def compile(
    model: Model,
    *,
    threads: int | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    target: str = "native",
    precision: Precision = "fp32",
    database: Path | None = None,
    tuned: bool = True,
    schedules: Mapping[str, ScheduleConfig] | None = None,
    winograd: bool = True,
) -> Executable:
    """Compiles a graph, or anything that `load` takes.

    `threads` is by default every core that the process may use; results do not depend on it.
    `shapes` fixes inputs' shapes and `dims` named sizes. Other sizes may vary at run time.
    `precision` is "fp32", "fp16", "bf16", "auto", "measured", "int8" or a `PrecisionConfig`.

    The schedules that `tune` recorded, in the cache or in `database`, are used unless `tuned` is
    false. `schedules` maps kernels' keys to schedules that override those. Without `winograd`, 3x3
    convolutions are slower, but round less and confine an infinity or NaN to the outputs that
    depend on it.
    """
    options = compile_options(threads, shapes, dims, target, database, tuned, schedules, winograd)
    return _core.compile(in_precision(model, precision, options), options)


def load_library(path: Path, threads: int | None = None) -> Executable:
    """Opens a library that `Executable.save` or `minitvm compile` wrote."""
    return _core.load_library(path, thread_count(threads))


def bench(
    model: Model | Executable,
    inputs: NamedArrays | None = None,
    *,
    profile: bool = False,
    seconds: float = 1.0,
    threads: int | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    target: str = "native",
    precision: Precision = "fp32",
    database: Path | None = None,
) -> BenchResult:
    """Times a model for about `seconds`, and with `profile` each of its kernels.

    Inputs that are not given are generated. For an `Executable`, which is already compiled,
    `shapes` and `dims` choose their sizes.
    """
    given = {} if inputs is None else inputs
    if not isinstance(model, Executable):
        options = compile_options(threads, shapes, dims, target, database)
        model = _core.compile(in_precision(model, precision, options, given), options)
        shapes = dims = None
    elif threads is not None or target != "native":
        raise Error("threads and target cannot change an executable that is already compiled")
    elif precision != "fp32":
        raise Error("precision cannot change an executable that is already compiled")
    elif database is not None:
        raise Error("database cannot change an executable that is already compiled")
    return _core.bench(model, given, as_shapes(shapes), as_dims(dims), seconds, profile)


def verify(
    model: Model,
    inputs: NamedArrays | None = None,
    *,
    expect: Path | None = None,
    threads: int | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    target: str = "native",
    precision: Precision = "fp32",
    database: Path | None = None,
) -> VerifyResult:
    """Checks compiled code against the reference evaluator, on given or generated inputs.

    With `expect` it is checked against the ONNX `test_data_set_*` folders there instead.
    A mismatch does not raise: it makes the result false.
    """
    options = compile_options(threads, shapes, dims, target, database)
    given = {} if inputs is None else inputs
    return _core.verify(load(model), options, given, expect, native_config(precision))


def inspect(
    model: Model,
    stage: Stage = "graph",
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    target: str = "native",
    precision: Precision = "fp32",
    threads: int | None = None,
    database: Path | None = None,
) -> str:
    """Returns the model at one stage on its way to machine code, as text.

    "html" gives a page with its kernels, their schedules and times, and its memory plan.
    """
    options = compile_options(threads, shapes, dims, target, database)
    return _core.inspect(in_precision(model, precision, options), stage, options)


def gradient(
    model: Model,
    wrt: Names | None = None,
    of: Names | None = None,
    *,
    mode: Mode = "reverse",
    memory_limit: int | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    target: str = "native",
    precision: Precision = "fp32",
) -> Graph:
    """Returns a graph that gives the model's outputs, and then `grad_X` for each X in `wrt`.

    `wrt` names inputs and weights, by default every float input. The function to differentiate is
    the sum of all elements of the outputs in `of`, by default the first output.

    The other modes take an input `tangent_X` for each X. "forward" gives `tangent_Y` for each Y in
    `of` in place of the gradients, and "hvp" gives Hessian-vector products, `hvp_X`, after them.

    With `memory_limit`, in bytes, values are recomputed so that a run on `target` needs at most
    that much beside its inputs, outputs and weights. `shapes` or `dims` must then fix every size.
    """
    options = compile_options(None, shapes, dims, target)
    limit = None if memory_limit is None else as_count(memory_limit, "memory_limit")
    config = native_config(precision)
    config.master_weights = True
    graph = _core.in_precision(load(model), config, options, {})
    return _core.gradient(graph, as_names(wrt, "wrt"), as_names(of, "of"), mode, options, limit)


def missing_gradients(model: Model, wrt: Names | None = None, of: Names | None = None) -> list[str]:
    """Lists each operation on the path that has no derivative, with the node that it came from."""
    return _core.missing_gradients(load(model), as_names(wrt, "wrt"), as_names(of, "of"))
