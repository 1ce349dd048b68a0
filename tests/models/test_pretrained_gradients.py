"""Gradients by all weights against PyTorch's. Needs bench/setup.sh's environment."""

from collections.abc import Callable
from typing import Any

import models
import numpy as np
import onnx
import onnx_models
import pytest
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

import minitvm as mt

Tensor = torch.Tensor


def sliced(x: Tensor, *bounds: Tensor) -> Tensor:
    start, stop, axis = (int(each.item()) for each in bounds[:3])
    return x.narrow(axis, start, min(stop, x.shape[axis]) - start)


# As much of ONNX as these files use. A model is checked against ONNX Runtime before it is trusted.
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Cast": lambda x, to: x.double() if to == onnx.TensorProto.FLOAT else x.long(),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda value: to_torch(value),
    "Conv": lambda x, w, b, dilations, group, pads, strides, **_: functional.conv2d(
        x, w, b, strides, pads[:2], dilations, group
    ),
    "Div": torch.div,
    "Erf": torch.erf,
    "Flatten": lambda x, axis: x.flatten(axis),
    "Gather": lambda x, index, axis=0: x[(slice(None),) * axis + (index,)],
    "Gemm": lambda x, w, b, **_: functional.linear(x, w, b),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides, pads, **_: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "Mul": torch.mul,
    "Pow": torch.pow,
    "ReduceMean": lambda x, axes: x.mean(axes, keepdim=True),
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape(shape.tolist()),
    "Shape": lambda x: torch.tensor(x.shape),
    "Slice": sliced,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(axes[0]),
}


def to_torch(value: Any) -> Tensor:
    """Floats become float64, so that the oracle's own rounding does not count."""
    tensor = torch.tensor(value if isinstance(value, np.ndarray) else numpy_helper.to_array(value))
    return tensor.double() if tensor.is_floating_point() else tensor


def run_in_torch(graph: onnx.GraphProto, values: dict[str, Tensor]) -> Tensor:
    for node in graph.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        operands = (values[name] for name in node.input)
        values[node.output[0]] = OPERATORS[node.op_type](*operands, **attributes)
    return values[graph.output[0].name]


def widen(graph: onnx.GraphProto) -> None:
    """For a model whose inputs and initializers are all floats."""
    for each in graph.initializer:
        each.CopyFrom(numpy_helper.from_array(to_torch(each).numpy(), each.name))
    for each in (*graph.input, *graph.output):
        each.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE


# In float32, rounding moves a few of ResNet's activations across a kink of relu, and PyTorch's own
# gradients are then 3.5e-3 from the exact ones. So float64 is the sharp test of that model.
@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [("resnet18", "float64", 1e-10), ("resnet18", "float32", 1e-2), ("minilm", "float32", 1e-4)],
)
def test_gradients_by_all_weights_match_pytorch(name: str, dtype: str, tolerance: float) -> None:
    models.fetch(name)
    path, feed = models.path(name, "legacy"), models.inputs(name)
    model = onnx.load(path)
    initializers = {each.name: to_torch(each) for each in model.graph.initializer}
    weights = {key: w.requires_grad_() for key, w in initializers.items() if w.is_floating_point()}
    output = run_in_torch(model.graph, initializers | {k: to_torch(x) for k, x in feed.items()})
    oracle = onnx_models.onnx_runtime(path).run(None, feed)
    onnx_models.assert_close([output.detach().float().numpy()], oracle)

    # A plain sum would hardly depend on what comes before a normalization.
    cotangent = np.random.default_rng(0).standard_normal(output.shape, np.float32)
    expected = torch.autograd.grad(output, list(weights.values()), to_torch(cotangent))
    model.graph.initializer.append(numpy_helper.from_array(cotangent, "cotangent"))
    last = model.graph.output[0]
    model.graph.node.append(helper.make_node("Mul", [last.name, "cotangent"], ["weighted"]))
    last.name = "weighted"
    if dtype == "float64":
        widen(model.graph)
        feed = {key: x.astype(dtype) for key, x in feed.items()}
    _, *actual = mt.compile(mt.gradient(model, wrt=weights)).run(feed)

    # Some gradients, such as that of a key's bias, are zero but for rounding.
    noise = np.finfo(dtype).eps * max(float(each.abs().max()) for each in expected)
    for ours, theirs in zip(actual, expected, strict=True):
        allowed = onnx_models.allowed_errors(theirs.numpy(), tolerance) + noise
        onnx_models.assert_within(ours, theirs.numpy(), allowed)
