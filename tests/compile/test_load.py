"""One executable under many threads and many runs."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx_models
import pytest
from onnx_models import assert_identical

import minitvm as mt


def test_eight_threads_get_the_answers_of_one() -> None:
    feeds = [onnx_models.transformer_inputs(1 + i % 3, 5 + 3 * i) for i in range(16)]
    alone = mt.compile(onnx_models.transformer(), threads=1)
    expected = [alone.run(feed) for feed in feeds]
    shared = mt.compile(onnx_models.transformer(), threads=2)
    with ThreadPoolExecutor(8) as pool:
        for actual, wanted in zip(pool.map(shared.run, feeds * 10), expected * 10, strict=True):
            assert_identical(actual, wanted)


def test_idle_threads_sleep() -> None:
    before = set(Path("/proc/self/task").iterdir())
    executable = mt.compile(onnx_models.product(), threads=4)
    executable(*np.ones((2, 300, 300), np.float32))
    workers = set(Path("/proc/self/task").iterdir()) - before
    assert len(workers) == 3
    # Only spinning threads use this up, since it counts the processor's time and not the clock's.
    allowed = time.process_time() + 30
    while any("S (sleeping)" not in (worker / "status").read_text() for worker in workers):
        assert time.process_time() < allowed
        time.sleep(0.01)


def growth_over(runs: int) -> int:
    b = onnx_models.ModelBuilder()
    x = b.node("Relu", b.node("MatMul", b.input("x", ["rows", 4]), b.weight(4, 8)))
    executable = mt.compile(b.model(x, b.node("NonZero", x)), threads=1)
    rows = np.random.default_rng(0).standard_normal((64, 4), np.float32)

    def resident_after(runs: int) -> int:
        for i in range(runs):
            executable(rows[: i % 65])
        # Without the pages of files, which the system drops and maps again as it likes.
        resident, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
        return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")

    settled = resident_after(1000)
    return resident_after(runs) - settled


def test_runs_with_changing_shapes_leak_nothing() -> None:
    # In a new process, since this one's resident size depends on what earlier tests left in it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        growth = fresh.submit(growth_over, 100_000).result()
    # The least that can be allocated, once a run, would be over this.
    assert growth < 100_000 * 16


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_amid_other_threads_runs_can_run_and_compile() -> None:
    product = mt.compile(onnx_models.product(), threads=2)
    x = np.ones((64, 64), np.float32)
    stop = threading.Event()

    def keep_running() -> None:
        while not stop.is_set():
            product(x, x)

    def in_child(compiles: bool) -> None:
        executable = mt.compile(onnx_models.product(), dims={"m": 64}) if compiles else product
        assert (executable(x, x)[0] == 64).all()

    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(keep_running) for _ in range(3)]
        try:
            for turn in range(10):
                child = multiprocessing.get_context("fork").Process(
                    target=in_child, args=[turn == 0]
                )
                child.start()
                child.join(3600)  # only a deadlock lasts that long
                child.kill()
                assert child.exitcode == 0
        finally:
            stop.set()
    assert [run.result() for run in runs] == [None] * 3


def test_the_default_thread_count_follows_affinity() -> None:
    def threads_started() -> int:
        before = set(Path("/proc/self/task").iterdir())
        executable = mt.compile(onnx_models.product())
        executable(*np.ones((2, 300, 300), np.float32))
        return len(set(Path("/proc/self/task").iterdir()) - before)

    allowed = os.sched_getaffinity(0)
    assert threads_started() < len(allowed)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads_started() == 0
    finally:
        os.sched_setaffinity(0, allowed)
