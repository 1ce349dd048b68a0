"""Writes files for each fuzzer to start from. Usage: seeds.py FOLDER"""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path

import backend_suite
import numpy as np

import minitvm as mt

LONGEST = 4096
PRODUCT = "input A: float32[40, 30]; input B: float32[30, 50]; C[i, j] += A[i, k] * B[k, j]"


def onnx_seeds() -> Iterator[bytes]:
    return (case.model.SerializeToString() for case in backend_suite.cases())


def text_seeds() -> Iterator[bytes]:
    for case in backend_suite.sample(backend_suite.cases(), one_in=10):
        with contextlib.suppress(mt.Error):
            yield mt.load(case.model).text().encode()


def numpy_seeds() -> Iterator[bytes]:
    for dtype in ("<f4", ">i8", "?", "<f2"):
        array = np.arange(6).reshape(2, 3).astype(dtype)
        for save in (np.save, np.savez, np.savez_compressed):
            for each in (array, array.T, array[0, 0]):
                file = io.BytesIO()
                save(file, each)
                yield file.getvalue()


def schedule_seeds() -> Iterator[bytes]:
    kernel = mt.kernel(PRODUCT)
    yield mt.autoschedule.ScheduleApplier().default_schedule(kernel).to_json().encode()


if __name__ == "__main__":
    for seeds in (onnx_seeds, text_seeds, numpy_seeds, schedule_seeds):
        folder = Path(sys.argv[1]) / seeds.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            if len(seed) <= LONGEST:
                (folder / f"seed{number}").write_bytes(seed)
