"""Measures mixed precision against float32, and writes its tables in docs/performance.md.

Run it like race.py. Exits with 1 if a float32 output is wrong.
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median

import contestants
import embeddings
import models
import native
import numpy as np
import report
import workers
from contestants import THREADS, Feed

PAGE = native.BENCH.parent / "docs/performance.md"
PRECISIONS = ("fp32", "fp16", "bf16", "auto")
PEER = "ONNX Runtime, float32"


def compile_all(name: str, folder: Path) -> dict[str, Path]:
    workers.in_fresh_process(models.fetch, name)
    libraries = {each: folder / f"{name}_{each}.so" for each in PRECISIONS}
    for precision, library in libraries.items():
        print(f"Compiling {name} in {precision}", file=sys.stderr)
        workers.in_fresh_process(_compile, models.path(name), precision, library)
    return libraries


def race(
    name: str, libraries: dict[str, Path], feed: Feed, rounds: int
) -> tuple[dict[str, list[float]], dict[str, list[np.ndarray]]]:
    """Returns each contestant's seconds in each round, and its outputs."""
    entries = {each: (contestants.minitvm_library, file) for each, file in libraries.items()}
    entries[PEER] = (contestants.onnx_runtime, models.path(name))
    with ExitStack() as stack:
        running = {
            each: stack.enter_context(workers.start(*entry, feed))
            for each, entry in entries.items()
        }
        outputs = {each: worker.outputs for each, worker in running.items()}
        models.check(name, outputs["fp32"], outputs[PEER])
        times: dict[str, list[float]] = {each: [] for each in running}
        order = list(running)
        for _ in range(rounds):
            for each in order:
                times[each].append(running[each].take_turn())
            order.reverse()
    return times, outputs


def decoder_table(rounds: int, folder: Path) -> str:
    libraries, feed = compile_all(models.DECODER, folder), models.inputs(models.DECODER)
    times, outputs = race(models.DECODER, libraries, feed, rounds)
    weights = {each: native.weight_bytes(file) for each, file in libraries.items()}
    memory = {
        each: workers.in_fresh_process(_memory, file, feed) for each, file in libraries.items()
    }
    logits = outputs[PEER][0]

    def error(each: str) -> str:
        return f"{np.abs(outputs[each][0] - logits).max() / np.abs(logits).max():.1e}"

    return _table(
        models.title(models.DECODER),
        _speed_rows(times),
        _size_rows("Packed weights", weights),
        _size_rows("Peak memory", memory),
        [["Error of the logits", *map(error, PRECISIONS)]],
    )


def encoder_table(rounds: int, folder: Path) -> str:
    libraries = compile_all("minilm", folder)
    times, _ = race("minilm", libraries, models.inputs("minilm"), rounds)
    weights = {each: native.weight_bytes(file) for each, file in libraries.items()}
    feed = workers.in_fresh_process(embeddings.inputs)
    _, outputs = race("minilm", libraries, feed, rounds=0)
    least = {
        each: embeddings.cosines(outputs[each][0], outputs[PEER][0], feed).min()
        for each in PRECISIONS
    }
    what = f"Least cosine of {len(embeddings.SENTENCES)} sentences"
    return _table(
        models.title("minilm"),
        _speed_rows(times),
        _size_rows("Packed weights", weights),
        [[what, *(f"{least[each]:.6f}" for each in PRECISIONS)]],
    )


def _table(title: str, *groups: list[list[str]]) -> str:
    rows = [row for group in groups for row in group]
    return report.table([title, *PRECISIONS, PEER], rows)


def _speedups(times: dict[str, list[float]], name: str) -> list[float]:
    return [wide / other for wide, other in zip(times["fp32"], times[name], strict=True)]


def _speed_rows(times: dict[str, list[float]]) -> list[list[str]]:
    speedups = [report.spread(_speedups(times, each), "{:.2f}x") for each in list(times)[1:]]
    return [
        ["Time, ms", *(f"{1e3 * median(each):.1f}" for each in times.values())],
        ["Speed-up", "1x", *speedups],
    ]


def _size_rows(what: str, sizes: dict[str, int]) -> list[list[str]]:
    return [[f"{what}, MB", *(f"{size / 1e6:.1f}" for size in sizes.values())]]


def _compile(model: Path, precision: str, library: Path) -> None:
    import minitvm as mt

    mt.compile(model, precision=precision).save(library)


def _memory(library: Path, feed: Feed) -> int:
    """How far loading the library and running it raise this process's resident memory."""
    import minitvm as mt

    def status(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])

    before = status("VmRSS")
    mt.load_library(library, THREADS).run(feed)
    return status("VmHWM") - before


TABLES = {models.DECODER: decoder_table, "minilm": encoder_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=TABLES, help="only a run of all rewrites the page"
    )
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="default: %(default)s")
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINITVM_CACHE"] = f"{folder}/cache"
        tables = [TABLES[name](arguments.rounds, Path(folder)) for name in arguments.only or TABLES]

    setting = (
        f"{report.processor()}; ONNX Runtime {version('onnxruntime')}.\n"
        f"Untuned, compiled for any size, batch 1, {THREADS} threads. Medians of "
        f"{arguments.rounds} interleaved rounds."
    )
    results = "\n\n".join([setting, *tables])
    print(results)
    if not arguments.no_write and not arguments.only:
        report.write(PAGE, results, "precision")


if __name__ == "__main__":
    main()
