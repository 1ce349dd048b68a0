"""Real models of many kinds, each exported or fetched when it is first asked for.

Usage: zoo.py [NAME...], with the Python that bench/setup.sh prints.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np

Feed = dict[str, np.ndarray]


@dataclass
class Entry:
    # The first is also what the exporter traces, so none of its dynamic sizes is 1.
    feeds: Callable[[], list[Feed]]
    write: Callable[[Path, Feed], None]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30000, shape)


def export(target: Path, module: Any, feed: Feed, **options: Any) -> None:
    import torch

    arguments = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(
        module.eval(), arguments, target, input_names=list(feed), verbose=False, **options
    )


def transformer(
    kind: str, repository: str, fields: list[str], axes: list[dict[int, str]], **fixed: Any
) -> Callable[[Path, Feed], None]:
    def write(target: Path, feed: Feed) -> None:
        import torch
        import transformers

        class ByPosition(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                # The exporter fails on T5's fused attention.
                options = {"attn_implementation": "eager"} if kind.startswith("T5") else {}
                self.model = getattr(transformers, kind).from_pretrained(repository, **options)

            def forward(self, *arguments: torch.Tensor) -> tuple[torch.Tensor, ...]:
                results = self.model(**dict(zip(feed, arguments, strict=True)), **fixed)
                return tuple(results[field] for field in fields)

        export(target, ByPosition(), feed, output_names=fields, dynamic_shapes=(tuple(axes),))

    return write


def vision(name: str, axes: dict[int, str], target: Path, feed: Feed, **options: Any) -> None:
    """With random weights, as torchvision's own are not on a model hub."""
    import torch
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.get_model(name, weights=None, **options)
    # Strong random residual branches magnify rounding, until detections change places.
    for block in module.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck):
            torch.nn.init.constant_(block.bn3.weight, 0.05)
    # With default statistics the activations fade to nothing, and no check would mean much.
    images = torch.from_numpy(feed["input"])
    if hasattr(module, "transform"):
        images = module.eval().transform([images[0], -images[0].flip(1)])[0].tensors
    torch.optim.swa_utils.update_bn(
        [images], module.backbone if "transform" in dir(module) else module
    )
    export(target, module, feed, dynamo=False, opset_version=17, dynamic_axes={"input": axes})


def published(repository: str, file: str, target: Path, _: Feed) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), target)


def images(name: str, *shapes: tuple[int, ...]) -> Callable[[], list[Feed]]:
    return lambda: [{name: normal(*shape)} for shape in shapes]


def translation() -> list[Feed]:
    return [
        {
            "input_ids": tokens(batch, source),
            "attention_mask": np.ones((batch, source), np.int64),
            "decoder_input_ids": tokens(batch, target),
        }
        for batch, source, target in ((2, 9, 4), (1, 30, 1))
    ]


def transcription() -> list[Feed]:
    return [
        {"input_features": normal(batch, 80, 3000), "decoder_input_ids": tokens(batch, length)}
        for batch, length in ((2, 4), (1, 1))
    ]


def speech(lengths: tuple[int, ...] = (25, 7)) -> list[Feed]:
    return [
        {
            "input": np.random.default_rng(0).integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),  # no noise, which no two runtimes share
        }
        for length in lengths
    ]


def phonemes_for_kokoro(length: int) -> Feed:
    random = np.random.default_rng(0)
    return {
        "input_ids": np.concatenate([[0], random.integers(43, 130, length - 2), [0]])[None],
        "style": np.float32(0.1) * normal(1, 256),
        "speed": np.ones(1, np.float32),
    }


BATCH = {0: "batch"}
PICTURES = {0: "batch", 2: "height", 3: "width"}
ANY_SIZE = images("input", (2, 3, 96, 128), (1, 3, 160, 96))
ANY_BATCH = images("input", (2, 3, 224, 224), (1, 3, 224, 224))
ONE_PICTURE = images("input", (1, 3, 128, 160), (1, 3, 150, 100))
SMALL_DETECTOR = {"weights_backbone": None, "num_classes": 5, "min_size": 128, "max_size": 192}

ENTRIES = {
    "piper": Entry(speech, partial(published, *models.PUBLISHED["piper"])),
    "vit": Entry(
        images("pixel_values", (2, 3, 224, 224), (1, 3, 224, 224)),
        transformer(
            "ViTForImageClassification", "google/vit-base-patch16-224", ["logits"], [BATCH]
        ),
    ),
    "t5": Entry(
        translation,
        transformer(
            "T5ForConditionalGeneration",
            "google-t5/t5-small",
            ["logits"],
            [{0: "batch", 1: "source"}] * 2 + [{0: "batch", 1: "target"}],
            use_cache=False,
        ),
    ),
    "whisper": Entry(
        transcription,
        transformer(
            "WhisperForConditionalGeneration",
            "openai/whisper-tiny",
            ["logits"],
            [BATCH, {0: "batch", 1: "length"}],
            use_cache=False,
        ),
    ),
    "detr": Entry(
        images("pixel_values", (2, 3, 128, 160), (1, 3, 200, 136)),
        transformer(
            "DetrForObjectDetection",
            "facebook/detr-resnet-50",
            ["logits", "pred_boxes"],
            [PICTURES],
        ),
    ),
    **{
        name: Entry(ANY_SIZE, partial(vision, name, PICTURES))
        for name in ("squeezenet1_1", "shufflenet_v2_x0_5", "efficientnet_b0", "convnext_tiny")
    },
    "regnet_y_400mf": Entry(ANY_BATCH, partial(vision, "regnet_y_400mf", BATCH)),
    **{
        name: Entry(ANY_SIZE, partial(vision, name, PICTURES, weights_backbone=None))
        for name in ("lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large")
    },
    **{
        name: Entry(ONE_PICTURE, partial(vision, name, {2: "height", 3: "width"}, **SMALL_DETECTOR))
        for name in ("fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn")
    },
    "ssdlite320_mobilenet_v3_large": Entry(
        images("input", (1, 3, 320, 320)),
        partial(vision, "ssdlite320_mobilenet_v3_large", {}, weights_backbone=None, num_classes=5),
    ),
}


def path(name: str) -> Path:
    # The race has other models of some of these names, whose files also name their exporter.
    target = models.FOLDER / f"{name}.onnx"
    if not target.exists():
        with models.staged(target) as staged:
            ENTRIES[name].write(staged, ENTRIES[name].feeds()[0])
    return target


if __name__ == "__main__":
    for each in sys.argv[1:] or ENTRIES:
        path(each)
