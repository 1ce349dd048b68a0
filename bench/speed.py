"""Races MiniTVM against a peer in interleaved rounds, once their outputs agree."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import contestants
import models
import native
import numpy as np
import workers
from contestants import THREADS, Contestant, Feed, Ours

PRODUCT_SIZE = 1024
THREAD_COUNTS = (1, 2, 5)
PEERS = {"ONNX Runtime": contestants.onnx_runtime, "OpenVINO": contestants.openvino}


@dataclass
class Race:
    error: float  # the largest, as a share of the largest output
    identical: bool  # bit for bit, at each of THREAD_COUNTS
    ours: list[float] = field(default_factory=list)  # seconds, one for each round
    peer: list[float] = field(default_factory=list)

    @property
    def speedups(self) -> list[float]:
        """Taken round by round, as a machine's speed drifts more over a run than in a round."""
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]


def race_model(name: str, rounds: int) -> list[Race]:
    """Against each of PEERS, on the default exporter's file. The older one's is only checked."""
    model, feed = models.path(name), models.inputs(name)
    if (legacy := models.path(name, "legacy")) != model:
        workers.in_fresh_process(_check, legacy, feed)
    return race(model, feed, contestants.minitvm, list(PEERS.values()), rounds)


def race_product(rounds: int, folder: Path, library: Path | None = None) -> tuple[Race, float]:
    """Returns the race against NumPy, and the best FMA rate in GFLOP/s between its rounds."""
    flags = ("-march=native", "-ffp-contract=fast", "-pthread")
    fma_peak = native.build(native.BENCH / "fma_peak.c", folder, *flags)
    peaks: list[float] = []

    def measure_peak() -> None:
        peaks.append(float(native.output(fma_peak, str(THREADS))))

    rng = np.random.default_rng(0)
    feed = {name: rng.standard_normal((PRODUCT_SIZE,) * 2, np.float32) for name in "ab"}
    model = library or _write_product(folder / "product.onnx")
    ours = contestants.minitvm_library if library else contestants.minitvm
    [result] = race(model, feed, ours, [contestants.numpy_product], rounds, measure_peak)
    return result, max(peaks)


def race(
    model: Path,
    feed: Feed,
    ourselves: Ours,
    rivals: list[Contestant],
    rounds: int,
    after_round: Callable[[], None] = lambda: None,
) -> list[Race]:
    """One for each rival, all from the same rounds."""
    identical = workers.in_fresh_process(_identical_across_threads, ourselves, model, feed)
    with ExitStack() as stack:
        ours, *peers = (
            stack.enter_context(workers.start(each, model, feed)) for each in [ourselves, *rivals]
        )
        our_times: list[float] = []
        races = [
            Race(models.check(model.name, ours.outputs, peer.outputs), identical, our_times)
            for peer in peers
        ]
        turns = [(ours, our_times), *((p, r.peer) for p, r in zip(peers, races, strict=True))]
        for _ in range(rounds):
            for worker, times in turns:
                times.append(worker.take_turn())
            turns.append(turns.pop(0))  # nobody always goes first
            after_round()
    return races


def _check(model: Path, feed: Feed) -> None:
    ours, peer = contestants.minitvm(model, feed), contestants.onnx_runtime(model, feed)
    models.check(model.name, ours(), peer())


def _identical_across_threads(ours: Ours, model: Path, feed: Feed) -> bool:
    runs = (ours(model, feed, threads) for threads in THREAD_COUNTS)
    return len({b"".join(output.tobytes() for output in run()) for run in runs}) == 1


def _write_product(path: Path) -> Path:
    """Both operands are inputs, so nothing can be packed ahead of time."""
    import onnx

    square = f"float[{PRODUCT_SIZE}, {PRODUCT_SIZE}]"
    text = f"""
        <ir_version: 8, opset_import: ["": 17]>
        product ({square} a, {square} b) => ({square} c) {{ c = MatMul(a, b) }}
    """
    onnx.save(onnx.parser.parse_model(text), path)
    return path
