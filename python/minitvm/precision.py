"""Rewrites a float32 graph to hold some values in float16, bfloat16 or integers."""

from minitvm._converter import MixedPrecisionConverter
from minitvm._core import (
    NodePrecision,
    PrecisionPolicy,
    QuantizationFigures,
    QuantizationParams,
    QuantizationReport,
    QuantizedLayer,
)
from minitvm._mixed_training import AutoMixedPrecision, LossScaler
from minitvm._precision_config import PrecisionConfig
from minitvm._quantization import Quantization

__all__ = [
    "AutoMixedPrecision",
    "LossScaler",
    "MixedPrecisionConverter",
    "NodePrecision",
    "PrecisionConfig",
    "PrecisionPolicy",
    "Quantization",
    "QuantizationFigures",
    "QuantizationParams",
    "QuantizationReport",
    "QuantizedLayer",
]
