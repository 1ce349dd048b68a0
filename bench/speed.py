"""Races contestants in interleaved rounds, once their outputs agree."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import models
import native
import workers
from contestants import THREADS, Contestant, Feed


@dataclass(frozen=True)
class Entry:
    contestant: Contestant
    model: Path
    # Then the race goes on without it, if it refuses the model or gives a wrong answer.
    is_optional: bool = False
    tolerance: float = models.TOLERANCE


@dataclass
class Result:
    error: float  # the largest, as a share of the largest output
    start_seconds: float
    peak_bytes: int
    times: list[float] = field(default_factory=list)  # seconds, one for each round

    def speedups_over(self, other: "Result") -> list[float]:
        """Taken round by round, as a machine's speed drifts more over a run than in a round."""
        return [theirs / ours for ours, theirs in zip(self.times, other.times, strict=True)]

    def speedup_over(self, other: "Result") -> float:
        return median(self.speedups_over(other))


def race(
    entries: Mapping[str, Entry],
    feed: Feed,
    rounds: int,
    threads: int = THREADS,
    after_round: Callable[[], None] = lambda: None,
) -> dict[str, Result]:
    """The first entry's outputs are taken to be right."""
    with ExitStack() as stack:
        results: dict[str, Result] = {}
        turns: list[tuple[workers.Worker, list[float]]] = []
        for name, entry in entries.items():
            contestant = partial(entry.contestant, threads=threads)
            try:
                worker = stack.enter_context(workers.start(contestant, entry.model, feed, threads))
                expected = turns[0][0].outputs if turns else worker.outputs
                what = f"{entry.model.name} with {name}"
                error = models.check(what, worker.outputs, expected, entry.tolerance)
            except SystemExit as cause:
                if not entry.is_optional:
                    raise
                print(f"{name} is left out: {cause}", file=sys.stderr)
                continue
            results[name] = Result(error, worker.start_seconds, worker.peak_bytes)
            turns.append((worker, results[name].times))
        for _ in range(rounds):
            for worker, times in turns:
                times.append(
                    times[0] if times and times[0] > workers.SLOW_SECONDS else worker.take_turn()
                )
            turns.append(turns.pop(0))  # nobody always goes first
            after_round()
    return results


class Peak:
    """The best rate of multiply-adds that the processor has been seen to reach."""

    def __init__(self, folder: Path, threads: int = THREADS) -> None:
        flags = ("-march=native", "-ffp-contract=fast", "-pthread")
        self._command = native.build(native.BENCH / "fma_peak.c", folder, *flags), str(threads)
        self.flops = 0.0

    def measure(self) -> None:
        self.flops = max(self.flops, 1e9 * float(native.output(*self._command)))
