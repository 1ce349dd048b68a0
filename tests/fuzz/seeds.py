"""Writes files for each fuzzer to start from. Usage: seeds.py FOLDER"""

import contextlib
import copy
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import backend_suite
import numpy as np
import onnx
from onnx import numpy_helper

import minitvm as mt
from minitvm import autoschedule

ROOT = Path(__file__).resolve().parents[2]
LONGEST = 4096
KERNELS = [
    "input A: float32[40, 30]; input B: float32[30, 50]; C[i, j] += A[i, k] * B[k, j]",
    "input A: float32[M, 64]; input B: float32[64, N]\n"
    "S[i, j] += A[i, k] * B[k, j]\nC[i, j] = max(S[i, j], 0)",
    "input A: uint8[M, 24]; input B: int8[24, 16]; C[i, j] += int32(A[i, k]) * int32(B[k, j])",
    "input A: float32[M, 37]\nS[i] max= A[i, j]\nC[i, j] = exp(A[i, j] - S[i])",
    "input A: float32[12, 12, 32]; input B: float32[3, 3, 32, 32]\n"
    "C[i < 12, j < 12, o] += padded(A[i + r - 1, j + s - 1, k], 0) * B[r, s, k, o]",
]


def with_constant_settings(case: backend_suite.Case) -> onnx.ModelProto:
    """The suite gives axes and shapes as inputs, where real models have constants."""
    model = copy.deepcopy(case.model)
    for port, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
        if isinstance(value, np.ndarray) and value.dtype == np.int64 and value.ndim < 2:
            model.graph.input.remove(port)
            model.graph.initializer.append(numpy_helper.from_array(value, port.name))
    return model


def with_named_sizes(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    for port in model.graph.input:
        for axis in port.type.tensor_type.shape.dim:
            axis.dim_param = f"n{axis.dim_value}"
    return model


def models(one_in: int) -> Iterator[onnx.ModelProto]:
    for case in backend_suite.sample(backend_suite.cases(), one_in):
        model = with_constant_settings(case)
        yield from (case.model, model, with_named_sizes(model))
    for path in sorted(ROOT.glob("tests/cases/*/model.onnx")):
        yield onnx.load(path)


def onnx_seeds() -> Iterator[bytes]:
    return (model.SerializeToString() for model in models(one_in=3))


def text_seeds() -> Iterator[bytes]:
    page = (ROOT / "docs/text-form.md").read_text()
    yield re.findall(r"^```mtvm\n(.*?)^```", page, re.S | re.M)[0].encode()
    for model in models(one_in=30):
        with contextlib.suppress(mt.Error):
            yield mt.load(model).text().encode()
            # Stated results would contradict most changes.
            yield re.sub(r" : .*| -> .*(?= \{)", "", mt.gradient(model).text()).encode()


def numpy_seeds() -> Iterator[bytes]:
    for dtype in ("<f4", ">i8", "?", "<f2"):
        array = np.arange(6).reshape(2, 3).astype(dtype)
        for save in (np.save, np.savez, np.savez_compressed):
            for each in (array, array.T, array[0, 0], array[:0, None]):
                file = io.BytesIO()
                save(file, each)
                yield file.getvalue()


def schedule_seeds() -> Iterator[bytes]:
    """Each transform has a line to itself, as the fuzzer moves lines between files."""
    by_hand = autoschedule.ScheduleConfig().split("C:i", 4).bind("C:io", "block.x")
    others = [by_hand.copy().cache_read("C", "A"), by_hand.copy().compute_inline("S")]
    others += [by_hand.copy().compute_root("S"), by_hand.copy().rfactor("k", 4)]
    for definition in KERNELS:
        space = autoschedule.AutoScheduler().analyze_and_create_search_space(mt.kernel(definition))
        for schedule in [*map(space.config, space.sample(20)), *others]:
            lines = schedule.to_json().replace('{"transform":', '\n{"transform":')
            yield f"{definition}\n{lines}".encode()


if __name__ == "__main__":
    for seeds in (onnx_seeds, text_seeds, numpy_seeds, schedule_seeds):
        folder = Path(sys.argv[1]) / seeds.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(dict.fromkeys(seeds())):
            if len(seed) <= LONGEST:
                (folder / f"seed{number}").write_bytes(seed)
