"""Tuning models, and defining kernels by hand."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

from minitvm import _core
from minitvm._common.keywords import DEFAULT, takes
from minitvm._common.loading import Model
from minitvm._common.types import Array, Path
from minitvm._core import CompileOptions, Error, TuneProgress, TuneResult
from minitvm._core.autoschedule import Kernel, SearchAlgorithm
from minitvm._precision.config import Precision, in_precision

if TYPE_CHECKING:
    from minitvm._core import _keywords as typed


@takes(_core.TuneOptions)
def tune(
    model: Model,
    budget: float = DEFAULT,
    algorithm: str | SearchAlgorithm = DEFAULT,
    *,
    precision: Precision = "fp32",
    on_progress: Callable[[TuneProgress], object] | None = None,
    log: Callable[[str], object] | None = None,
    **settings: Unpack[typed.Tune],
) -> TuneResult:
    """Searches for faster schedules, for `budget` seconds and at most `trials` candidates.

    Later compiles with the same `target`, `threads` and `database` use what proved faster. `dims`
    gives the values at which named sizes are tuned; the model still takes any. After Ctrl-C, the
    next call resumes the search.
    """
    if not isinstance(budget, Real | None):
        raise Error(f"budget must be a number of seconds, not {budget!r}")
    if not isinstance(algorithm, str | SearchAlgorithm | None):
        raise Error(f"algorithm must be a name or a SearchAlgorithm, not {algorithm!r}")
    custom = algorithm if isinstance(algorithm, SearchAlgorithm) else None
    named = algorithm if custom is None else DEFAULT
    native = _core.TuneOptions({**settings, "budget": budget, "algorithm": named})
    graph = in_precision(model, precision, CompileOptions(settings))
    callbacks: tuple[Any, Any] = on_progress, log  # The extension ignores what they return.
    return _core.tune(graph, native, custom, *callbacks)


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


@takes(CompileOptions)
def kernels_of(
    model: Model, *, precision: Precision = "fp32", **options: Unpack[typed.KernelsOf]
) -> list[Kernel]:
    """Lists the distinct kernels that `compile` makes of a model."""
    native = CompileOptions(options)
    return _core.kernels_of(in_precision(model, precision, native), native)
