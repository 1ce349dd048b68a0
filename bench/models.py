"""Fetches or exports the benchmark's models, each only when it is missing.

Usage: models.py [NAME...], with the Python that setup.sh prints.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "minitvm-dev/models"
IMAGE_SHAPE = (1, 3, 224, 224)
TOKENS = 128
CACHED_TOKENS = 64
TOLERANCE = 1e-4

TIMM_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "vit_tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "minilm": f"MiniLM-L6, {TOKENS} tokens",
    "vit_tiny": "ViT-tiny",
    "distilgpt2_prompt": f"DistilGPT2, {CACHED_TOKENS} tokens",
    "whisper_encoder": "Whisper-tiny encoder",
    "lstm": "2-layer BiLSTM, 256 wide, 64 steps",
}
SEQUENCE_SHAPES = {"whisper_encoder": (1, 80, 3000), "lstm": (64, 1, 256)}
NAMES = list(TITLES)
# Architectures that no rule was written for, by timm's names.
OTHERS = {
    "efficientnet_b0": "EfficientNet-B0",
    "regnety_004": "RegNetY-400MF",
    "densenet121": "DenseNet-121",
    "convnext_tiny": "ConvNeXt-tiny",
    "swin_tiny_patch4_window7_224": "Swin-tiny",
}
TITLES |= OTHERS
TIMM_NAMES |= {name: name for name in OTHERS}
# A decoding step, which precision.py measures.
DECODER = "distilgpt2"
TITLES[DECODER] = f"DistilGPT2, one token after {CACHED_TOKENS}"
TITLES["piper"] = "Piper, ljspeech-medium"
TITLES |= {"kokoro": "Kokoro", "kokoro_int8": "Kokoro, its published int8"}
# These are fetched as their makers exported them.
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "kokoro_int8": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
}
DECODER_LAYERS, DECODER_HEADS, DECODER_HEAD_WIDTH = 6, 12, 64
CACHE_NAMES = [f"{part}_{i}" for i in range(DECODER_LAYERS) for part in ("key", "value")]
EXPORTERS = ("dynamo", "legacy")


def path(name: str, exporter: str = "dynamo") -> Path:
    return FOLDER / (f"{name}.{exporter}.onnx" if name in TIMM_NAMES else f"{name}.onnx")


def name_of(model: Path) -> str:
    return model.name.partition(".")[0]


def title(name: str) -> str:
    return TITLES[name] + (" (random weights)" if _random_marker(name).exists() else "")


def inputs(name: str) -> dict[str, np.ndarray]:
    """Seeded inputs at the size that the model is measured at."""
    rng = np.random.default_rng(0)
    if name in TIMM_NAMES:
        return {"input": rng.standard_normal(IMAGE_SHAPE, np.float32)}
    if name in SEQUENCE_SHAPES:
        return {"input": rng.standard_normal(SEQUENCE_SHAPES[name], np.float32)}
    if name == "distilgpt2_prompt":
        return {"input_ids": rng.integers(1000, 30000, (1, CACHED_TOKENS), np.int64)}
    if name == DECODER:
        return decoder_inputs(1, 1, CACHED_TOKENS)
    return tokens(1, TOKENS)


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length), np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def decoder_inputs(batch: int, tokens: int, cached: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    size = (batch, DECODER_HEADS, cached, DECODER_HEAD_WIDTH)
    return {
        "input_ids": rng.integers(1000, 30000, (batch, tokens), np.int64),
        "attention_mask": np.ones((batch, cached + tokens), np.int64),
        **{f"past_{name}": rng.standard_normal(size, np.float32) for name in CACHE_NAMES},
    }


def module(name: str) -> torch.nn.Module:
    """In PyTorch: `inputs` by position give the first output."""
    return _create(name) if name in TIMM_NAMES else _sequence_model(name)


def decoder() -> torch.nn.Module:
    """DistilGPT2 in PyTorch: `decoder_inputs` by position give the logits and the longer cache."""
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

        def forward(
            self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor
        ) -> tuple[torch.Tensor, ...]:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = self.model(ids, cache, attention_mask=mask).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    return Step().eval()


def check(
    what: str, actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float = TOLERANCE
) -> float:
    """Returns the largest error as a share of the largest output, and stops if it is too large."""
    if [a.shape for a in actual] != [e.shape for e in expected]:
        raise SystemExit(f"{what}: the outputs have the wrong shapes")
    errors = [np.abs(a - e).max() / np.abs(e).max() for a, e in zip(actual, expected, strict=True)]
    error = float(np.max(errors))
    if not error < tolerance:  # written so that NaN fails
        raise SystemExit(f"{what}: off by {error:.1e} of the largest output")
    return error


def fetch(name: str) -> None:
    """Makes sure that all of the model's files exist."""
    if name == DECODER:
        if not path(name).exists():
            _export_decoder()
    elif name in PUBLISHED:
        if not path(name).exists():
            _download(*PUBLISHED[name], path(name))
    elif name not in TIMM_NAMES:
        if not path(name).exists():
            _export(path(name), _sequence_model(name), inputs(name), dynamo=name != "lstm")
    elif name in OTHERS:
        if not path(name).exists():
            _export(path(name), _create(name), inputs(name), dynamo=True)
    elif not all(path(name, exporter).exists() for exporter in EXPORTERS):
        # Both are written again, so that they always hold the same weights.
        module = _create(name)
        for exporter in EXPORTERS:
            dynamo = exporter == "dynamo"
            _export(
                path(name, exporter), module, inputs(name), output_names=["output"], dynamo=dynamo
            )


