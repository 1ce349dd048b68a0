"""What goes wrong in a run is an error or a defined value, and the executable stays usable."""

import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import PROGRAM
from onnx_models import ModelBuilder

import minitvm as mt

LEAST, MOST = -(2**63), 2**63 - 1


@pytest.mark.parametrize(
    "op", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"]
)
def test_an_index_out_of_range(op: str) -> None:
    b = ModelBuilder()
    shape = [1, 1] if op.endswith("ND") else [1]
    updates = [b.constant([7])] if op.startswith("Scatter") else []
    result = b.node(op, b.input("x", ["n"]), b.input("i", shape, np.int64), *updates)
    executable = mt.compile(b.model(result))
    x = np.float32([1, 2, 3])
    for length, index in [(3, 3), (3, -4), (3, 2**32), (3, 2**62), (3, LEAST), (3, MOST), (0, 0)]:
        with pytest.raises(mt.Error, match=f"{op}_0: the index .* is out of range"):
            executable(x[:length], np.full(shape, index))
    assert executable(x, np.full(shape, -1))[0].tolist() == ([1, 2, 7] if updates else [3])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_divisions_that_a_processor_traps(dtype: type) -> None:
    least = np.iinfo(dtype).min
    left, right = np.array([7, 0, least], dtype), np.array([0, 0, -1], dtype)
    b = ModelBuilder()
    given = b.input("a", [3], dtype), b.input("b", [3], dtype)
    folded = b.constant(left, dtype), b.constant(right, dtype)
    kinds = [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})]
    outputs = [b.node(op, *pair, **more) for pair in (given, folded) for op, more in kinds]
    results = mt.compile(b.model(*outputs))(left, right)
    assert [each.tolist() for each in results] == [[0, 0, least], [0, 0, 0], [0, 0, 0]] * 2


@pytest.mark.parametrize("op", ["Expand", "Tile", "Reshape", "Pad"])
def test_sizes_from_data_that_cannot_be_had(op: str) -> None:
    b = ModelBuilder()
    x = b.input("x", [1, 1])
    sizes = b.input("sizes", [2], np.int64)
    grown = b.node(op, x, b.node("Concat", sizes, sizes, axis=0) if op == "Pad" else sizes)
    executable = mt.compile(b.model(b.node("Softmax", grown, axis=0), grown))
    one = np.ones((1, 1), np.float32)
    for wrong in [
        [2**32] * 2,
        [2**30] * 2,
        [2**24] * 2,
        [MOST, 2],
        [2**62, 4],
        [LEAST, 1],
        [-5, 1],
    ]:
        with pytest.raises(mt.Error):
            executable(one, np.array(wrong))
    assert executable(one, np.array([1, 1]))[1].sum() == 1


def test_memory_that_runs_out_outside_a_run(folder: Path) -> None:
    b = ModelBuilder()
    onnx.save(b.model(b.node("ConstantOfShape", b.input("shape", [1], np.int64))), "model.onnx")
    np.save("shape.npy", [2**26])
    result = subprocess.run(
        [PROGRAM, "run", "model.onnx", "-i", "shape.npy", "--json", "--threads", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert "out of memory" in result.stderr
