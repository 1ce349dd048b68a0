"""Measures how the time and memory of compiling grow with the number of nodes.

Usage: scale.py [NODES...]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import report
import workers
from onnx import helper, numpy_helper

WIDTH = 16
LAYER_NODES = 5


def tower(nodes: int) -> onnx.ModelProto:
    """Residual layers, each with weights of its own, for any batch."""
    random = np.random.default_rng(0)
    steps, weights = [], []
    for i in range(nodes // LAYER_NODES):
        for name, shape in ((f"w{i}", (WIDTH, WIDTH)), (f"b{i}", (WIDTH,))):
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
        steps += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"]),
            helper.make_node("Add", [f"product{i}", f"b{i}"], [f"sum{i}"]),
            helper.make_node("Relu", [f"sum{i}"], [f"update{i}"]),
            helper.make_node("Add", [f"update{i}", f"x{i}"], [f"total{i}"]),
            helper.make_node("Tanh", [f"total{i}"], [f"x{i + 1}"]),
        ]
    first = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["batch", WIDTH])
    last = onnx.ValueInfoProto(name=steps[-1].output[0])
    return helper.make_model(helper.make_graph(steps, "tower", [first], [last], weights))


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds to load and to compile, and the megabytes that both add to the process's peak."""
    os.environ["MINITVM_CACHE"] = str(path.parent)
    import minitvm as mt

    def peak() -> float:
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    before, begin = peak(), time.process_time()
    graph = mt.load(path)
    loaded = time.process_time()
    mt.compile(graph)
    return loaded - begin, time.process_time() - loaded, peak() - before


if __name__ == "__main__":
    rows = []
    for nodes in map(int, sys.argv[1:] or (1_000, 10_000, 100_000)):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(tower(nodes), Path(folder) / "tower.onnx")
            loading, compiling, memory = workers.in_fresh_process(
                measure, Path(folder) / "tower.onnx"
            )
        each = f"{(loading + compiling) / nodes * 1e3:.2f}"
        rows.append([f"{nodes:,}", f"{loading:.2f}", f"{compiling:.2f}", each, f"{memory:.0f}"])
        print(rows[-1], file=sys.stderr)
    table = report.table(["Nodes", "Load, s", "Compile, s", "Both, ms a node", "Memory, MB"], rows)
    method = (
        f"`bench/scale.py` on {report.processor()}: processor time and peak memory of one cold\n"
        "compile of a tower of small residual layers."
    )
    report.write(Path(__file__).parents[1] / "docs/performance.md", f"{method}\n\n{table}", "scale")
