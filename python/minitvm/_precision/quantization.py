"""Quantizing models and arrays, as docs/quantization.md describes it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from minitvm import _core
from minitvm._common.keywords import DEFAULT, takes
from minitvm._common.loading import Model, load
from minitvm._common.types import Data
from minitvm._core import Graph, QuantizationParams, QuantizationReport

if TYPE_CHECKING:
    from minitvm._core import _keywords as typed

Mode: TypeAlias = Literal["static", "dynamic", "qat", "weight-only"]


class Quantization:
    """Quantizes models, and single arrays, by one set of settings."""

    @takes(_core.QuantizationConfig)
    def __init__(
        self,
        mode: Mode = DEFAULT,
        max_drop: float | None = DEFAULT,
        **settings: Unpack[typed.Quantization],
    ) -> None:
        config = _core.QuantizationConfig({**settings, "mode": mode, "max_drop": max_drop})
        self._native = _core.Quantization(config)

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


@takes(_core.QuantizationConfig)
def quantize(
    model: Model,
    data: Data | None = None,
    mode: Mode = DEFAULT,
    max_drop: float | None = DEFAULT,
    **settings: Unpack[typed.Quantize],
) -> Graph:
    """Returns the model with its products and convolutions in integers, as standard ONNX.

    `data` is a dict of arrays or a path; "dynamic" and "weight-only" need none. `max_drop` is the
    most percentage points of accuracy that may be lost, and as few layers as possible stay float to
    meet it. If the data has no labels, agreement with the float model stands in for accuracy.
    `precision.Quantization.quantize` gives a report too.
    """
    return Quantization(mode, max_drop, **settings).convert_graph(model, data)
