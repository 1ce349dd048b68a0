"""Compiles a small network that reads handwritten digits, and runs it on ones it has not seen.

The digits are from "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import statistics
import time
import timeit
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import minitvm as mt

HERE = Path(__file__).parent
SHOWN = 4
SHADES = " .:+#@"


def draw(pixels: np.ndarray) -> str:
    """One row of an image, doubled because a character is twice as tall as it is wide."""
    return "".join(2 * SHADES[round(float(pixel) * (len(SHADES) - 1))] for pixel in pixels)


def print_columns(columns: Iterable[str]) -> None:
    print("  ".join(column.center(16) for column in columns).rstrip())


def microseconds(model: mt.Executable, images: np.ndarray) -> float:
    times = timeit.repeat(lambda: model.run({"image": images}), number=1, repeat=500)
    return 1e6 * statistics.median(times)


def main() -> None:
    samples = np.load(HERE / "samples.npz")
    images, labels = samples["image"], samples["labels"]

    begin = time.perf_counter()
    model = mt.compile(str(HERE / "model.onnx"))
    print(f"Compiled model.onnx for any batch size in {time.perf_counter() - begin:.2f} s.\n")

    (probabilities,) = model.run({"image": images})
    predictions = probabilities.argmax(axis=1)

    for row in range(images.shape[2]):
        print_columns(draw(image[0, row]) for image in images[:SHOWN])
    print_columns(f"{scores.argmax()} ({scores.max():.1%})" for scores in probabilities[:SHOWN])

    print("\nPredicted:", *predictions)
    print("Labels:   ", *labels)
    print(f"{np.sum(predictions == labels)} of {len(labels)} are right.\n")
    print(f"One image takes {microseconds(model, images[:1]):.1f} microseconds, ", end="")
    print(f"and a batch of {len(images)} takes {microseconds(model, images):.1f}.")


if __name__ == "__main__":
    main()
