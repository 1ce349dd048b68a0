"""Turns the measurements into Markdown tables, each figure beside its target."""

import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

import models
import numpy as np
from contestants import THREADS
from footprint import Footprint
from speed import PEERS, PRODUCT_SIZE, THREAD_COUNTS, Race
from threadpoolctl import threadpool_info

SPEEDUP_TARGET = 1.1
PEAK_TARGET = 0.8
IDENTICAL = f"Same bits at {', '.join(map(str, THREAD_COUNTS))} threads"


def processor() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = cpu[1] if cpu else "Unnamed CPU"
    return f"{name} ({platform.machine()}, {os.cpu_count()} logical cores)"


def setting(rounds: int) -> str:
    blas = "".join(f" with {lib['internal_api']} {lib['version']}" for lib in threadpool_info())
    return (
        f"{processor()}; ONNX Runtime {version('onnxruntime')}; "
        f"OpenVINO {version('openvino')}; NumPy {np.__version__}{blas}.\n"
        f"Untuned, float32, batch 1, {THREADS} threads. Medians of {rounds} interleaved rounds, "
        "with the quartiles in brackets.\nAn error is the largest, as a share of the largest "
        f"output, and has to be under {models.TOLERANCE:.0e}."
    )


def model_table(races: dict[str, list[Race]]) -> str:
    header = ["Model", "MiniTVM, ms", *(f"Over {peer}" for peer in PEERS), "Error", IDENTICAL]
    rows = [
        [
            models.title(name),
            f"{1e3 * median(each[0].ours):.1f}",
            *(spread(race.speedups, "{:.2f}x") for race in each),
            *_checks(each[0]),
        ]
        for name, each in races.items()
    ]
    means = [
        geometric_mean(median(race.speedups) for race in column)
        for column in zip(*races.values(), strict=True)
    ]
    verdict = target(f"target {SPEEDUP_TARGET}x", means[0] >= SPEEDUP_TARGET)
    last = ["Geometric mean", "", f"{means[0]:.2f}x, {verdict}", *(f"{x:.2f}x" for x in means[1:])]
    return table(header, [*rows, last])


def product_table(race: Race, peak: float) -> str:
    def rate(times: list[float]) -> float:
        return 2e-9 * PRODUCT_SIZE**3 / median(times)

    def speed(times: list[float]) -> list[str]:
        shares = [rate([time]) / peak for time in times]
        return [f"{rate(times):.0f}", spread(shares, "{:.1%}")]

    title = f"{PRODUCT_SIZE} square product"
    header = [title, "GFLOP/s", "Share of peak", "Target", "Speed-up", "Error", IDENTICAL]
    verdict = target(f"{PEAK_TARGET:.0%}", rate(race.ours) >= PEAK_TARGET * peak)
    rows = [
        ["MiniTVM", *speed(race.ours), verdict, spread(race.speedups, "{:.2f}x"), *_checks(race)],
        ["NumPy's BLAS", *speed(race.peer), "", "1x"],
        ["FMA peak, best round", f"{peak:.0f}", "100%"],
    ]
    return table(header, rows)


def footprint_table(name: str, cost: Footprint) -> str:
    def under(what: str, value: float, limit: float, unit: str) -> list[str]:
        return [what, f"{value:.2f} {unit}", target(f"under {limit} {unit}", value < limit)]

    weights = cost.weight_bytes
    rows = [
        under("Cold compile", cost.cold_seconds, 10, "s"),
        under("Load from the cache", cost.cached_seconds, 0.5, "s"),
        ["Packed weights", f"{weights / 1e6:.2f} MB"],
        under("Peak memory beyond the weights", (cost.peak_bytes - weights) / 1e6, 30, "MB"),
        under("Library without the weights", (cost.library_bytes - weights) / 1e6, 1, "MB"),
    ]
    return table([models.title(name), "Measured", "Target"], rows)


def write(page: Path, results: str, part: str = "results") -> None:
    """Replaces what stands between the markers of one part of the page."""
    begin, end = f"<!-- {part} -->", f"<!-- /{part} -->"
    before, _, rest = page.read_text().partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{page} lacks {begin} followed by {end}")
    staged = page.with_suffix(".tmp")
    staged.write_text(f"{before}{begin}\n{results}\n{end}{after}")
    staged.replace(page)


def _checks(race: Race) -> list[str]:
    return [f"{race.error:.1e}", "yes" if race.identical else "**no**"]


def spread(values: Sequence[float], style: str) -> str:
    low, middle, high = map(style.format, np.percentile(values, [25, 50, 75]))
    return f"{middle} ({low} to {high})"


def target(goal: str, met: bool) -> str:
    return f"{goal}: {'met' if met else '**missed**'}"


def table(header: list[str], rows: list[list[str]]) -> str:
    """Pads the columns, so that the table reads in a terminal too."""
    cells = [row + [""] * (len(header) - len(row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
