"""Draws which pixels an image classifier's answer depends on, beside the image, as a PNG.

Usage: saliency.py [MODEL.onnx IMAGE.npy] [-o saliency.png]
The image is [channels, height, width] or a batch of them, scaled as the model expects.
"""

import argparse
import struct
import zlib
from pathlib import Path

import numpy as np

import minitvm as mt

DIGITS = Path(__file__).parent / "digits"
LEAST_HEIGHT = 224


def saliency(model: mt.Graph, image: np.ndarray) -> tuple[np.ndarray, int]:
    """The size of the best score's gradient at each pixel, and that score's class."""

    def best_score(image: mt.Tracer) -> tuple[mt.Tracer, mt.Tracer]:
        scores = model(image[None])[0]
        return mt.max(scores), mt.argmax(scores)

    gradient, label = mt.grad(best_score, has_aux=True)(image)
    return np.abs(gradient).max(axis=0), int(label)


def to_bytes(plane: np.ndarray) -> np.ndarray:
    return np.uint8(255 * (plane - plane.min()) / (np.ptp(plane) or 1))


def write_png(path: Path, gray: np.ndarray) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", gray.shape[1], gray.shape[0], 8, 0, 0, 0, 0)
    rows = zlib.compress(np.pad(gray, ((0, 0), (1, 0))).tobytes())  # each starts with its filter, 0
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("image", nargs="?", type=Path)
    parser.add_argument("-o", "--output", type=Path, default="saliency.png")
    arguments = parser.parse_args()
    if arguments.model and not arguments.image:
        parser.error("a model needs an image")

    model = mt.load(arguments.model or DIGITS / "model.onnx")
    images = (
        np.load(arguments.image) if arguments.image else np.load(DIGITS / "samples.npz")["image"]
    )
    image = images.reshape(-1, *images.shape[-3:])[0].astype(model.inputs[0].dtype)
    strength, label = saliency(model, image)

    picture = np.hstack([to_bytes(image.mean(axis=0)), to_bytes(strength)])
    zoom = -(-LEAST_HEIGHT // len(picture))
    write_png(arguments.output, picture.repeat(zoom, 0).repeat(zoom, 1))
    print(f"Class {label}. Wrote {arguments.output}.")


if __name__ == "__main__":
    main()
