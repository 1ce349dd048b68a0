"""Tuning models, and defining kernels by hand."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Literal

from minitvm import _core
from minitvm._common.arguments import (
    as_count,
    compile_options,
)
from minitvm._common.loading import Model
from minitvm._common.types import Array, Dims, Path, Shapes
from minitvm._core import Error, TuneProgress, TuneResult
from minitvm._core.autoschedule import Kernel, SearchAlgorithm
from minitvm._precision.config import Precision, in_precision


def tune(
    model: Model,
    budget: float = 60,
    algorithm: str | SearchAlgorithm = "auto",
    *,
    trials: int | None = None,
    effort: Literal["none", "quick", "full"] = "full",
    seed: int = 42,
    options: Mapping[str, str | float] | None = None,
    threads: int | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    target: str = "native",
    precision: Precision = "fp32",
    database: Path | None = None,
    winograd: bool = True,
    distributed: bool = False,
    on_progress: Callable[[TuneProgress], object] | None = None,
    log: Callable[[str], object] | None = None,
) -> TuneResult:
    """Searches for faster schedules, for `budget` seconds and at most `trials` candidates.

    Later compiles with the same `target`, `threads` and `database` use what proved faster. `dims`
    gives the values at which named sizes are tuned; the model still takes any. `options` holds the
    algorithm's parameters, and "repeats". After Ctrl-C, the next call resumes the search. With
    `distributed`, the ranks that mpirun started share the work.
    """
    if not isinstance(budget, Real):
        raise Error(f"budget must be a number of seconds, not {budget!r}")
    if not isinstance(algorithm, str | SearchAlgorithm):
        raise Error(f"algorithm must be a name or a SearchAlgorithm, not {algorithm!r}")
    model_options = compile_options(threads, shapes, dims, target, database, winograd=winograd)
    return _core.tune(
        in_precision(model, precision, model_options),
        model_options,
        float(budget),
        None if trials is None else as_count(trials, "trials"),
        algorithm,
        effort,
        as_count(seed, "seed", bits=64),
        dict(options or {}),
        bool(distributed),
        on_progress,
        log,
    )


def export_records(path: Path, database: Path | None = None) -> None:
    """Writes every tuning record as JSON."""
    _core.export_records(path, database or "")


def import_records(path: Path, database: Path | None = None) -> int:
    """Adds the records that `export_records` wrote, and returns how many were new."""
    return _core.import_records(path, database or "")


def kernel(definition: str, /, **constants: Array) -> Kernel:
    """Defines a kernel in index notation. `constants` are arrays that are compiled into it.

    product = mt.kernel("input A: float32[M, 64]; C[i, j] += A[i, k] * W[k, j]", W=w)
    [c] = product(a)
    by_hand = product.compile(ScheduleConfig().parallel("i").vectorize("j", 8))
    """
    return Kernel(definition, constants)


def kernels_of(
    model: Model,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    target: str = "native",
    precision: Precision = "fp32",
) -> list[Kernel]:
    """Lists the distinct kernels that `compile` makes of a model."""
    options = compile_options(None, shapes, dims, target)
    return _core.kernels_of(in_precision(model, precision, options), options)
