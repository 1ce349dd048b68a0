"""Builds a page that reads a digit as you draw it, shows its saliency, and learns from corrections.

Usage: build.py [FOLDER], and then `python -m http.server -d FOLDER`.
It needs the `onnx` package. The digits that the model was trained on are from "Optical Recognition
of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import argparse
import shutil
from pathlib import Path

import onnx

import minitvm as mt

HERE = Path(__file__).parent
MODEL = HERE.parent / "digits/model.onnx"
TAUGHT = "dense_weight"


def reader() -> mt.Graph:
    """Gives one function that predicts, explains and, unless its `rate` is 0, learns."""
    network = mt.load(MODEL)
    stored = {each.name: each for each in onnx.load(MODEL).graph.initializer}
    trained = onnx.numpy_helper.to_array(stored[TAUGHT])

    def log_chances(image: mt.Tracer, change: mt.Tracer) -> mt.Tracer:
        (chances,) = network(image[None, None], **{TAUGHT: trained + change})
        return mt.log(chances[0] + 1e-30)

    def read(
        image: mt.Tracer, label: mt.Tracer, rate: mt.Tracer, change: mt.Tracer
    ) -> dict[str, mt.Tracer]:
        def lead(pixels: mt.Tracer) -> mt.Tracer:
            scores = log_chances(pixels, change)
            return mt.max(scores) - mt.mean(scores)

        slope = mt.grad(lambda tried: -log_chances(image, tried)[label])(change)
        return {
            "chances": mt.exp(log_chances(image, change)),
            "saliency": mt.grad(lead)(image),
            "change": change - rate * slope,
        }

    types = [((8, 8), "float32"), ((), "int32"), ((), "float32"), (trained.shape, "float32")]
    return mt.jit(read).graph(*(mt.ArrayType(*each) for each in types))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="site")
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    executable = mt.compile(reader(), target="wasm32", state={"change": "output.change"})
    executable.save(folder / "digits.wasm")
    shutil.copy(HERE / "index.html", folder)
    print(f"Wrote {folder}. Serve it with: python -m http.server -d {folder}")


if __name__ == "__main__":
    main()
