"""Choosing each layer's arithmetic by measuring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from minitvm import _core
from minitvm._common.keywords import takes
from minitvm._common.loading import Model, load
from minitvm._common.types import NamedArrays
from minitvm._core import CompileOptions, MeasuredReport
from minitvm._precision.config import PrecisionConfig, native_config

if TYPE_CHECKING:
    from minitvm._core import _keywords as typed


@takes(CompileOptions)
def measure(
    model: Model,
    samples: NamedArrays | Sequence[NamedArrays],
    tolerance: float = 0.01,
    *,
    config: PrecisionConfig | None = None,
    **options: Unpack[typed.Measure],
) -> MeasuredReport:
    """Finds the fastest arithmetic for each layer that keeps the outputs within `tolerance`.

    `samples` is a list of runs' inputs, or arrays that hold the samples along their first axis.
    `config` may give lists and hints. The model to compile is the report's `graph`.
    """
    runs = [samples] if isinstance(samples, Mapping) else list(samples)
    settings = replace(config or PrecisionConfig(), samples=runs, tolerance=tolerance)
    return _core.measure_precision(load(model), native_config(settings), CompileOptions(options))
