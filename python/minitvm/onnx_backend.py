"""MiniTVM as an `onnx.backend.base.Backend`. The module itself can be used as one too."""

from minitvm._onnx.backend import Backend, BackendRep

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
