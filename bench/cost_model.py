"""Measures how well the cost model ranks schedules, on the kernels of search_algorithms.py."""

import sys
from statistics import geometric_mean, mean

import numpy as np
import report
import search_algorithms
from contestants import THREADS
from scipy.stats import spearmanr

from minitvm import autoschedule as auto

CANDIDATES = 100
SHORTLIST = 10
ROUNDS = 3


def _timings(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The estimated and the measured seconds of random legal schedules."""
    print(f"Ranking schedules of {name}", file=sys.stderr)
    kernel = search_algorithms.kernel_named(name)
    space = auto.AutoScheduler().analyze_and_create_search_space(kernel)
    measurer = auto.PerformanceMeasurer(kernel, auto.MeasureOptions(threads=THREADS))
    distinct = {config.text(): config for config in map(space.config, space.sample(4 * CANDIDATES))}
    configs = [c for c in distinct.values() if np.isfinite(measurer.estimate(c))][:CANDIDATES]
    rounds = [[each.seconds for each in measurer.measure(configs)] for _ in range(ROUNDS)]
    measured = np.median(rounds, axis=0)
    estimated = np.array([measurer.estimate(config) for config in configs])
    return estimated[np.isfinite(measured)], measured[np.isfinite(measured)]


def ranking() -> str:
    rows, correlations, shortlists = [], [], []
    for name in search_algorithms.KERNELS:
        estimated, measured = _timings(name)
        correlations.append(spearmanr(estimated, measured).statistic)
        shortlists.append(measured[np.argsort(estimated)[:SHORTLIST]].min() / measured.min())
        typical = np.median(measured) / measured.min()
        figures = [f"{correlations[-1]:.2f}", f"{shortlists[-1]:.2f}", f"{typical:.2f}"]
        rows.append([name, str(len(measured)), *figures])
    means = ["mean", "", f"{mean(correlations):.2f}", f"{geometric_mean(shortlists):.2f}"]
    header = ["Kernel", "Timed", "Rank correlation", f"Best of its first {SHORTLIST}", "Median"]
    return report.table(header, [*rows, means])
