"""Measures weight-only quantization, and the accuracy of int8, for docs/performance.md.

Run it like race.py, with Debian's dataset-fashion-mnist installed. Exits with 1 if a float32 output
is wrong.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import calibration
import contestants
import embeddings
import models
import native
import numpy as np
import report
import workers
from contestants import THREADS

sys.path.append(str(native.BENCH.parent / "examples"))  # for fashion_mnist

PAGE = native.BENCH.parent / "docs/performance.md"
WEIGHT_ONLY = {"int8": 8, "int4": 4}
HARSH: dict[str, Any] = {"weight_bits": 3}

Times = dict[str, list[float]]


def made(file: Path, make: Callable[..., None], *arguments: object) -> Path:
    if not file.exists():
        print(f"Making {file.name}", file=sys.stderr)
        workers.in_fresh_process(make, file, *arguments)
    return file


def _quantize(file: Path, name: str, settings: dict[str, Any]) -> None:
    import minitvm as mt

    models.fetch(name)
    mt.quantize(models.path(name), **settings).save(file)


def _compile(file: Path, model: Path, options: dict[str, Any]) -> None:
    import minitvm as mt

    mt.compile(model, **options).save(file)


def race(name: str, files: dict[str, Path], rounds: int) -> tuple[Times, dict[str, np.ndarray]]:
    """Libraries are MiniTVM's, and ONNX files ONNX Runtime's. Gives their first outputs too."""
    runners = {".so": contestants.minitvm_library, ".onnx": contestants.onnx_runtime}
    with ExitStack() as stack:
        running = {
            each: stack.enter_context(
                workers.start(runners[file.suffix], file, models.inputs(name))
            )
            for each, file in files.items()
        }
        models.check(name, running["float32"].outputs, running["peer float32"].outputs)
        times: Times = {each: [] for each in running}
        order = list(running)
        for _ in range(rounds):
            for each in order:
                times[each].append(running[each].take_turn())
            order.reverse()
        return times, {each: worker.outputs[0] for each, worker in running.items()}


def _ms(times: list[float]) -> str:
    return f"{1e3 * median(times):.1f}"


def _speedup(slower: list[float], faster: list[float]) -> str:
    return report.spread([a / b for a, b in zip(slower, faster, strict=True)], "{:.2f}x")


def _size(name: str, file: Path) -> str:
    original = models.path(name)
    share = file.stat().st_size / sum(
        f.stat().st_size for f in original.parent.glob(f"{original.name}*")
    )
    return f"{share:.3f}"


def decoder_table(name: str, folder: Path, rounds: int) -> str:
    sources = {
        each: made(
            folder / f"{name} {each}.onnx",
            _quantize,
            name,
            {"mode": "weight-only", "weight_bits": bits},
        )
        for each, bits in WEIGHT_ONLY.items()
    }
    files = {
        each: made(folder / f"{name} {each}.so", _compile, source, {})
        for each, source in {"float32": models.path(name), **sources}.items()
    }
    if rounds == 0:
        return ""
    times, logits = race(name, {**files, "peer float32": models.path(name)}, rounds)
    exact = logits["peer float32"]
    rows = [
        [
            each,
            _ms(times[each]),
            _speedup(times["float32"], times[each]) if each in sources else "1x",
            _size(name, sources[each]) if each in sources else "1",
            f"{native.weight_bytes(file) / 1e6:.0f}",
            f"{np.abs(logits[each] - exact).max() / np.abs(exact).max():.1e}",
        ]
        for each, file in files.items()
    ]
    header = [
        "ms",
        "Speed-up",
        "File size over float32's",
        "Packed weights, MB",
        "Error of the logits",
    ]
    return report.table([f"{models.title(name)}, weight-only", *header], rows)


def _fashion_rows() -> list[list[str]]:
    import fashion_mnist

    import minitvm as mt

    data, test = (fashion_mnist.read(part, standardise=False) for part in ("train", "t10k"))

    def accuracy(graph: mt.Graph) -> float:
        return 100 * np.mean(mt.compile(graph)(test["image"])[0].argmax(1) == test["labels"])

    model = mt.train(fashion_mnist.untrained(), data, epochs=2, quiet=True)
    exact = accuracy(model)
    rows = [["Fashion-MNIST, float32", f"{exact:.2f}%"]]
    for mode in ("static", "dynamic"):
        score = accuracy(mt.quantize(model, data, mode))
        rows.append([f"... {mode}", f"{score:.2f}%"])
    # Training helps any model, so the one that is only rounded has had the same third epoch.
    longer = mt.train(model, data, lr=1e-4, schedule="cosine", quiet=True)
    exact = accuracy(longer)
    rounded = accuracy(mt.quantize(longer, data, **HARSH))
    trained = accuracy(mt.quantize(model, data, "qat", **HARSH))
    recovered = (trained - rounded) / (exact - rounded)
    return [
        *rows,
        ["Fashion-MNIST with a third epoch, float32", f"{exact:.2f}%"],
        [f"... then weights of {HARSH['weight_bits']} bits", f"{rounded:.2f}%"],
        ["... that epoch in `qat` instead", f"{trained:.2f}%"],
        ["... the part of the loss that `qat` recovers", f"{recovered:.0%}"],
    ]


def _pretrained_rows() -> list[list[str]]:
    import minitvm as mt

    rows = []
    for name in ("minilm", "resnet18"):
        models.fetch(name)
    path, feed = models.path("minilm"), embeddings.inputs()
    (exact,) = contestants.onnx_runtime(path, feed)()
    for mode in ("static", "dynamic"):
        (states,) = mt.compile(mt.quantize(path, calibration.sentences(), mode)).run(feed)
        least = embeddings.cosines(states, exact, feed).min()
        what = f"MiniLM, {mode}: least cosine of {len(states)} sentences"
        rows.append([what, f"{least:.4f}"])

    path, pictures = (
        models.path("resnet18"),
        calibration.crops(calibration.JUDGED_PHOTOGRAPHS, 40)["input"],
    )
    graphs = (
        mt.load(path),
        mt.quantize(path, calibration.crops(calibration.CALIBRATION_PHOTOGRAPHS, 8)),
    )
    wide, narrow = (
        np.concatenate([run(x[None])[0] for x in pictures]) for run in map(mt.compile, graphs)
    )
    what = f"{models.title('resnet18')}: same class for {len(pictures)} crops of photographs"
    among = (np.argsort(narrow)[:, -5:] == wide.argmax(1)[:, None]).any(1)
    return [
        *rows,
        [what, f"{np.mean(wide.argmax(1) == narrow.argmax(1)):.1%}"],
        ["... float32's class among the first five", f"{among.mean():.1%}"],
    ]


def accuracy_table(_name: str, _folder: Path, _rounds: int) -> str:
    rows = workers.in_fresh_process(_fashion_rows) + workers.in_fresh_process(_pretrained_rows)
    return report.table(["Accuracy", "Measured"], rows)


TABLES = {models.DECODER: decoder_table, "accuracy": accuracy_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument(
        "--rounds",
        type=int,
        default=9,
        metavar="N",
        help="default: %(default)s; 0 only makes the files",
    )
    parser.add_argument(
        "--folder", type=Path, help="keeps the models and libraries, and uses those that are there"
    )
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()

    setting = (
        f"{report.processor()}; ONNX Runtime {version('onnxruntime')}. "
        f"Medians of {arguments.rounds} interleaved rounds on {THREADS} threads."
    )
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MINITVM_CACHE"] = f"{temporary}/cache"
        folder = arguments.folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        for name in arguments.only:
            if not (table := TABLES[name](name, folder, arguments.rounds)):
                continue
            results = table if name == "accuracy" else f"{table}\n\n{setting}"
            print(results, flush=True)
            if not arguments.no_write:
                report.write(PAGE, results, f"quantization-{name}")


if __name__ == "__main__":
    main()
