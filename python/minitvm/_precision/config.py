"""The `precision` argument that most functions take: a name, or a `PrecisionConfig`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from minitvm import _core
from minitvm._common.keywords import as_dataclass, describe, keywords_of
from minitvm._common.loading import Model, load
from minitvm._common.types import NamedArrays
from minitvm._core import Error, Graph

if TYPE_CHECKING:
    from minitvm._core._keywords import PrecisionFields
else:
    PrecisionFields = as_dataclass(_core.PrecisionConfig)

PrecisionName: TypeAlias = Literal["fp32", "fp16", "bf16", "auto", "measured", "int8"]


@dataclass
class PrecisionConfig(PrecisionFields):
    """The settings of mixed precision, which docs/precision.md explains.

    A type is given as "float32", "float16" or "bfloat16", or as a NumPy type.
    """

    @staticmethod
    def named(name: PrecisionName) -> PrecisionConfig:
        """Returns the config that `precision=name` stands for."""
        fields = describe(_core.PrecisionConfig.named(name))
        return PrecisionConfig(**{field: each.value for field, each in fields.items()})


Precision: TypeAlias = PrecisionName | PrecisionConfig


def native_config(precision: Precision) -> _core.PrecisionConfig:
    if isinstance(precision, str):
        return _core.PrecisionConfig.named(precision)
    if not isinstance(precision, PrecisionConfig):
        raise Error(f"precision is a name or a PrecisionConfig, not {precision!r}")
    fields = vars(precision)
    known = keywords_of(_core.PrecisionConfig)
    _core.expect_known_keywords(fields, known)
    for name, value in fields.items():
        # A keyword may be one name, but these fields are sets that users go on to change.
        if isinstance(known[name].value, set) and isinstance(value, str):
            raise Error(f"the config's {name} cannot be {value!r}")
    return _core.PrecisionConfig(fields)


def in_precision(
    model: Model,
    precision: Precision,
    options: _core.CompileOptions,
    sample: NamedArrays | None = None,
) -> Graph:
    """Loads a model and converts it. A precision that needs measuring is measured on `sample`."""
    return _core.in_precision(load(model), native_config(precision), options, sample or {})
