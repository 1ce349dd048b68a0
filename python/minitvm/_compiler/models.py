"""Compiling, timing, checking, inspecting and differentiating models."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias, Unpack

from minitvm import _core
from minitvm._common.keywords import keywords_of, takes, thread_count
from minitvm._common.loading import Model, load
from minitvm._common.types import NamedArrays, Names, Path
from minitvm._core import BenchResult, CompileOptions, Error, Executable, Graph, VerifyResult
from minitvm._precision.config import Precision, in_precision, native_config

if TYPE_CHECKING:
    from minitvm._core import _keywords as typed

Mode: TypeAlias = Literal["reverse", "forward", "hvp", "jacobian", "hessian"]
Stage: TypeAlias = Literal["graph", "optimized", "kernels", "loops", "llvm", "asm", "html"]


@takes(CompileOptions, _core.StateOptions)
def compile(
    model: Model, *, precision: Precision = "fp32", **options: Unpack[typed.Compile]
) -> Executable:
    """Compiles a graph, or anything that `load` takes.

    `precision` is "fp32", "fp16", "bf16", "auto", "measured", "int8" or a `PrecisionConfig`. Sizes
    that `shapes` and `dims` do not fix may vary at run time. Results do not depend on `threads`.
    With `state`, `Executable.stream` runs the model and keeps those inputs from run to run.
    """
    native = CompileOptions(options)
    state = _core.StateOptions(options)
    return _core.compile(in_precision(model, precision, native), native, state)


def with_image_input(
    model: Model, *, mean: Iterable[float] = (), std: Iterable[float] = (), input: str = ""
) -> Graph:
    """Makes a model take uint8 pictures as [batch, height, width, channels], of any size.

    They are stretched to the size that the model fixes, scaled to the range 0 to 1, and become
    `(pixel - mean) / std`. `input` is needed only if several inputs could take pictures.
    """
    return _core.with_image_input(load(model), [*map(float, mean)], [*map(float, std)], input)


def with_batch_axis(
    model: Model, size: int | str = "batch", *, shared: Iterable[str] = ()
) -> Graph:
    """Gives a model's inputs and outputs a new first axis, along which it runs on each example.

    `size` is a number, or a name for a run-time size. The `shared` inputs keep their shapes.
    """
    names = [shared] if isinstance(shared, str) else list(shared)
    return _core.tracing.vmap_graph(load(model), size, names)


def load_library(path: Path, threads: int | None = None, *, variant: str = "") -> Executable:
    """Opens a shared library that `Executable.save` or `minitvm compile` wrote.

    A portable one runs the named `variant`, or by default the best for this processor.
    """
    return _core.load_library(path, thread_count(threads), variant)


@takes(_core.BenchOptions, CompileOptions, _core.StateOptions)
def bench(
    model: Model | Executable,
    inputs: NamedArrays | None = None,
    *,
    precision: Precision = "fp32",
    **options: Unpack[typed.Bench],
) -> BenchResult:
    """Times a model for about `seconds`, and with `profile` each of its kernels.

    Inputs that are not given are generated. For an `Executable`, which is already compiled,
    `shapes` and `dims` choose their sizes.
    """
    given = {} if inputs is None else inputs
    if not isinstance(model, Executable):
        native = CompileOptions(options)
        state = _core.StateOptions(options)
        executable = _core.compile(in_precision(model, precision, native, given), native, state)
        return _core.bench(
            executable, given, _core.BenchOptions({**options, "shapes": None, "dims": None})
        )
    for name, value in {**options, "precision": precision}.items():
        if name not in keywords_of(_core.BenchOptions) and value not in (
            None,
            keywords_of(bench)[name].value,
        ):
            raise Error(f"{name} cannot change an executable that is already compiled")
    return _core.bench(model, given, _core.BenchOptions(options))


@takes(_core.VerifyOptions, CompileOptions)
def verify(
    model: Model,
    inputs: NamedArrays | None = None,
    *,
    precision: Precision = "fp32",
    **options: Unpack[typed.Verify],
) -> VerifyResult:
    """Checks compiled code against the reference evaluator, on given or generated inputs.

    A mismatch does not raise: it makes the result false.
    """
    given = {} if inputs is None else inputs
    native = _core.VerifyOptions(options), CompileOptions(options), native_config(precision)
    return _core.verify(load(model), given, *native)


@takes(CompileOptions, _core.StateOptions)
def inspect(
    model: Model,
    stage: Stage = "graph",
    *,
    precision: Precision = "fp32",
    **options: Unpack[typed.Inspect],
) -> str:
    """Returns the model at one stage on its way to machine code, as text.

    "html" gives a page with its kernels, their schedules and times, and its memory plan.
    """
    native = CompileOptions(options)
    state = _core.StateOptions(options)
    name = pathlib.Path(model).name if isinstance(model, str | os.PathLike) else ""
    return _core.inspect(in_precision(model, precision, native), stage, native, state, name)


@takes(_core.GradientOptions, CompileOptions)
def gradient(
    model: Model,
    wrt: Names | None = None,
    of: Names | None = None,
    *,
    mode: Mode = "reverse",
    precision: Precision = "fp32",
    **options: Unpack[typed.Gradient],
) -> Graph:
    """Returns a graph that gives the model's outputs, and then `grad_X` for each X in `wrt`.

    `wrt` names inputs and weights, by default every float input. The function to differentiate is
    the sum of all elements of the outputs in `of`, by default the first output.

    "jacobian" gives `jacobian_Y_X` in place of the gradients, and "hessian" gives `hessian_X_Z`
    after them.

    The other modes take an input `tangent_X` for each X. "forward" gives `tangent_Y` for each Y in
    `of` in place of the gradients, and "hvp" gives Hessian-vector products, `hvp_X`, after them.

    With `memory_limit`, in bytes, values are recomputed so that a run on `target` needs at most
    that much beside its inputs, outputs and weights. `shapes` or `dims` must then fix every size.
    """
    native = _core.GradientOptions({**options, **_chosen_names(wrt=wrt, of=of)})
    compile_options = CompileOptions(options)
    config = native_config(precision)
    config.master_weights = True
    graph = _core.in_precision(load(model), config, compile_options, {})
    return _core.gradient(graph, mode, native, compile_options)


def missing_gradients(model: Model, wrt: Names | None = None, of: Names | None = None) -> list[str]:
    """Lists each operation on the path that has no derivative, with the node that it came from."""
    return _core.missing_gradients(
        load(model), _core.GradientOptions(_chosen_names(wrt=wrt, of=of))
    )


def _chosen_names(**arguments: Names | None) -> dict[str, list[str]]:
    """Refuses an empty list of names, which C++ would take to mean the default."""
    chosen = {}
    for what, names in arguments.items():
        if names is None:
            continue
        chosen[what] = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        if not chosen[what] or not all(isinstance(name, str) for name in chosen[what]):
            raise Error(f"{what} must be a name or a list of one or more names, not {names!r}")
    return chosen