def _random_marker(name: str) -> Path:
    return FOLDER / f"{name}.random-weights"


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields where to write `target`, which appears whole, after its external weights."""
    print(f"Preparing {target}", file=sys.stderr)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        yield Path(folder) / target.name
        for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == target.name):
            file.replace(FOLDER / file.name)


def _download(repository: str, source: str, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    with staged(target) as file:
        shutil.copyfile(hf_hub_download(repository, source), file)


def _create(name: str) -> torch.nn.Module:
    import timm
    import torch

    FOLDER.mkdir(parents=True, exist_ok=True)
    try:
        module = timm.create_model(TIMM_NAMES[name], pretrained=True)
        _random_marker(name).unlink(missing_ok=True)
    except OSError as error:
        # Speed does not depend on the weights, so the race can go on without the trained ones.
        print(f"{name}: using random weights ({type(error).__name__})", file=sys.stderr)
        torch.manual_seed(0)
        module = timm.create_model(TIMM_NAMES[name], pretrained=False)
        # With default statistics the activations fade to nothing, and no check would mean much.
        torch.optim.swa_utils.update_bn([torch.randn(16, *IMAGE_SHAPE[1:])], module)
        _random_marker(name).touch()
    return module.eval()


def _sequence_model(name: str) -> torch.nn.Module:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, model: torch.nn.Module) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.model(*inputs)[0]

    torch.manual_seed(0)
    create = {
        "lstm": lambda: torch.nn.LSTM(256, 256, num_layers=2, bidirectional=True),
        "minilm": lambda: transformers.AutoModel.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2"
        ),
        "whisper_encoder": lambda: (
            transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
        ),
        "distilgpt2_prompt": lambda: transformers.GPT2LMHeadModel.from_pretrained(
            "distilbert/distilgpt2", use_cache=False
        ),
    }
    return FirstOutput(create[name]()).eval()


def _export_decoder() -> None:
    cache = tuple({0: "batch", 2: "cached"} for _ in CACHE_NAMES)
    _export(
        path(DECODER),
        decoder(),
        decoder_inputs(2, 3, 5),  # the exporter would take a size of 1 to be fixed
        output_names=["logits", *(f"present_{name}" for name in CACHE_NAMES)],
        dynamic_shapes=({0: "batch", 1: "sequence"}, {0: "batch", 1: "total"}, cache),
        dynamo=True,
    )


def _export(
    target: Path, module: torch.nn.Module, feed: dict[str, np.ndarray], **options: Any
) -> None:
    import onnxruntime
    import torch

    arguments = tuple(map(torch.from_numpy, feed.values()))
    with torch.no_grad():
        results = module(*arguments)
    expected = [each.numpy() for each in (results if isinstance(results, tuple) else [results])]
    with staged(target) as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module, arguments, file, input_names=list(feed), verbose=False, **options
            )
        actual = onnxruntime.InferenceSession(file).run(None, feed)
        error = check(f"{file.name} against PyTorch", actual, expected)
        print(f"  matches PyTorch to {error:.1e}", file=sys.stderr)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TITLES):
        raise SystemExit(f"unknown models {sorted(unknown)}: choose from {list(TITLES)}")
    for model in sys.argv[1:] or TITLES:
        fetch(model)
