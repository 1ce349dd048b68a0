"""Runs contestants in processes of their own, so that none disturbs another."""

import ctypes
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from contestants import Contestant, Feed, Run

WARM_UP_SECONDS = 0.05
TURN_SECONDS = 0.3
# A run this long needs no warming up, and is timed only once in a race.
SLOW_SECONDS = 4

_SPAWN = multiprocessing.get_context("spawn")
_PR_SET_PDEATHSIG = 1

T = TypeVar("T")


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, _SPAWN) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenExecutor:
            raise SystemExit(f"the process running {function.__name__} died") from None


class Worker:
    """A contestant whose process is stopped between its turns.

    ONNX Runtime and OpenBLAS keep their threads spinning long after a run. That helps them, so
    they keep it while they are timed, but it would take the cores from whoever is timed next.
    """

    def __init__(self, name: str, pid: int, pipe: Connection) -> None:
        self._name, self._pid, self._pipe = name, pid, pipe
        self.outputs: list[np.ndarray]
        self.outputs, self.start_seconds = self._receive_and_stop()
        status = Path(f"/proc/{pid}/status").read_text()
        self.peak_bytes = 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def take_turn(self) -> float:
        """The median seconds of one run."""
        os.kill(self._pid, signal.SIGCONT)
        self._pipe.send(None)
        return self._receive_and_stop()

    def _receive_and_stop(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise SystemExit(f"the process running {self._name} died") from None
        os.kill(self._pid, signal.SIGSTOP)
        os.waitpid(self._pid, os.WUNTRACED)  # returns once every thread has stopped
        return answer


@contextmanager
def start(
    contestant: Contestant, model: Path, feed: Feed, cores: int | None = None
) -> Iterator[Worker]:
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_serve, args=(theirs, contestant, model, feed, cores))
    process.start()
    theirs.close()
    try:
        assert process.pid is not None
        name = getattr(contestant, "func", contestant).__name__
        yield Worker(f"{model.name} with {name}", process.pid, ours)
    finally:
        process.kill()
        process.join()
        ours.close()


def _serve(
    pipe: Connection, contestant: Contestant, model: Path, feed: Feed, cores: int | None
) -> None:
    # A stopped process cannot notice that its parent is gone, so the kernel has to end it.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    begin = time.perf_counter()
    run = contestant(model, feed)
    seconds = time.perf_counter() - begin
    pipe.send((run(), seconds))
    is_slow = time.perf_counter() - begin - seconds > SLOW_SECONDS
    while True:
        pipe.recv()
        if not is_slow:
            _median_seconds(run, WARM_UP_SECONDS)  # refills the caches and wakes the threads
        pipe.send(_median_seconds(run, TURN_SECONDS))


def _median_seconds(run: Run, duration: float) -> float:
    times: list[float] = []
    while sum(times) < duration:
        begin = time.perf_counter()
        run()
        times.append(time.perf_counter() - begin)
    return statistics.median(times)
