"""ONNX's own cases: their answers, their gradients, and their code for another processor."""

import copy
import re
import subprocess
from pathlib import Path

import backend_suite
import numpy as np
import onnx
import onnx_models
import pytest
import shortfalls
from backend_suite import Case
from onnx import TensorProto, helper, numpy_helper

import minitvm as mt
from minitvm import onnx_backend

CASES = backend_suite.cases()
DOCUMENTED = set(re.findall(r"\w+", (onnx_models.ROOT / "docs/onnx.md").read_text()))


def each_of(cases: list[Case], one_in: int, each_operator: bool = True) -> pytest.MarkDecorator:
    chosen = backend_suite.sample(cases, one_in, each_operator)
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


def assert_differs_harmlessly(case: Case) -> None:
    inputs, expected = case.data_sets[0]
    (actual,) = onnx_backend.run_model(case.model, inputs)
    assert (actual.dtype, actual.shape) == (expected[0].dtype, expected[0].shape)
    if re.fullmatch(shortfalls.RANDOM, case.name):
        assert set(actual.flat) <= {0, 1}
    elif re.fullmatch(shortfalls.DISPUTED, case.name):
        feed = {case.model.graph.input[0].name: inputs[0]}
        onnx_models.assert_close([actual], onnx_models.onnx_runtime(case.model).run(None, feed))
    else:
        assert re.fullmatch(shortfalls.ROUNDING, case.name)
        rounding = np.finfo(actual.dtype).eps * np.abs(expected[0]).max()
        np.testing.assert_allclose(actual, expected[0], rtol=0, atol=2 * rounding)


@each_of(CASES, one_in=20)
def test_passes_or_falls_short_for_a_known_reason(case: Case) -> None:
    outcome, message = backend_suite.outcome(case)
    # A newer onnx brings operators that the manual does not claim.
    lacking = set(re.findall(r"(\w+), in '", message))
    if outcome == "passed" or (lacking and not lacking & DOCUMENTED):
        return
    assert shortfalls.known_reason(case.name, outcome, message), message
    if outcome == "differs":
        assert_differs_harmlessly(case)


def with_constants(case: Case, varying: list[int]) -> onnx.ModelProto:
    """The model with all other inputs as initializers."""
    model = copy.deepcopy(case.model)
    declared = list(model.graph.input)
    del model.graph.input[:]
    for i, (info, value) in enumerate(zip(declared, case.data_sets[0][0], strict=True)):
        if i in varying:
            model.graph.input.append(info)
        else:
            model.graph.initializer.append(numpy_helper.from_array(value, info.name))
    return model


def has_plain_tensors(case: Case) -> bool:
    inputs, outputs = case.data_sets[0]
    plain = all(isinstance(x, np.ndarray) and x.dtype.isbuiltin == 1 for x in inputs + outputs)
    numbers = plain and all(x.dtype.kind in "biuf" for x in inputs + outputs)
    declared = [info for info in case.model.graph.input if info.type.HasField("tensor_type")]
    return numbers and len(inputs) == len(declared)


def is_compiled_ahead(case: Case) -> bool:
    exceptional = "|".join([*shortfalls.DIFFERENCES, "training_dropout.*"])
    supported = {node.op_type for node in case.model.graph.node} <= DOCUMENTED
    return supported and has_plain_tensors(case) and not re.fullmatch(exceptional, case.name)


# ---- Gradients

# Floats that say how much of something there is, and operators whose results are steps.
SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "OneHot": (0, 1), "Dropout": (1,)}
STEPPED = re.compile(r"Cast|Quantize|QLinear|Range|MelWeightMatrix|Unique|Bernoulli|Random")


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
        if x.dtype == np.float32 and x.size > 0 and info.name not in settings
    ]


def is_differentiable(case: Case) -> bool:
    if "_expanded" in case.name or not is_compiled_ahead(case):
        return False
    inputs, outputs = case.data_sets[0]
    floats = [x for x in outputs if x.dtype == np.float32 and x.size > 0]
    is_finite = all(np.abs(x).max(initial=0) < 1e20 for x in inputs + floats if x.dtype.kind == "f")
    is_stepped = any(STEPPED.search(node.op_type) for node in case.model.graph.node)
    is_stepped |= any(x.dtype == np.float16 for x in inputs)
    return bool(floats and varying_inputs(case)) and is_finite and not is_stepped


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


@each_of([case for case in CASES if is_differentiable(case)], one_in=100)
def test_gradient_matches_finite_differences(case: Case) -> None:
    random = np.random.default_rng(0)
    inputs, outputs = case.data_sets[0]
    model = with_constants(case, varying_inputs(case))
    graph = model.graph
    # Each output gets random weights, as the plain sum of a softmax, say, has no gradient.
    floats = [(o.name, y) for o, y in zip(graph.output, outputs, strict=True) if y.dtype == "f4"]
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


# ---- AArch64


@pytest.fixture(scope="module")
def runner(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder of a program that runs whichever model.so lies beside it."""
    folder = tmp_path_factory.mktemp("aarch64")
    mt.compile(onnx_models.product(), target="aarch64").save(folder / "model.so")
    source = Path(__file__).with_name("runner.c")
    subprocess.run(["aarch64-linux-gnu-gcc", "-I.", source, "./model.so"], cwd=folder, check=True)
    return folder


@each_of([case for case in CASES if is_compiled_ahead(case)], one_in=40, each_operator=False)
def test_runs_on_aarch64(case: Case, runner: Path) -> None:
    inputs, expected = case.data_sets[0]
    varying = [i for i, x in enumerate(inputs) if x.ndim > 1 or (x.ndim and x.dtype.kind == "f")]
    model = with_constants(case, varying)
    shapes = {
        info.name: inputs[i].shape for info, i in zip(model.graph.input, varying, strict=True)
    }
    executable = mt.compile(model, target="aarch64", shapes=shapes)
    executable.save(runner / "model.so")
    written = subprocess.run(
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./a.out"],
        input=b"".join(inputs[i].tobytes() for i in varying),
        stdout=subprocess.PIPE,
        cwd=runner,
        check=True,
    ).stdout
    parts = np.split(np.frombuffer(written, np.uint8), np.cumsum([y.nbytes for y in expected])[:-1])
    actual = [part.view(y.dtype).reshape(y.shape) for part, y in zip(parts, expected, strict=True)]
    backend_suite.assert_similar(case, expected, actual)
