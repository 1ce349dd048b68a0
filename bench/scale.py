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


class Model:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._weights: list[onnx.TensorProto] = []
        self.nodes: list[onnx.NodeProto] = []

    def input(self, batch: str = "batch") -> str:
        name = f"x{len(self._inputs)}"
        self._inputs.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, WIDTH])
        )
        return name

    def weight(self, *shape: int) -> str:
        values = self._random.standard_normal(shape, np.float32)
        self._weights.append(numpy_helper.from_array(values, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def node(self, op: str, *inputs: str, **attributes: int) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"y{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def layer(self, x: str) -> str:
        """A residual layer of five nodes, with weights of its own."""
        product = self.node("MatMul", x, self.weight(WIDTH, WIDTH))
        update = self.node("Relu", self.node("Add", product, self.weight(WIDTH)))
        return self.node("Tanh", self.node("Add", update, x))

    def proto(self, *outputs: str) -> onnx.ModelProto:
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_model(
            helper.make_graph(self.nodes, "scale", self._inputs, results, self._weights)
        )


def tower(nodes: int) -> onnx.ModelProto:
    model = Model()
    x = model.input()
    while len(model.nodes) < nodes:
        x = model.layer(x)
    return model.proto(x)


def fan(nodes: int) -> onnx.ModelProto:
    model = Model()
    x = model.input()
    return model.proto(model.node("Concat", *(model.layer(x) for _ in range(nodes // 5)), axis=1))


def ports(nodes: int) -> onnx.ModelProto:
    model = Model()
    return model.proto(*(model.layer(model.input(f"batch{i}")) for i in range(nodes // 5)))


FORMS = {
    "tower": (tower, "A tower"),
    "fan": (fan, "Side by side, joined by one Concat"),
    "ports": (ports, "Each with its own input, size and output"),
    "gradient": (tower, "A tower's gradient by every weight"),
}


def measure(path: Path, wrt: list[str]) -> tuple[float, float, float]:
    """Seconds to load and to compile, and the megabytes that both add to the process's peak."""
    os.environ["MINITVM_CACHE"] = str(path.parent)
    import minitvm as mt

    def peak() -> float:
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    before, begin = peak(), time.process_time()
    graph = mt.gradient(mt.load(path), wrt=wrt) if wrt else mt.load(path)
    loaded = time.process_time()
    mt.compile(graph)
    return loaded - begin, time.process_time() - loaded, peak() - before


def row(form: str, nodes: int) -> list[str]:
    build, title = FORMS[form]
    model = build(nodes)
    wrt = [weight.name for weight in model.graph.initializer if form == "gradient"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(model, path)
        loading, compiling, memory = workers.in_fresh_process(measure, path, wrt)
    each = (loading + compiling) / nodes * 1e3
    figures = [f"{loading:.2f}", f"{compiling:.2f}", f"{each:.2f}", f"{memory:.0f}"]
    print(form, nodes, *figures, file=sys.stderr)
    return [title, f"{nodes:,}", *figures]


if __name__ == "__main__":
    sizes = [int(each) for each in sys.argv[1:]] or [1_000, 10_000, 100_000]
    table = report.table(
        ["Layers", "Nodes", "Load, s", "Compile, s", "Both, ms per node", "Memory, MB"],
        [row(form, nodes) for form in FORMS for nodes in sizes],
    )
    page = Path(__file__).parents[1] / "docs/performance.md"
    report.write(page, f"{report.processor()}.\n\n{table}", "scale")
