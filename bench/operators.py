"""Times each operator beside ONNX Runtime, at a realistic size and at ten times that.

Run it with a Python that has ONNX Runtime, and the minitvm package on PYTHONPATH.
Exits with 1 if an output is wrong.
"""

import argparse
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

import native
import numpy as np
import onnx
import onnxruntime as ort
import report
from contestants import Feed
from onnx import helper
from operator_cases import CASES, Case, Weight

import minitvm as mt

PAGE = native.BENCH.parent / "docs/performance.md"
SCALES = (1, 10)
TURN_SECONDS = 0.01
RANDOM = re.compile("Random|Bernoulli|Multinomial")


@dataclass
class Timing:
    seconds: float
    speedup: float


def feed_of(case: Case) -> Feed:
    return {f"x{i}": x for i, x in enumerate(case.inputs) if isinstance(x, np.ndarray)}


def model_of(case: Case, other: Case) -> onnx.ModelProto:
    """An axis that has another length in the other case is dynamic."""
    domain, _, op = case.op.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(case.inputs)]
    outputs = [f"y{i}" for i in range(case.outputs)]
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [a if a == b else f"n{a}" for a, b in zip(x.shape, y.shape, strict=True)],
        )
        for (name, x), y in zip(feed_of(case).items(), feed_of(other).values(), strict=True)
    ]
    weights = [
        onnx.numpy_helper.from_array(x.value, name)
        for name, x in zip(names, case.inputs, strict=True)
        if isinstance(x, Weight)
    ]
    node = helper.make_node(op, names, outputs, domain=domain, **case.attributes)
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    opsets = [helper.make_opsetid("", case.opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op, inputs, results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


def agree(ours: Any, theirs: Any) -> bool:
    """Bytes may differ by a step, and floats, which may be quantized, by 1% of the largest."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    allowed = 1e-2 * np.abs(theirs).max() if theirs.dtype.kind == "f" else int(theirs.dtype == "u1")
    return bool(np.all(np.abs(ours.astype(float) - theirs.astype(float)) <= allowed))


def seconds_of(run: Callable[[], object]) -> float:
    run()
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        begin = time.perf_counter()
        run()
        times.append(time.perf_counter() - begin)
    return median(times)


def race(name: str, case: Case, other: Case, threads: int, rounds: int) -> Timing:
    model, feed = model_of(case, other).SerializeToString(), feed_of(case)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    ours = mt.InferenceSession(model, options)

    def their_turn() -> float:
        # Its threads go on spinning after a run, so the session lasts only for its turn.
        theirs = ort.InferenceSession(model, options)
        return seconds_of(lambda: theirs.run(None, feed))

    expected = ort.InferenceSession(model, options).run(None, feed)
    if not RANDOM.match(name) and not all(map(agree, ours.run(None, feed), expected)):
        raise SystemExit(f"{name} differs from ONNX Runtime's")
    times = [(seconds_of(lambda: ours.run(None, feed)), their_turn()) for _ in range(rounds)]
    return Timing(median(a for a, _ in times), median(b / a for a, b in times))


def summary(results: dict[str, list[Timing]]) -> str:
    """The table has the slowest cases, and any whose time grows much faster than its size."""

    def least(name: str) -> float:
        return min(timing.speedup for timing in results[name])

    means = [geometric_mean(each[i].speedup for each in results.values()) for i in (0, 1)]
    rows = [[f"Geometric mean of {len(results)} cases", *(f"{mean:.2f}x" for mean in means)]]
    rows += [
        [name, *(f"{timing.speedup:.2f}x" for timing in results[name])]
        for name in sorted(results, key=least)[:12]
    ]
    return report.table(
        ["Speed-up over ONNX Runtime", "At a realistic size", "At ten times that"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="then the page is not rewritten"
    )
    parser.add_argument("--threads", type=int, default=1, choices=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    given = parser.parse_args()
    results = {}
    for name in filter(re.compile(given.only).search, CASES):
        small, large = map(CASES[name], SCALES)
        pairs = [(small, large), (large, small)]
        results[name] = [race(name, *pair, given.threads, given.rounds) for pair in pairs]
        figures = (f"{1e3 * each.seconds:9.3f} ms {each.speedup:7.2f}x" for each in results[name])
        print(f"{name:36}", *figures, flush=True)
    print(table := f"{summary(results)}\n\n{report.setting(['onnxruntime'], given.rounds)}")
    if not given.only and given.threads == 1:
        report.write(PAGE, table, "operators")


if __name__ == "__main__":
    main()
