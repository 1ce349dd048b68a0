"""The race on whole models: eight tuned, thirteen untuned, and other sizes of input."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import compiling_peers
import contestants
import models
import native
import numpy as np
import report
import speed
import workers
from contestants import THREADS, Feed
from speed import Entry, Result

ORT, UNTUNED, TUNED = "ONNX Runtime", "untuned", "tuned"
RUNTIMES = {ORT: contestants.onnx_runtime, "OpenVINO": contestants.openvino}
# With the package whose version and build they are known by.
COMPILERS = {
    "Inductor": (compiling_peers.inductor, "torch"),
    "IREE": (compiling_peers.iree, "iree-base-compiler"),
}
PEERS = [*RUNTIMES, *COMPILERS]
MINILM_SIZES = [(1, 8), (1, 32), (1, 128), (1, 512), (16, 128)]

Results = dict[str, Result]


@dataclass(frozen=True)
class Settings:
    names: list[str]
    peers: list[str]
    rounds: int
    budget: float  # of tuning, for each thread count
    folder: Path

    @property
    def is_whole(self) -> bool:
        return self.names == models.NAMES

    @property
    def all_names(self) -> list[str]:
        """A race of all eight models takes in the five others too."""
        return [*self.names, *models.OTHERS] if self.is_whole else self.names


@dataclass(frozen=True)
class Build:
    library: Path
    seconds: float
    flops: float


def _build(model: Path, feed: Feed, folder: Path, threads: int, budget: float) -> Build:
    """In a fresh process, with an empty cache."""
    folder.mkdir()
    os.environ["MINITVM_CACHE"] = str(folder)
    import minitvm as mt

    options = {"threads": threads, "shapes": {name: x.shape for name, x in feed.items()}}
    if budget:
        mt.tune(model, budget, **options)
    begin = time.perf_counter()
    executable = mt.compile(model, **options)
    seconds = time.perf_counter() - begin
    executable.save(folder / "model.so")
    kernels = mt.bench(executable, feed, profile=True, seconds=0).kernels
    return Build(folder / "model.so", seconds, sum(kernel.flops for kernel in kernels))


def fetched(name: str) -> Path:
    workers.in_fresh_process(models.fetch, name)  # keeps PyTorch's threads out of here
    print(f"Racing {models.title(name)}", file=sys.stderr)
    return models.path(name)


def _peers(model: Path, names: list[str]) -> dict[str, Entry]:
    entries = {name: Entry(contestant, model) for name, contestant in RUNTIMES.items()}
    entries |= {name: Entry(each, model, True) for name, (each, _) in COMPILERS.items()}
    return {name: entry for name, entry in entries.items() if name in (ORT, *names)}


def _heading(peer: str) -> str:
    """OpenVINO is the one peer for which float32 is not always the default."""
    return f"{peer}, float32" if peer == "OpenVINO" else peer


def ratio(results: Results, ours: str, peer: str) -> str:
    if peer not in results:
        return "-"
    return report.spread(results[ours].speedups_over(results[peer]), "{:.2f}x")


def mean_ratio(races: dict[str, Results], ours: str, peer: str) -> str:
    ratios = [each[ours].speedup_over(each[peer]) for each in races.values() if peer in each]
    return f"{geometric_mean(ratios):.2f}x" if ratios else "-"


def _speed_table(
    races: dict[str, Results], flops: dict[str, float], peak: float, peers: list[str]
) -> str:
    header = ["Model", "Tuned, ms", "Of peak", *map(_heading, peers), f"Untuned, {ORT}", "Error"]
    rows = [
        [
            models.title(name),
            f"{1e3 * median(each[TUNED].times):.1f}",
            f"{flops[name] / median(each[TUNED].times) / peak:.0%}",
            *(ratio(each, TUNED, peer) for peer in peers),
            ratio(each, UNTUNED, ORT),
            f"{max(each[TUNED].error, each[UNTUNED].error):.0e}",
        ]
        for name, each in races.items()
    ]
    means = [*(mean_ratio(races, TUNED, peer) for peer in peers), mean_ratio(races, UNTUNED, ORT)]
    return report.table(header, [*rows, ["Geometric mean", "", "", *means]])


def _cost_table(races: dict[str, Results], builds: dict[str, Build], peers: list[str]) -> str:
    def cost(name: str, peer: str) -> str:
        if peer not in races[name]:
            return "-"
        result = races[name][peer]
        seconds = result.start_seconds
        if peer in COMPILERS:
            seconds = compiling_peers.compile_seconds(models.path(name), COMPILERS[peer][1])
        return f"{seconds:.1f} s, {result.peak_bytes / 1e6:.0f} MB"

    rows = []
    for name, each in races.items():
        build, memory = builds[name], each[UNTUNED].peak_bytes
        code = build.library.stat().st_size - native.weight_bytes(build.library)
        rows.append(
            [
                models.title(name),
                f"{build.seconds:.1f} s",
                f"{memory / 1e6:.0f} MB",
                f"{code / 1e6:.2f} MB",
                *(cost(name, peer) for peer in peers),
            ]
        )
    header = ["Model", "Cold compile", "Peak memory", "Code", *map(_heading, peers)]
    return report.table(header, rows)


def _draw(races: dict[str, Results], peers: list[str], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 6), layout="constrained")
    shown = {TUNED: "MiniTVM, tuned", UNTUNED: "MiniTVM"} | {p: _heading(p) for p in peers[1:]}
    height = 0.8 / len(shown)
    for i, (key, label) in enumerate(shown.items()):
        speeds = [
            each[key].speedup_over(each[ORT]) if key in each else 0 for each in races.values()
        ]
        axes.barh(np.arange(len(races)) + i * height, speeds, height, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(np.arange(len(races)) + 0.4 - height / 2, [models.TITLES[n] for n in races])
    axes.invert_yaxis()
    axes.set_xlabel(f"Speed over {ORT}'s, on {THREADS} threads")
    figure.legend(loc="outside upper center", ncols=len(shown), frameon=False)
    pyplot.rcParams["svg.fonttype"] = "none"
    figure.savefig(path, metadata={"Date": None})


def the_eight(settings: Settings) -> str:
    peaks = {threads: speed.Peak(settings.folder, threads) for threads in (THREADS, 1)}
    races: dict[int, dict[str, Results]] = {threads: {} for threads in peaks}
    builds = {}
    for name in settings.names:
        model, feed = fetched(name), models.inputs(name)
        builds[name] = workers.in_fresh_process(_build, model, feed, settings.folder / name, 1, 0)
        for threads, peak in peaks.items():
            place = settings.folder / f"{name}-{threads}"
            tuned = workers.in_fresh_process(_build, model, feed, place, threads, settings.budget)
            # A peer that failed in the first race would only fail again, and that can take minutes.
            entered = list(races[THREADS].get(name, settings.peers))
            entries = _peers(model, entered) | {
                UNTUNED: Entry(contestants.minitvm_library, builds[name].library),
                TUNED: Entry(contestants.minitvm_library, tuned.library),
            }
            races[threads][name] = speed.race(entries, feed, settings.rounds, threads, peak.measure)

    peers = list(_peers(Path(), settings.peers))
    flops = {name: build.flops for name, build in builds.items()}
    _draw(races[THREADS], peers, settings.folder / "race.svg")
    parts = [f"Each thread count is tuned for {settings.budget:g} s."]
    for threads, peak in peaks.items():
        parts.append(f"On {threads} of the cores, whose peak is {peak.flops / 1e9:.0f} GFLOP/s:")
        parts.append(_speed_table(races[threads], flops, peak.flops, peers))
    parts.append("Each peer's cell below has its time to load or compile, and its peak memory:")
    return "\n\n".join([*parts, _cost_table(races[THREADS], builds, peers)])


def _any_size_row(title: str, model: Path, feed: Feed, rounds: int) -> list[str]:
    entries = _peers(model, list(RUNTIMES)) | {
        UNTUNED: Entry(contestants.minitvm, model),
        "fixed": Entry(contestants.minitvm_fixed, model),
    }
    results = speed.race(entries, feed, rounds)
    return [
        title,
        f"{1e3 * median(results[UNTUNED].times):.1f}",
        *(ratio(results, UNTUNED, peer) for peer in RUNTIMES),
        f"{results['fixed'].speedup_over(results[UNTUNED]):.2f}x",
    ]


def other_sizes(settings: Settings) -> str:
    encoder, rounds = fetched("minilm"), settings.rounds
    rows = [
        _any_size_row(f"MiniLM-L6, {b} x {n} tokens", encoder, models.tokens(b, n), rounds)
        for b, n in MINILM_SIZES
    ]
    decoder, feed = fetched(models.DECODER), models.inputs(models.DECODER)
    rows.append(_any_size_row(models.title(models.DECODER), decoder, feed, rounds))
    header = ["Compiled for any size", "ms", *map(_heading, RUNTIMES), "Time over fixed sizes"]
    return report.table(header, rows)


def untuned(settings: Settings) -> str:
    rows, leads = [], []
    for name in settings.all_names:
        model = fetched(name)
        entries = _peers(model, list(RUNTIMES)) | {
            "ncnn": Entry(compiling_peers.ncnn, model, is_optional=True),
            UNTUNED: Entry(contestants.minitvm, model),
        }
        results = speed.race(entries, models.inputs(name), settings.rounds)
        leads.append(min(results[UNTUNED].speedup_over(results[peer]) for peer in RUNTIMES))
        ratios = [ratio(results, UNTUNED, peer) for peer in [*RUNTIMES, "ncnn"]]
        milliseconds = f"{1e3 * median(results[UNTUNED].times):.1f}"
        rows.append([models.title(name), milliseconds, *ratios, f"{leads[-1]:.2f}x"])
    header = ["Untuned", "ms", *map(_heading, RUNTIMES), "ncnn", "The faster of the first two"]
    mean = ["Geometric mean", "", "", "", "", f"{geometric_mean(leads):.2f}x"]
    return report.table(header, [*rows, mean])
