"""One executable under many threads and many runs."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx_models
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
    deadline = time.monotonic() + 30
    while any("S (sleeping)" not in (worker / "status").read_text() for worker in workers):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_runs_with_changing_shapes_leak_nothing() -> None:
    b = onnx_models.ModelBuilder()
    x = b.node("Relu", b.node("MatMul", b.input("x", ["rows", 4]), b.weight(4, 8)))
    executable = mt.compile(b.model(x, b.node("NonZero", x)), threads=1)
    rows = np.random.default_rng(0).standard_normal((64, 4), np.float32)

    def resident_after(runs: int) -> int:
        for i in range(runs):
            executable(rows[: i % 65])
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    settled = resident_after(1000)
    # The least that can be allocated, once a run, would be over this.
    assert resident_after(100_000) - settled < 100_000 * 16
