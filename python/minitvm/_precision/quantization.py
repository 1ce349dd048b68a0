"""Quantizing models and arrays, as docs/quantization.md describes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from minitvm import _core
from minitvm._common.arguments import (
    compile_options,
    set_fields,
)
from minitvm._common.loading import Model, load
from minitvm._common.types import Data, Dims, Names, Shapes
from minitvm._core import Error, Graph, QuantizationParams, QuantizationReport
from minitvm._precision.config import type_name

Mode: TypeAlias = Literal["static", "dynamic", "qat", "weight-only"]


class Settings(TypedDict, total=False):
    """The keywords of `quantize`, whose meanings and defaults are in docs/quantization.md."""

    dtype: DTypeLike
    per_channel: bool
    symmetric_weights: bool
    symmetric_activations: bool
    unsigned_activations: bool
    weight_bits: int
    block_size: int
    calibration: Literal["minmax", "percentile", "entropy", "least-error"]
    percentile: float
    calibration_share: float
    bias_correction: bool
    smoothing: float
    keep_float: Names
    embeddings: bool
    prefer_size: bool
    loss: str | Graph
    lr: float
    epochs: int
    batch_size: int
    image_mean: Sequence[float]
    image_std: Sequence[float]
    threads: int | None
    shapes: Shapes
    dims: Dims
    target: str


class Quantization:
    """Quantizes models, and single arrays, by one set of settings."""

    def __init__(
        self, mode: Mode = "static", max_drop: float | None = None, **settings: Unpack[Settings]
    ) -> None:
        if unknown := sorted(set(settings) - set(Settings.__annotations__)):
            raise Error(f"there is no setting {unknown[0]!r}")
        rest: dict[str, Any] = {
            name: value
            for name, value in {**settings, "mode": mode, "max_drop": max_drop}.items()
            if value is not None
        }

        def taken(*names: str) -> dict[str, Any]:
            return {name: rest.pop(name) for name in names if name in rest}

        threads, shapes, dims = (rest.pop(name, None) for name in ("threads", "shapes", "dims"))
        options = compile_options(threads, shapes, dims, rest.pop("target", "native"))
        config = _core.QuantizationConfig(options)
        set_fields(config.train, **taken("loss", "lr"))
        set_fields(config.fit, **taken("epochs", "batch_size", "image_mean", "image_std"))
        if "dtype" in rest:
            rest["dtype"] = type_name(rest["dtype"])
        names = rest.get("keep_float", ())
        rest["keep_float"] = {names} if isinstance(names, str) else set(names)
        self._native = _core.Quantization(set_fields(config, **rest))

    def quantize(self, model: Model, data: Data | None = None) -> QuantizationReport:
        """Quantizes a model and measures the effect. The report's `graph` is the new model."""
        return self._native.quantize(load(model), data)

    def convert_graph(self, model: Model, data: Data | None = None) -> Graph:
        """Quantizes a model without a report, which is quicker. Raises if `max_drop` is missed."""
        return self._native.convert_graph(load(model), data)

    def post_training_quantize(self, model: Model, data: Data | None = None) -> Graph:
        """Quantizes a model as `convert_graph` does, but never trains it."""
        return self._native.post_training_quantize(load(model), data)

    def quantization_aware_training_prepare(self, model: Model, data: Data) -> Graph:
        """Returns a float model that rounds as the quantized one would, for a `Trainer`."""
        return self._native.prepare(load(model), data)

    @staticmethod
    def quantization_aware_training_convert(prepared: Model) -> Graph:
        """Quantizes a model that came from `quantization_aware_training_prepare`."""
        return _core.Quantization.convert(load(prepared))

    def calibrate_tensor(self, values: ArrayLike) -> QuantizationParams:
        """Returns the scale, zero point and range that an activation like this would get."""
        return self._native.calibrate_tensor(np.asarray(values, np.float32))

    @staticmethod
    def quantize_tensor(values: ArrayLike, params: QuantizationParams) -> NDArray[Any]:
        """Quantizes an array. Halves round to even, and the result saturates."""
        return _core.Quantization.quantize_tensor(np.asarray(values, np.float32), params)

    @staticmethod
    def dequantize_tensor(integers: ArrayLike, params: QuantizationParams) -> NDArray[Any]:
        """Turns integers of the type that `params` names back into float32."""
        return _core.Quantization.dequantize_tensor(np.asarray(integers), params)


def quantize(
    model: Model,
    data: Data | None = None,
    mode: Mode = "static",
    max_drop: float | None = None,
    **settings: Unpack[Settings],
) -> Graph:
    """Returns the model with its products and convolutions in integers, as standard ONNX.

    `data` is a dict of arrays or a path; "dynamic" and "weight-only" need none. `max_drop` is the
    most percentage points of accuracy that may be lost, and as few layers as possible stay float to
    meet it. If the data has no labels, agreement with the float model stands in for accuracy.
    `precision.Quantization.quantize` gives a report too.
    """
    return Quantization(mode, max_drop, **settings).convert_graph(model, data)
