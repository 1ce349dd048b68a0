"""The `precision` argument that most functions take: a name, or a `PrecisionConfig`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from minitvm import _core
from minitvm._common.loading import Model, load
from minitvm._common.types import NamedArrays
from minitvm._core import Error, Graph, PrecisionPolicy

PrecisionName: TypeAlias = Literal["fp32", "fp16", "bf16", "auto", "measured", "int8"]

_DEFAULTS = _core.PrecisionConfig()


@dataclass
class PrecisionConfig:
    """The settings of mixed precision, which docs/precision.md explains.

    A type is given as "float32", "float16" or "bfloat16", or as a NumPy type.
    """

    policy: PrecisionPolicy = _DEFAULTS.policy
    narrow_type: DTypeLike = _DEFAULTS.narrow_type
    narrow_ops: set[str] = field(default_factory=lambda: _DEFAULTS.narrow_ops)
    wide_ops: set[str] = field(default_factory=lambda: _DEFAULTS.wide_ops)
    node_hints: dict[str, DTypeLike] = field(default_factory=dict)
    operation_hints: dict[str, DTypeLike] = field(default_factory=dict)
    master_weights: bool = _DEFAULTS.master_weights
    loss_scale: float = _DEFAULTS.loss_scale
    dynamic_loss_scale: bool = _DEFAULTS.dynamic_loss_scale
    target: str = "native"
    samples: Sequence[NamedArrays] = ()
    tolerance: float = _DEFAULTS.tolerance

    @staticmethod
    def named(name: PrecisionName) -> PrecisionConfig:
        """Returns the config that `precision=name` stands for."""
        known = _core.PrecisionConfig.named(name)
        return PrecisionConfig(known.policy, known.narrow_type)


Precision: TypeAlias = PrecisionName | PrecisionConfig


def type_name(dtype: DTypeLike) -> str:
    try:
        return dtype if isinstance(dtype, str) else np.dtype(dtype).name
    except TypeError:
        raise Error(f"{dtype!r} is not a data type") from None


def native_config(precision: Precision) -> _core.PrecisionConfig:
    if isinstance(precision, str):
        return _core.PrecisionConfig.named(precision)
    if not isinstance(precision, PrecisionConfig):
        raise Error(f"precision is a name or a PrecisionConfig, not {precision!r}")
    config = _core.PrecisionConfig()
    for name, value in vars(precision).items():
        try:
            if name == "samples":
                for sample in [value] if isinstance(value, Mapping) else value:
                    config.add_sample(sample)
            elif name == "target":
                config.set_target(value)
            elif name.endswith("_hints"):
                setattr(config, name, {key: type_name(each) for key, each in value.items()})
            elif name.endswith("_ops") and isinstance(value, str):
                raise TypeError
            else:
                setattr(config, name, type_name(value) if name == "narrow_type" else value)
        except (TypeError, AttributeError):
            raise Error(f"the config's {name} cannot be {value!r}") from None
    return config


def in_precision(
    model: Model,
    precision: Precision,
    options: _core.CompileOptions,
    sample: NamedArrays | None = None,
) -> Graph:
    """Loads a model and converts it. A precision that needs measuring is measured on `sample`."""
    return _core.in_precision(load(model), native_config(precision), options, sample or {})
