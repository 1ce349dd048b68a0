"""Holds the gradient of an ONNX model to finite differences of its own values, in float64."""

import numpy as np
import onnx
from backend_suite import Case, with_constants
from onnx import TensorProto, helper, numpy_helper

import minitvm as mt

# Floats that say how much of something there is.
SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "OneHot": (0, 1), "Dropout": (1,)}


def is_wide_float(x: np.ndarray) -> bool:
    return x.dtype in (np.float32, np.float64) and x.size > 0


def varying_inputs(case: Case) -> list[int]:
    settings = {
        name
        for node in case.model.graph.node
        for i, name in enumerate(node.input)
        if i in SETTINGS.get(node.op_type, ())
    }
    return [
        i
        for i, (info, x) in enumerate(
            zip(case.model.graph.input, case.data_sets[0][0], strict=True)
        )
        if is_wide_float(x) and info.name not in settings
    ]


def widen(graph: onnx.GraphProto) -> None:
    """Turns float32 into float64, in which finite differences are exact enough."""
    for node in graph.node:
        if node.op_type == "LayerNormalization":
            node.attribute.append(helper.make_attribute("stash_type", TensorProto.DOUBLE))
    tensors = list(graph.initializer)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        tensors.append(attribute.t)
        if attribute.HasField("g"):
            widen(attribute.g)
        if attribute.name in ("to", "softmax_precision") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT:
            wide = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for info in graph.input:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = TensorProto.DOUBLE


def check(case: Case) -> None:
    random = np.random.default_rng(0)
    inputs, outputs = case.data_sets[0]
    model = with_constants(case, varying_inputs(case))
    graph = model.graph
    # Each output gets random weights, as the plain sum of a softmax, say, has no gradient.
    floats = [(o.name, y) for o, y in zip(graph.output, outputs, strict=True) if is_wide_float(y)]
    del graph.output[:]
    for name, y in floats:
        weights = numpy_helper.from_array(random.standard_normal(y.shape), f"{name} weights")
        graph.initializer.append(weights)
        graph.node.append(helper.make_node("CastLike", [name, weights.name], [f"{name} wide"]))
        graph.node.append(helper.make_node("Mul", [f"{name} wide", weights.name], [f"{name} term"]))
        graph.output.append(onnx.ValueInfoProto(name=f"{name} term"))
    widen(graph)
    model.opset_import.append(helper.make_opsetid("", max(o.version for o in model.opset_import)))
    terms = [output.name for output in graph.output]
    executable = mt.compile(mt.gradient(model, of=terms))

    # Away from the ties, the corners and the whole numbers that the cases like.
    given = [inputs[i].astype(np.float64) for i in varying_inputs(case)]
    point = [
        x * random.uniform(0.99, 1, x.shape) + random.uniform(1e-3, 2e-3, x.shape) for x in given
    ]
    direction = [random.standard_normal(x.shape) for x in point]

    def value(step: float) -> list[np.ndarray]:
        return executable(*(x + step * d for x, d in zip(point, direction, strict=True)))

    step = 1e-7
    changes = [a - b for a, b in zip(value(step), value(-step), strict=True)][: len(terms)]
    slopes = [g * d for g, d in zip(value(0)[len(terms) :], direction, strict=True)]
    size = sum(np.abs(x).sum() for x in slopes + value(0)[: len(terms)])
    error = sum(x.sum() for x in changes) / (2 * step) - sum(x.sum() for x in slopes)
    assert abs(error) <= 1e-6 * size
