"""Measures what gradients cost, and writes their table in docs/performance.md.

Run it like race.py. It stops if a result is wrong.
"""

import argparse
import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import gradient_contestants as timed
import models
import numpy as np
import report
import workers
from contestants import THREADS, Contestant, Feed
from race import PAGE

LOOP_STEPS, LOOP_STATE = 1000, 4
DEEP_SHAPE = (1024, 128)

Rows = list[list[str]]


@contextmanager
def started(label: Path, *entries: tuple[Contestant, Feed]) -> Iterator[list[workers.Worker]]:
    with ExitStack() as stack:
        yield [stack.enter_context(workers.start(who, label, feed)) for who, feed in entries]


def interleave(team: Sequence[workers.Worker], rounds: int) -> list[list[float]]:
    """Each worker's seconds in each round."""
    turns = [(worker, list[float]()) for worker in team]
    for i in range(rounds):
        for worker, times in turns[:: -1 if i % 2 else 1]:
            times.append(worker.take_turn())
    return [times for _, times in turns]


def ratio(a: list[float], b: list[float]) -> float:
    return median(x / y for x, y in zip(a, b, strict=True))


def time_row(what: str, a: list[float], b: list[float]) -> list[str]:
    return [what, f"{1e3 * median(a):.4g} ms", f"{1e3 * median(b):.4g} ms", f"{ratio(a, b):.2f}x"]


def model_feed(name: str, model: Path) -> tuple[Feed, list[str]]:
    rng = np.random.default_rng(0)
    single = models.inputs(name)
    feed = {
        key: np.concatenate([np.roll(x, i, -1) for i in range(timed.BATCH)])
        for key, x in single.items()
    }
    outputs = (1000,) if name in models.TIMM_NAMES else (models.TOKENS, 384)
    weights = timed.read_weights(model)
    probe = rng.standard_normal((timed.BATCH, *outputs), np.float32)
    return feed | {"probe": probe} | weights, list(weights)


def check_slope(model: Path, feed: Feed, names: list[str], outputs: list[np.ndarray]) -> None:
    """A small step along the gradient must change the loss by as much as the gradient says."""
    value, *gradients = outputs
    run = timed.model_loss(model, feed)  # which reads the feed's arrays in place
    models.check(f"{model.name}'s loss", [value], run())
    squares = sum(np.sum(g * g, dtype=np.float64) for g in gradients)
    step = 0.5 / squares  # a change in the loss well above rounding, which crosses few ReLUs' kinks
    losses = []
    for change in step, -2 * step:
        for name, gradient in zip(names, gradients, strict=True):
            feed[name] += np.float32(change) * gradient
        losses += run()
    error = abs((losses[0] - losses[1]) / (2 * step * squares) - 1)
    if not error < 0.02:
        raise SystemExit(f"{model.name}: the gradient is {error:.1%} off the loss's slope")


def measure_model(name: str, rounds: int) -> Rows:
    workers.in_fresh_process(models.fetch, name)
    model = models.path(name, "legacy")  # in which no node fixes the batch
    feed, names = model_feed(name, model)
    with started(model, (timed.model_gradient, feed), (timed.model_loss, feed)) as team:
        workers.in_fresh_process(check_slope, model, feed, names, team[0].outputs)
        both, forward = interleave(team, rounds)
    what = f"{models.title(name)}, batch {timed.BATCH}: value and gradient / forward"
    return [time_row(what, both, forward)]


def loop_feed(steps: int) -> Feed:
    rng = np.random.default_rng(0)
    return {
        "stiffness": rng.uniform(1, 2, LOOP_STATE),
        "start": rng.uniform(-1, 1, LOOP_STATE),
        "forces": rng.standard_normal((steps, LOOP_STATE)),
    }


