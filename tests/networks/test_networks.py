"""Small whole networks against ONNX Runtime, and on several threads."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_models
import pytest
from onnx_models import assert_close, assert_identical, cnn_inputs, transformer_inputs

import minitvm as mt


def product_inputs(m: int, k: int, n: int) -> onnx_models.Feed:
    random = np.random.default_rng(0)
    return {
        "a": random.standard_normal((m, k), np.float32),
        "b": random.standard_normal((k, n), np.float32),
    }


NETWORKS = {
    "cnn": (onnx_models.cnn(), [cnn_inputs(batch) for batch in (1, 2, 7)]),
    "transformer": (
        onnx_models.transformer(),
        [transformer_inputs(*sizes) for sizes in ((1, 1), (1, 16), (3, 37), (2, 130))],
    ),
    "product": (
        onnx_models.product(),
        [product_inputs(*sizes) for sizes in ((1, 1, 1), (1, 700, 33), (301, 530, 170))],
    ),
}

each_network = pytest.mark.parametrize("name", NETWORKS)


@each_network
def test_one_compile_matches_onnx_runtime_at_every_size(name: str) -> None:
    model, feeds = NETWORKS[name]
    executable, oracle = mt.compile(model), onnx_models.onnx_runtime(model)
    for feed in feeds:
        assert_close(executable.run(feed), oracle.run(None, feed))


@each_network
def test_fixed_shapes_match_onnx_runtime(name: str) -> None:
    model, feeds = NETWORKS[name]
    oracle = onnx_models.onnx_runtime(model)
    for feed in (feeds[0], feeds[-1]):
        executable = mt.compile(model, shapes={key: array.shape for key, array in feed.items()})
        assert_close(executable.run(feed), oracle.run(None, feed))


@each_network
def test_results_do_not_depend_on_the_thread_count(name: str) -> None:
    model, feeds = NETWORKS[name]
    one, *more = (mt.compile(model, threads=threads) for threads in (1, 2, 5))
    for feed in feeds:
        for executable in more:
            assert_identical(executable.run(feed), one.run(feed))


@each_network
def test_threads_share_an_executable(name: str) -> None:
    model, feeds = NETWORKS[name]
    executable = mt.compile(model, threads=2)
    expected = [executable.run(feed) for feed in feeds]
    with ThreadPoolExecutor(6) as pool:
        for actual, wanted in zip(pool.map(executable.run, feeds * 20), expected * 20, strict=True):
            assert_identical(actual, wanted)


def test_threads_compile_at_once() -> None:
    def compile_and_run(size: int) -> list[np.ndarray]:
        executable = mt.compile(onnx_models.product(), dims={"m": 3, "k": size, "n": 2})
        return executable(np.ones((3, size), np.float32), np.ones((size, 2), np.float32))

    sizes = [11, 11, 12, 12, 13, 13]
    with ThreadPoolExecutor(len(sizes)) as pool:
        for size, outputs in zip(sizes, pool.map(compile_and_run, sizes), strict=True):
            assert_identical(outputs, [np.full((3, 2), size, np.float32)])


def lets_other_threads_run(work: Callable[[int], object], turns: int = 1000) -> bool:
    """With a long switch interval, another thread gets the GIL only if `work` gives it up.

    A busy machine may not run that thread at once, so the work is repeated until it does.
    """
    ticks, done = [0], threading.Event()

    def tick() -> None:
        while not done.is_set():
            ticks[0] += 1
            time.sleep(0.0001)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(3600)
    thread = threading.Thread(target=tick)
    thread.start()
    try:
        before = ticks[0]
        for turn in range(turns):
            work(turn)
            if ticks[0] > before:
                return True
        return False
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


def test_the_gil_is_released() -> None:
    graph = mt.load(onnx_models.product())
    executable, feed = mt.compile(graph, threads=1), product_inputs(1000, 1000, 1000)
    assert not lets_other_threads_run(lambda _: sum(range(10**6)), turns=1)
    assert lets_other_threads_run(lambda _: executable.run(feed))
    assert lets_other_threads_run(lambda turn: mt.compile(graph, dims={"k": 123 + turn}))
