"""Races the working tree against an earlier commit, on the race's models in float32 and int8.

The commit is built once, and the libraries that it saves are kept for later races. Run this with
the Python that setup.sh prints, after `make build`. Exits with 1 if a float32 output differs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median

import calibration
import contestants
import models
import native
import numpy as np
import report
import workers

ROOT = native.BENCH.parent
COMMITS = models.FOLDER.with_name("commits")
INT8_MODELS = ("resnet18", "resnet50", "mobilenetv2", "minilm", "vit_tiny")


def built_command(commit: str) -> Path:
    tree = COMMITS / commit / "tree"
    if not tree.exists():
        subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, tree], check=True)
    launchers = [f"-DCMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ("C", "CXX")]
    # These settings let the build share the working tree's compiler cache.
    environment = os.environ | {"CCACHE_BASEDIR": str(tree), "CCACHE_NOHASHDIR": "1"}
    for command in (
        ["git", "checkout", "-q", "--detach", commit],
        ["cmake", "-B", "build", "-G", "Ninja", "--log-level=ERROR", *launchers],
        ["ninja", "-C", "build", "minitvm_cli"],
    ):
        subprocess.run(command, cwd=tree, env=environment, stdout=sys.stderr, check=True)
    return tree / "build/bin/minitvm"


def save(command: Path, name: str, arithmetic: str, library: Path) -> None:
    """Each side quantizes for itself, so that a change to the quantizer shows too."""
    models.fetch(name)
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: str | Path) -> None:
            # An empty cache holds no tuning records.
            environment = os.environ | {"MINITVM_CACHE": folder}
            words = [command, *arguments, "--quiet"]
            subprocess.run(words, cwd=folder, env=environment, stdout=sys.stderr, check=True)

        model: str | Path = models.path(name)
        if arithmetic == "int8":
            np.savez(Path(folder, "samples.npz"), **calibration.samples(name))
            run("quantize", model, "--data", "samples.npz", "-o", "int8.onnx")
            model = "int8.onnx"
        run("compile", model, "--target", "native", "-o", library)


def rounds_of(name: str, libraries: list[Path], rounds: int, is_exact: bool) -> Iterator[tuple]:
    """Gives the earlier library's seconds and the present one's, for each round."""
    feed = models.inputs(name)
    with (
        workers.start(contestants.minitvm_library, libraries[0], feed) as earlier,
        workers.start(contestants.minitvm_library, libraries[1], feed) as present,
    ):
        if is_exact:
            models.check(name, present.outputs, earlier.outputs)
        for turn in range(rounds):
            order = (earlier, present) if turn % 2 else (present, earlier)
            seconds = {worker: worker.take_turn() for worker in order}
            yield seconds[earlier], seconds[present]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="any name that git knows, such as HEAD~3")
    parser.add_argument("--models", nargs="+", choices=list(models.TITLES), default=models.NAMES)
    kinds = ["float32", "int8"]
    parser.add_argument("--arithmetic", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="default: %(default)s")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    commit = native.output("git", "-C", ROOT, "rev-parse", f"{given.commit}^{{commit}}").strip()
    saved = COMMITS / commit / report.processor()
    rows, speeds = [], []
    for name in given.models:
        for arithmetic in given.arithmetic:
            if arithmetic == "int8" and name not in INT8_MODELS:
                continue
            earlier = saved / f"{name}_{arithmetic}.so"
            if not earlier.exists():
                save(built_command(commit), name, arithmetic, earlier)
            with tempfile.TemporaryDirectory() as folder:
                libraries = [earlier, Path(folder, earlier.name)]
                save(ROOT / "build/bin/minitvm", name, arithmetic, libraries[1])
                sizes = [f"{library.stat().st_size / 1e6:.1f}" for library in libraries]
                times = list(rounds_of(name, libraries, given.rounds, arithmetic == "float32"))
            ratios = [before / now for before, now in times]
            speeds.append(median(ratios))
            ms = [f"{1e3 * median(side):.2f}" for side in zip(*times, strict=True)]
            speed = report.spread(ratios, "{:.2f}x")
            rows.append([models.title(name), arithmetic, *ms, speed, *sizes])
    rows.append(["Geometric mean", "", "", "", f"{geometric_mean(speeds):.2f}x"])
    header = ["Model", "Arithmetic", "ms before", "ms now", "Speed", "MB before", "MB now"]
    print(f"Against {commit[:7]} on {report.processor()}.\n\n{report.table(header, rows)}")


if __name__ == "__main__":
    main()
