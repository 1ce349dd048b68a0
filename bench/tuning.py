"""Measures the tuner, and writes its tables and plot in docs/performance.md.

Run it with the Python that setup.sh prints, and the minitvm package on PYTHONPATH.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import cost_model
import models
import native
import race_kernels
import report
import search_algorithms
import workers
from contestants import THREADS

import minitvm as mt
from minitvm import autoschedule as auto

PAGE = native.BENCH.parent / "docs/performance.md"
MODEL_BUDGET = 120
PRODUCT_BUDGET = 60
ROUNDS = 9
MODELS = ("resnet18", "mobilenetv2", "minilm")


def from_plain_loops(folder: Path) -> str:
    size = 1024
    square = f"float32[{size}, {size}]"
    kernel = mt.kernel(f"input a: {square}; input b: {square}; c[i, j] += a[i, k] * b[k, j]")
    scheduler = auto.AutoScheduler(
        seconds=PRODUCT_BUDGET,
        trials=10**6,
        start_from_default=False,
        measure=auto.MeasureOptions(threads=THREADS),
    )
    library = folder / "product.so"
    kernel.compile(scheduler.auto_schedule(kernel)).save(library)
    stats = scheduler.get_stats()
    row = race_kernels.product_row((size, size, size), ROUNDS, folder, library)
    table = race_kernels.product_table([row])
    heading = f"The search took {stats.seconds:.0f} s and {stats.trials} trials."
    return f"{heading}\n\n{table}"


def whole_models(_folder: Path) -> str:
    rows = []
    for name in MODELS:
        workers.in_fresh_process(models.fetch, name)
        print(f"Tuning {models.title(name)}", file=sys.stderr)
        model, feed = models.path(name), models.inputs(name)
        shapes = {input: array.shape for input, array in feed.items()}
        result = mt.tune(model, MODEL_BUDGET, threads=THREADS, shapes=shapes)
        rows.append(
            [
                models.title(name),
                f"{result.seconds:.1f} s",
                str(result.trials),
                f"{result.speedup:.2f}x",
            ]
        )
    header = ["Model", "Took", "Trials", "Speed-up over untuned"]
    return report.table(header, rows)


def algorithms(_folder: Path) -> str:
    return search_algorithms.compare(PAGE.with_name("search-algorithms.svg"))


PARTS = {
    "models": whole_models,
    "product": from_plain_loops,
    "algorithms": algorithms,
    "ranking": lambda _folder: cost_model.ranking(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["MINITVM_CACHE"] = f"{folder}/cache"  # with no records
            results = f"{report.processor()}, {THREADS} threads.\n\n{PARTS[part](Path(folder))}"
        print(results)
        if not arguments.no_write:
            report.write(PAGE, results, f"tuning {part}")


if __name__ == "__main__":
    main()
