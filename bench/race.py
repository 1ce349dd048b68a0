"""Measures MiniTVM beside its peers, and writes the tables in docs/performance.md.

Run it with the Python that setup.sh prints, and the minitvm package on PYTHONPATH.
Exits with 1 if an output is wrong.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import models
import native
import race_kernels
import race_models
import race_pipelines
import race_precision
import report

PAGE = native.BENCH.parent / "docs/performance.md"
# Each with the packages that it measures.
PARTS = {
    "models": (race_models.the_eight, ["onnxruntime", "openvino"]),
    "sizes": (race_models.other_sizes, ["onnxruntime", "openvino"]),
    "untuned": (race_models.untuned, ["onnxruntime", "openvino", "ncnn"]),
    "pipelines": (race_pipelines.whole_models, ["onnxruntime"]),
    "bfloat16": (race_precision.bfloat16, ["openvino"]),
    "int16": (race_precision.int16, ["onnxruntime"]),
    "int8": (race_precision.int8, ["onnxruntime", "openvino", "nncf"]),
    "int8-avx2": (race_precision.int8_with_avx2, ["onnxruntime", "openvino", "nncf"]),
    "measured": (race_precision.measured, ["onnxruntime"]),
    "products": (lambda given: race_kernels.products(given.rounds, given.folder), ["numpy"]),
    "attention": (lambda given: race_kernels.attention(given.rounds), []),
    "calls": (lambda given: race_kernels.calls(given.folder), []),
}
# These parts would show nothing new on a processor that lacks the feature.
NEEDS = {"bfloat16": "bf16", "int8": "vnni"}
USUAL_PARTS = [part for part in PARTS if NEEDS.get(part, "") in Path("/proc/cpuinfo").read_text()]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=USUAL_PARTS)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=[*models.NAMES, *models.OTHERS],
        default=models.NAMES,
        help="only a run of all of them rewrites the page",
    )
    parser.add_argument("--peers", nargs="+", choices=race_models.PEERS, default=race_models.PEERS)
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--budget", type=float, default=60, metavar="S", help="of tuning, for each thread count"
    )
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    given = parse_arguments()
    compilers = [race_models.COMPILERS[p][1] for p in given.peers if p in race_models.COMPILERS]
    for part in given.parts:
        measure, packages = PARTS[part]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # An empty cache holds no tuning records, and no code from an earlier build.
            os.environ["MINITVM_CACHE"] = str(folder / "cache")
            tables = measure(
                race_models.Settings(given.models, given.peers, given.rounds, given.budget, folder)
            )
            setting = report.setting(
                packages + (compilers if part == "models" else []), given.rounds
            )
            print(results := f"{setting}\n\n{tables}", flush=True)
            if not given.no_write and given.models == models.NAMES:
                report.write(PAGE, results, f"race {part}")
                for chart in folder.glob("*.svg"):
                    shutil.copy(chart, PAGE.parent)


if __name__ == "__main__":
    main()
