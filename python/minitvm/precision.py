"""Rewrites a float32 graph to hold some values in float16, bfloat16 or integers."""

from minitvm._core import (
    MeasuredLayer,
    MeasuredPoint,
    MeasuredReport,
    NodePrecision,
    PrecisionPolicy,
    QuantizationFigures,
    QuantizationParams,
    QuantizationReport,
    QuantizedLayer,
)
from minitvm._precision.config import PrecisionConfig
from minitvm._precision.converter import MixedPrecisionConverter
from minitvm._precision.measuring import measure
from minitvm._precision.quantization import Quantization
from minitvm._train.loss_scaling import LossScaler
from minitvm._train.trainer import AutoMixedPrecision

__all__ = [
    "AutoMixedPrecision",
    "LossScaler",
    "MeasuredLayer",
    "MeasuredPoint",
    "MeasuredReport",
    "MixedPrecisionConverter",
    "NodePrecision",
    "PrecisionConfig",
    "PrecisionPolicy",
    "Quantization",
    "QuantizationFigures",
    "QuantizationParams",
    "QuantizationReport",
    "QuantizedLayer",
    "measure",
]
