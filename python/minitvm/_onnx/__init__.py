"""The interfaces of ONNX Runtime and of `onnx.backend`, over compiled code."""
