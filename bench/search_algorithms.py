"""Compares the search algorithms on six kernels, at equal trials and over several seeds."""

import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import report
from contestants import THREADS

import minitvm as mt
from minitvm import autoschedule as auto

TRIALS = 100
SEEDS = range(1, 6)
MARKS = (10, 30, TRIALS)
RETIMINGS = 5

ALGORITHMS = {
    "auto": auto.CostModelSearch,
    "random": auto.RandomSearch,
    "grid": auto.GridSearch,
    "annealing": auto.SimulatedAnnealing,
    "genetic": auto.GeneticAlgorithm,
    "bayesian": auto.BayesianOptimization,
    "differential-evolution": auto.DifferentialEvolutionSearch,
}
# The definition, and the shape of the constant W if it has one.
KERNELS = {
    "product": (
        "input A: float32[320, 384]; input B: float32[384, 512]; C[i, j] += A[i, k] * B[k, j]",
        None,
    ),
    "skinny": ("input A: float32[7, 384]; C[i, j] += A[i, k] * W[k, j]", (384, 1536)),
    "attention": (
        "input Q: float32[12, 128, 32]; input K: float32[12, 128, 32]\n"
        "C[h, i, j] += Q[h, i, k] * K[h, j, k]",
        None,
    ),
    "convolution": (
        "input X: float32[57, 57, 32]\n"
        "C[y < 28, x < 28, f] += X[2*y + r, 2*x + s, c] * W[r, s, c, f]",
        (3, 3, 32, 64),
    ),
    "depthwise": (
        "input X: float32[58, 58, 96]; C[y < 56, x < 56, c] += X[y + r, x + s, c] * W[r, s, c]",
        (3, 3, 96),
    ),
    "softmax": (
        "input X: float32[768, 128]; top[i] max= X[i, j]; E[i, j] = exp(X[i, j] - top[i])\n"
        "total[i] += E[i, j]; Y[i, j] = E[i, j] / total[i]",
        None,
    ),
}


@dataclass
class Outcome:
    """Of one kernel. Times are shares of the best that any search found."""

    size: float
    best_seconds: float
    default: float
    curves: dict[str, list[list[float]]]  # by algorithm and seed, at each of MARKS
    rate: float  # auto's trials a second

    def final(self, algorithm: str) -> float:
        return median(curve[-1] for curve in self.curves[algorithm])


def compare(plot: Path) -> str:
    outcomes = {name: _search_all(name) for name in KERNELS}
    _plot(outcomes, plot)

    def row(title: str, values: list[float]) -> list[str]:
        return [title, *(f"{value:.2f}" for value in [*values, geometric_mean(values)])]

    each = list(outcomes.values())
    rows = [row(name, [outcome.final(name) for outcome in each]) for name in ALGORITHMS]
    rows += [
        row("the default schedule", [outcome.default for outcome in each]),
        ["best time, ms", *(f"{1e3 * outcome.best_seconds:.3f}" for outcome in each)],
        ["points in the space", *(f"{outcome.size:.2g}" for outcome in each)],
        ["auto's trials a second", *(f"{outcome.rate:.0f}" for outcome in each)],
    ]
    return report.table(["Time over the best", *KERNELS, "mean"], rows)


def kernel_named(name: str) -> auto.Kernel:
    definition, shape = KERNELS[name]
    constants = {"W": np.random.default_rng(0).standard_normal(shape, np.float32)} if shape else {}
    return mt.kernel(definition, **constants)


def _search_all(name: str) -> Outcome:
    print(f"Searching {name}", file=sys.stderr)
    kernel, options = kernel_named(name), auto.MeasureOptions(threads=THREADS)
    scheduler = auto.AutoScheduler(trials=TRIALS, measure=options)
    space = scheduler.analyze_and_create_search_space(kernel)
    rates = []

    def leaders(algorithm: str, seed: int) -> list[str]:
        """The schedule that a search would give at each mark."""
        scheduler.set_algorithm(ALGORITHMS[algorithm](seed=seed))
        result = scheduler.auto_schedule(kernel, space)
        stats = scheduler.get_stats()
        if algorithm == "auto":
            rates.append(stats.trials / stats.seconds)
        early = [min(stats.history[:n], key=lambda t: t.measurement.seconds) for n in MARKS[:-1]]
        return [config.to_json() for config in [*(space.config(t.point) for t in early), result]]

    found = {
        algorithm: [leaders(algorithm, seed) for seed in ([0] if algorithm == "grid" else SEEDS)]
        for algorithm in ALGORITHMS
    }
    default = auto.ScheduleApplier().default_schedule(kernel).to_json()
    texts = {default, *(text for runs in found.values() for run in runs for text in run)}
    measurer = auto.PerformanceMeasurer(kernel, auto.MeasureOptions(threads=THREADS, patience=1000))
    seconds = _retimed(measurer, sorted(texts))
    # The least of many noisy times is too low, so the best is timed once more.
    fastest = sorted(seconds, key=seconds.__getitem__)[:8]
    seconds |= _retimed(measurer, fastest, 4 * RETIMINGS)
    best = min(seconds[text] for text in fastest)
    curves = {
        algorithm: [[seconds[text] / best for text in run] for run in runs]
        for algorithm, runs in found.items()
    }
    return Outcome(space.size(), best, seconds[default] / best, curves, median(rates))


def _retimed(
    measurer: auto.PerformanceMeasurer, texts: list[str], rounds: int = RETIMINGS
) -> dict[str, float]:
    """A search's own time for its winner is biased: it won partly by luck."""
    seconds = {}
    for start in range(0, len(texts), 8):
        batch = texts[start : start + 8]
        configs = [auto.ScheduleConfig.from_json(text) for text in batch]
        laps = [[each.seconds for each in measurer.measure(configs)] for _ in range(rounds)]
        seconds |= dict(zip(batch, map(median, zip(*laps, strict=True)), strict=True))
    return seconds


def _plot(outcomes: dict[str, Outcome], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "minitvm"})
    figure, grid = plt.subplots(2, 3, figsize=(10, 5.5), sharex=True, layout="constrained")
    for axes, (name, outcome) in zip(grid.flat, outcomes.items(), strict=True):
        for algorithm, curves in outcome.curves.items():
            width = 3 if algorithm == "auto" else 1
            axes.plot(MARKS, np.median(curves, axis=0), ".-", label=algorithm, linewidth=width)
        axes.axhline(outcome.default, color="grey", linestyle="--", label="default schedule")
        axes.set_title(name)
    figure.supxlabel("trials")
    figure.supylabel("time over the best found")
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    path.write_text(" ".join(path.read_text().split()) + "\n")  # it is not read as text
