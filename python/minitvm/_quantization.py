"""Quantization. docs/quantization.md has more."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np

from minitvm import _core
from minitvm._api import Model, load
from minitvm._core import Error, Graph, QuantizationParams, QuantizationReport
from minitvm._options import Dims, Names, Shapes, compile_options, filled
from minitvm._precision_config import type_name
from minitvm._training import Data

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

Mode: TypeAlias = Literal["static", "dynamic", "qat", "weight-only"]


class Settings(TypedDict, total=False):
    """docs/quantization.md gives the meanings and defaults."""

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
        filled(config.train, **taken("loss", "lr"))
        filled(config.fit, **taken("epochs", "batch_size", "image_mean", "image_std"))
        if "dtype" in rest:
            rest["dtype"] = type_name(rest["dtype"])
        names = rest.get("keep_float", ())
        rest["keep_float"] = {names} if isinstance(names, str) else set(names)
        self._native = _core.Quantization(filled(config, **rest))

    def quantize(self, model: Model, data: Data | None = None) -> QuantizationReport:
        """The quantized model, as `graph`, with everything measured."""
        return self._native.quantize(load(model), data)

    def convert_graph(self, model: Model, data: Data | None = None) -> Graph:
        """The same without the report, and so quicker. Raises if `max_drop` cannot be met."""
        return self._native.convert_graph(load(model), data)

    def post_training_quantize(self, model: Model, data: Data | None = None) -> Graph:
        """As `convert_graph`, but it never trains."""
        return self._native.post_training_quantize(load(model), data)

    def quantization_aware_training_prepare(self, model: Model, data: Data) -> Graph:
        """A model that rounds as the quantized one would, and that a `Trainer` can train."""
        return self._native.prepare(load(model), data)

    @staticmethod
    def quantization_aware_training_convert(prepared: Model) -> Graph:
        """The quantized model for one that was prepared, and perhaps trained."""
        return _core.Quantization.convert(load(prepared))

    def calibrate_tensor(self, values: ArrayLike) -> QuantizationParams:
        """The scale, zero point, minimum and maximum that an activation like this would get."""
        return self._native.calibrate_tensor(np.asarray(values, np.float32))

    @staticmethod
    def quantize_tensor(values: ArrayLike, params: QuantizationParams) -> NDArray[Any]:
        """Halves round to even, and the result saturates."""
        return _core.Quantization.quantize_tensor(np.asarray(values, np.float32), params)

    @staticmethod
    def dequantize_tensor(integers: ArrayLike, params: QuantizationParams) -> NDArray[Any]:
        """As float32. The integers have the type that `params` names."""
        return _core.Quantization.dequantize_tensor(np.asarray(integers), params)


def quantize(
    model: Model,
    data: Data | None = None,
    mode: Mode = "static",
    max_drop: float | None = None,
    **settings: Unpack[Settings],
) -> Graph:
    """The model with its products and convolutions in integers, as standard ONNX.

    `data` is a dict of arrays or a path; "dynamic" and "weight-only" need none. Under `max_drop`,
    the fewest layers stay float that keep the loss within so many points of accuracy, or without
    labels of agreement. `precision.Quantization.quantize` gives a report too.
    """
    return Quantization(mode, max_drop, **settings).convert_graph(model, data)
