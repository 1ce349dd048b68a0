"""Loading, compiling, checking and differentiating models."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, runtime_checkable

from minitvm import _core
from minitvm._core import BenchResult, Error, Executable, Graph, VerifyResult
from minitvm._options import (
    Dims,
    Names,
    Path,
    Shapes,
    as_count,
    as_dims,
    as_names,
    as_shapes,
    compile_options,
    thread_count,
)
from minitvm._precision_config import Precision, native_config

if TYPE_CHECKING:
    from minitvm._core import _Array
    from minitvm.autoschedule import ScheduleConfig


@runtime_checkable
class ModelProto(Protocol):
    """As much of `onnx.ModelProto` as is used, so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Model: TypeAlias = Graph | Path | bytes | bytearray | memoryview | ModelProto
Mode: TypeAlias = Literal["reverse", "forward", "hvp"]
Stage: TypeAlias = Literal["graph", "optimized", "kernels", "loops", "llvm", "asm", "html"]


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
    `shapes` fixes inputs' shapes and `dims` named sizes. The code takes any value of the rest.
    `precision` is "fp32", "fp16", "bf16", "auto", "measured", "int8" or a `PrecisionConfig`.

    What `tune` recorded, in the cache or in `database`, is used unless `tuned` is false.
    `schedules`, by the keys of their kernels, outrank it. Without `winograd`, 3x3 convolutions are
    slower, but round less and keep an infinity or NaN to the outputs that depend on it.
    """
    options = compile_options(threads, shapes, dims, target, database, tuned, schedules, winograd)
    return _core.compile(in_precision(model, precision, options), options)


def load_library(path: Path, threads: int | None = None) -> Executable:
    """Opens a library that `Executable.save` or `minitvm compile` wrote."""
    return _core.load_library(path, thread_count(threads))


def bench(
    model: Model | Executable,
    inputs: Mapping[str, _Array] | None = None,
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
    inputs: Mapping[str, _Array] | None = None,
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
    """The model at one stage on its way to machine code, as text.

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
    """A graph that gives the model's outputs, and then `grad_X` for each X in `wrt`.

    `wrt` names inputs and weights, by default every float input. What is differentiated is the sum
    of all elements of the outputs in `of`, by default the first.

    The other modes take an input `tangent_X` for each X. "forward" gives `tangent_Y` for each Y in
    `of` in place of the gradients, and "hvp" gives Hessian-vector products, `hvp_X`, after them.

    With `memory_limit`, in bytes, values are recomputed so that a run on `target` needs no more
    beside its inputs, outputs and weights. `shapes` or `dims` must then fix every size.
    """
    options = compile_options(None, shapes, dims, target)
    limit = None if memory_limit is None else as_count(memory_limit, "memory_limit")
    config = native_config(precision)
    config.master_weights = True
    graph = _core.in_precision(load(model), config, options, {})
    return _core.gradient(graph, as_names(wrt, "wrt"), as_names(of, "of"), mode, options, limit)


def missing_gradients(model: Model, wrt: Names | None = None, of: Names | None = None) -> list[str]:
    """Every operation that keeps `gradient` from working, with the node that it came from."""
    return _core.missing_gradients(load(model), as_names(wrt, "wrt"), as_names(of, "of"))


def in_precision(
    model: Model,
    precision: Precision,
    options: _core.CompileOptions,
    sample: Mapping[str, _Array] | None = None,
) -> Graph:
    return _core.in_precision(load(model), native_config(precision), options, sample or {})
