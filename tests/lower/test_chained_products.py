"""Attention, and whatever else leads row by row from one product to another, is one kernel."""

import math
import re

import numpy as np
import onnx
import onnx_models
import pytest

import minitvm as mt
from minitvm import autoschedule as auto

MIDDLES = {
    "nothing": "p = Identity(s)",
    "elementwise": "p = Tanh(s)",
    "softmax": "p = Softmax(s)",
    "masked": "t = Add(s, mask) u = Softmax(t) bad = IsNaN(u) p = Where(bad, mask, u)",
    "twice read": "t = Softmax(s) p = Mul(t, s)",
    "by columns": "p = Softmax<axis = 2>(s)",
    "two sources": "t = MatMul(q, k2) u = Softmax(s) p = Mul(t, u)",
}


def model(middle: str, heads: int, rows: int | str, columns: int | str) -> onnx.ModelProto:
    keys = f"float[2, {heads}, 9, {columns}]"
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        chain (float[2, 3, {rows}, 9] q, {keys} k, {keys} k2, float[2, {heads}, {columns}, 20] v,
               float[{rows}, {columns}] mask) => (float[2, 3, {rows}, 20] y) {{
            s = MatMul(q, k) {MIDDLES[middle]} y = MatMul(p, v)
        }}""")


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize(("heads", "rows", "columns"), [(3, "m", "n"), (3, 53, 37), (1, 53, 37)])
def test_it_matches_onnx_runtime(
    middle: str, heads: int, rows: int | str, columns: int | str
) -> None:
    proto = model(middle, heads, rows, columns)
    executable, session = mt.compile(proto), onnx_models.onnx_runtime(proto)
    random = np.random.default_rng(0)
    for m, n in [(1, 1), (1, 70), (25, 16), (53, 37)] if rows == "m" else [(53, 37)]:
        inputs = {
            each.name: random.standard_normal([{"m": m, "n": n}.get(d, d) for d in each.shape], "f")
            for each in executable.inputs
        }
        onnx_models.assert_close(executable.run(inputs), session.run(None, inputs))


def temporaries(rows: int | str, target: str) -> list[int]:
    """The sizes of the buffers that the kernel keeps for itself, in elements."""
    [kernel] = auto.kernels_of(model("masked", 3, rows, 300))
    applier = auto.ScheduleApplier(target)
    nests = applier.loop_nests(kernel, applier.default_schedule(kernel))
    shapes = re.findall(r"local \S+: float32\[(.*)\]", nests)
    assert all(re.fullmatch(r"[\d, ]+", shape) for shape in shapes), "one grows with the rows"
    return [math.prod(map(int, shape.split(","))) for shape in shapes]


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("rows", ["m", 500])
def test_the_scores_are_never_stored_whole(rows: int | str, target: str) -> None:
    """Some buffer holds a row of the 300 scores, and none holds those of one head's 500 rows."""
    assert 300 <= max(temporaries(rows, target)) < 500 * 300