def measure_loop(rounds: int) -> Rows:
    feed = loop_feed(LOOP_STEPS)
    entries = [(who, feed) for who in (timed.loop_minitvm, timed.loop_pytorch, timed.loop_jax)]
    with started(Path("the loop"), *entries) as team:
        for peer in team[1:]:
            models.check("the loop", team[0].outputs, peer.outputs)
        ours, pytorch, jax = interleave(team, rounds)
    what = f"Gradient of {LOOP_STEPS:,} steps on {2 * LOOP_STATE} doubles"
    return [
        time_row(f"{what}: PyTorch eager / MiniTVM", pytorch, ours),
        time_row("The same: JAX's scan / MiniTVM", jax, ours),
    ]


def outputs_of(contestant: Contestant, feed: Feed) -> list[np.ndarray]:
    return contestant(Path(), feed)()


def measure_length(rounds: int) -> Rows:
    feeds = loop_feed(10**6), loop_feed(10**5)
    expected = [workers.in_fresh_process(outputs_of, timed.loop_jax, feed) for feed in feeds]
    rows = []
    for name, who in ("scan", timed.loop_minitvm), ("while_loop", timed.while_minitvm):
        with started(Path(name), *((who, feed) for feed in feeds)) as team:
            for worker, outputs in zip(team, expected, strict=True):
                models.check(f"a long {name}", worker.outputs, outputs)
            long, short = interleave(team, rounds)
        what = f"Gradient of a `{name}`: a million steps / 100,000"
        rows.append(time_row(what, long, short))
    return rows


class LibraryInfo(ctypes.Structure):
    """The start of minitvm_info."""

    _fields_ = (
        ("counts", ctypes.c_int32 * 3),
        ("ports", ctypes.c_void_p * 2),
        ("workspace_bytes", ctypes.c_int64),
    )


def workspace_bytes(feed: Feed, checkpoints: bool) -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "deep.so"
        timed.compiled(timed.deep_network(checkpoints), *feed.values()).save(path)
        info = ctypes.CDLL(str(path)).deep_info
        info.restype = ctypes.POINTER(LibraryInfo)
        return info().contents.workspace_bytes


def measure_checkpoints(rounds: int) -> Rows:
    rng, width = np.random.default_rng(0), DEEP_SHAPE[1]
    feed = {"x": rng.standard_normal(DEEP_SHAPE, np.float32)}
    for i in range(timed.LAYERS):
        feed[f"w{i}"] = rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)
    label = Path("the deep network")
    with started(label, (timed.deep_checkpointed, feed), (timed.deep_plain, feed)) as team:
        models.check(label.name, team[0].outputs, team[1].outputs)
        slow, fast = interleave(team, rounds)
    full, cut = (workers.in_fresh_process(workspace_bytes, feed, on) for on in (False, True))
    what = (
        f"{timed.LAYERS} layers of {DEEP_SHAPE[0]} x {width}: workspace without / with checkpoints"
    )
    return [
        [what, f"{full / 1e6:.1f} MB", f"{cut / 1e6:.1f} MB", f"{full / cut:.2f}x"],
        time_row("The same: time with / without", slow, fast),
    ]


MEASUREMENTS: dict[str, Callable[[int], Rows]] = {
    "resnet18": partial(measure_model, "resnet18"),
    "minilm": partial(measure_model, "minilm"),
    "loop": measure_loop,
    "checkpoints": measure_checkpoints,
    "length": measure_length,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=MEASUREMENTS, help="only a run of all rewrites the page"
    )
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument("--no-write", action="store_true", help="only print the table")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    rows: Rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINITVM_CACHE"] = folder
        for name in arguments.only or MEASUREMENTS:
            print(f"Measuring {name}", file=sys.stderr)
            rows += MEASUREMENTS[name](arguments.rounds)

    results = (
        f"{report.processor()}; PyTorch {version('torch')}; JAX {version('jax')}.\n"
        f"Untuned, {THREADS} threads. Medians of {arguments.rounds} interleaved rounds.\n\n"
    ) + report.table(["A / B", "A", "B", "Ratio"], rows)
    print(results)
    if not arguments.no_write and not arguments.only:
        report.write(PAGE, results, "gradients")


if __name__ == "__main__":
    main()
