"""Each contestant's own int8 quantizer, at the settings that its manual advises for x86."""

from collections.abc import Callable
from pathlib import Path

import calibration
import models
from contestants import Feed

TRANSFORMERS = ("minilm", "vit", "distilgpt2", "whisper", "swin")


def minitvm(file: Path, name: str) -> None:
    import minitvm as mt

    mt.quantize(models.path(name), calibration.samples(name)).save(file)


def openvino(file: Path, name: str) -> None:
    """By NNCF, which is OpenVINO's quantizer."""
    import nncf
    import openvino as ov

    runs = calibration.runs(name)
    kind = nncf.ModelType.TRANSFORMER if name.startswith(TRANSFORMERS) else None
    model = ov.Core().read_model(models.path(name))
    quantized = nncf.quantize(model, nncf.Dataset(runs), model_type=kind, subset_size=len(runs))
    ov.save_model(quantized, file, compress_to_fp16=False)


def onnx_runtime_static(file: Path, name: str) -> None:
    from onnxruntime import quantization as peer

    runs = iter(calibration.runs(name))

    class Reader(peer.CalibrationDataReader):
        def get_next(self) -> Feed | None:
            return next(runs, None)

    options = {"per_channel": True, "activation_type": peer.QuantType.QUInt8}
    source = _prepared_for_onnx_runtime(file, name, fuses=False)
    peer.quantize_static(source, file, Reader(), **options)
    source.unlink()


def onnx_runtime_dynamic(file: Path, name: str) -> None:
    from onnxruntime import quantization as peer

    source = _prepared_for_onnx_runtime(file, name, fuses=name.startswith(TRANSFORMERS))
    # Its integer convolutions with dynamic scales are slower than its float ones.
    kinds = ["MatMul", "Attention", "LSTM", "Gather", "EmbedLayerNormalization"]
    peer.quantize_dynamic(source, file, kinds, extra_options={"DefaultTensorType": 1})
    source.unlink()


def of_onnx_runtime(name: str) -> list[Callable[[Path, str], None]]:
    """Dynamic scales help only a model that is mostly matrix products."""
    has_products = name.startswith((*TRANSFORMERS, "lstm", "convnext"))
    return [onnx_runtime_static, *([onnx_runtime_dynamic] if has_products else [])]


def _prepared_for_onnx_runtime(file: Path, name: str, fuses: bool) -> Path:
    import onnx
    from onnxruntime import quantization as peer
    from onnxruntime.transformers import optimizer

    source = file.with_suffix(".source.onnx")
    if fuses:
        fused = optimizer.optimize_model(str(models.path(name)), opt_level=0)
        fused.save_model_to_file(str(source))
    else:
        onnx.save(onnx.load(models.path(name)), source)  # it cannot take external weights
        peer.quant_pre_process(source, source, skip_symbolic_shape=True)
    return source
