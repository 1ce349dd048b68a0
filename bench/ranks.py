"""Measures two single-thread ranks against one, and writes the table in docs/performance.md.

Run it with the Python that setup.sh prints, and the minitvm package on PYTHONPATH.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import native
import numpy as np
import onnx
import report

import minitvm as mt

PAGE = native.BENCH.parent / "docs/performance.md"
ROUNDS = 3
TRIALS = 96
BATCH, STEPS = 256, 8
PREDICTED_RANKS = 64
NETWORK_BYTES, NETWORK_LATENCY = 1.25e9, 20e-6  # ten-gigabit Ethernet

PRODUCT = (
    "product (float[192, 384] a, float[384, 512] b) => (float[192, 512] c) { c = MatMul(a, b) }"
)


def tuning(algorithm: str) -> Callable[[Path], float]:
    def trials_a_second(folder: Path) -> float:
        header = '<ir_version: 8, opset_import: ["": 17]>'
        result = mt.tune(
            onnx.parser.parse_model(header + PRODUCT),
            600,
            algorithm,
            trials=TRIALS,
            database=folder / "records.db",
            distributed=True,
        )
        search = result.kernels[0].search
        return search.trials / search.seconds if search.trials else 0

    return trials_a_second


def cnn() -> mt.Graph:
    sys.path.append(str(native.BENCH.parent / "examples"))
    import fashion_mnist

    return mt.load(fashion_mnist.untrained())


def samples_a_second(_folder: Path) -> float:
    rng, model = np.random.default_rng(0), cnn()
    data = {
        model.inputs[0].name: rng.random((BATCH * STEPS, 1, 28, 28), np.float32),
        "labels": rng.integers(0, 10, BATCH * STEPS),
    }
    trainer = mt.Trainer(model)
    trainer.fit(data, batch_size=BATCH, distributed=True, quiet=True)  # compiles
    begin = time.perf_counter()
    trainer.fit(data, epochs=3, batch_size=BATCH, distributed=True, quiet=True)
    return 3 * BATCH * STEPS / (time.perf_counter() - begin)


JOBS = {
    "Trials a second, random": tuning("random"),
    "Trials a second, auto": tuning("auto"),
    f"Samples a second, batch {BATCH}": samples_a_second,
}


def launch(job: str, ranks: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "core", "-n", str(ranks)]
        return json.loads(native.output(*mpirun, sys.executable, __file__, "--job", job, folder))


def row(job: str) -> list[str]:
    rounds = [(launch(job, 1), launch(job, 2)) for _ in range(ROUNDS)]
    one, two = (median(each) for each in zip(*rounds, strict=True))
    gain = median(b / a for a, b in rounds)
    unshared = max(2 / gain - 1, 0)  # by Amdahl's law, of one rank's time
    if job.startswith("Trials"):
        predicted = 1 / (unshared + (1 - unshared) / PREDICTED_RANKS)
        cost = f"{1e3 * unshared / one:.1f} ms a trial"
    else:
        step = BATCH / one
        weights = sum(each.nbytes for each in mt.Trainer(cnn()).weights().values())
        ring = 2 * weights / NETWORK_BYTES + 2 * PREDICTED_RANKS * NETWORK_LATENCY
        predicted = PREDICTED_RANKS * step / (step * (1 + unshared / 2) + ring)
        cost = f"{1e3 * unshared * step / 2:.1f} ms a step"
    return [job, f"{one:.0f}", f"{two:.0f}", f"{gain:.2f}x", cost, f"{predicted:.0f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--no-write", action="store_true", help="only print the table")
    arguments = parser.parse_args()
    if arguments.job:
        rate = JOBS[arguments.job[0]](Path(arguments.job[1]))
        if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
            print(rate)
        return
    header = ["", "One rank", "Two", "Gain", "Coordination", "Prediction for 64"]
    results = f"{report.processor()}.\n\n{report.table(header, [row(job) for job in JOBS])}"
    print(results)
    if not arguments.no_write:
        report.write(PAGE, results, "ranks")


if __name__ == "__main__":
    main()
