"""Times linear algebra in float64 beside SciPy, which calls LAPACK.

Run it with a Python that has SciPy, and the minitvm package on PYTHONPATH.
Exits with 1 if an output is wrong.
"""

import argparse
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import report
import scipy.linalg
import workers
from contestants import Feed, Run
from race import PAGE

import minitvm as mt


@dataclass
class Case:
    ours: Callable[..., Any]
    # This is SciPy's fastest way, without its checks for NaN and its estimate of the condition.
    theirs: Callable[..., Any]
    sizes: tuple[int, ...]
    is_symmetric: bool = False


def lapack_solve(a: np.ndarray) -> np.ndarray:
    factors = scipy.linalg.lu_factor(a, check_finite=False)
    return scipy.linalg.lu_solve(factors, a[0], check_finite=False)


CASES = {
    "cholesky": Case(
        mt.linalg.cholesky,
        partial(scipy.linalg.cholesky, lower=True, check_finite=False),
        (64, 512),
        True,
    ),
    "solve": Case(lambda a: mt.linalg.solve(a, a[0]), lapack_solve, (64, 512)),
    "qr": Case(mt.linalg.qr, partial(scipy.linalg.qr, check_finite=False), (64, 256)),
    "eigh": Case(
        mt.linalg.eigh,
        partial(scipy.linalg.eigh, driver="evd", check_finite=False),
        (64, 256),
        True,
    ),
    "svd": Case(mt.linalg.svd, partial(scipy.linalg.svd, check_finite=False), (64, 256)),
}


def with_minitvm(name: str, threads: int, _model: Path, feed: Feed) -> Run:
    compiled = mt.compile(mt.jit(CASES[name].ours).graph(feed["a"]), threads=threads)
    return lambda: compiled(feed["a"])


def with_scipy(name: str, _model: Path, feed: Feed) -> Run:
    def run() -> list[np.ndarray]:
        results = CASES[name].theirs(feed["a"])
        return list(results) if isinstance(results, tuple) else [results]

    return run


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """The sign of an eigenvector is arbitrary."""
    return np.allclose(abs(ours), abs(theirs), 0, 1e-8 * abs(theirs).max())


def race(name: str, n: int, threads: int, rounds: int) -> list[str]:
    a = np.random.default_rng(n).standard_normal((n, n))
    feed, label = {"a": a @ a.T + np.eye(n) if CASES[name].is_symmetric else a}, Path(name)
    with (
        workers.start(partial(with_minitvm, name, threads), label, feed, threads) as ours,
        workers.start(partial(with_scipy, name), label, feed, threads) as theirs,
    ):
        if not all(map(agree, ours.outputs, theirs.outputs)):
            raise SystemExit(f"{name} differs from SciPy's")
        times = [(ours.take_turn(), theirs.take_turn()) for _ in range(rounds)]
    return [
        f"{name}, {n} by {n}",
        *(f"{1e3 * median(each):.3f}" for each in zip(*times, strict=True)),
        report.spread([x / y for x, y in times], "{:.2f}"),
        f"{ours.start_seconds:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN")
    parser.add_argument("--threads", type=int, default=1, choices=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        # The workers inherit these. With an empty cache, they time a whole compile.
        os.environ.update(OPENBLAS_NUM_THREADS=str(given.threads), MINITVM_CACHE=cache)
        rows = [
            race(name, n, given.threads, given.rounds)
            for name in filter(re.compile(given.only).search, CASES)
            for n in CASES[name].sizes
        ]
    header = ["float64", "MiniTVM, ms", "SciPy, ms", "Time over SciPy's", "Compiling, s"]
    print(text := f"{report.table(header, rows)}\n\n{report.setting(['scipy'], given.rounds)}")
    if not given.only and given.threads == 1:
        report.write(PAGE, text, "linalg")


if __name__ == "__main__":
    main()
