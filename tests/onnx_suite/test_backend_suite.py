"""ONNX's own cases: their answers, their gradients, and their code for another processor."""

import re

import backend_suite
import finite_differences
import numpy as np
import onnx_models
import pytest
import shortfalls
from backend_suite import Case, is_compiled_ahead
from processors import ArmRunner
from systems import WASM_VARIANTS, run_in_node

from minitvm import onnx_backend

CASES = backend_suite.cases()
REFUSED = set(shortfalls.REFUSED.read_text().split())


def each_of(cases: list[Case], one_in: int, each_operator: bool = True) -> pytest.MarkDecorator:
    chosen = backend_suite.sample(cases, one_in, each_operator)
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


def assert_differs_harmlessly(case: Case) -> None:
    inputs, expected = case.data_sets[0]
    actual, *_ = onnx_backend.run_model(case.model, inputs)
    assert (actual.dtype, actual.shape) == (expected[0].dtype, expected[0].shape)
    if "dropout" in case.name:
        np.testing.assert_allclose(actual, (actual != 0) * inputs[0] / (1 - inputs[1]), rtol=1e-6)
    elif re.fullmatch(shortfalls.RANDOM, case.name):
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
    assert (outcome == "refused") == (case.name in REFUSED), message or "it is listed as refused"
    if outcome != "passed":
        assert shortfalls.known_reason(case.name, outcome, message), message
    if outcome == "differs":
        assert_differs_harmlessly(case)


def test_the_importer_refuses_exactly_the_listed_cases() -> None:
    """Importing is quick, so this takes every case. `make onnx-suite` rewrites the list."""
    refused = {case.name for case in CASES if not onnx_backend.is_compatible(case.model)}
    assert refused == REFUSED


# ---- Gradients

# Operators whose results are steps.
STEPPED = re.compile(r"Cast|Quantize|QLinear|Range|MelWeightMatrix|Unique|Bernoulli|Random")


def is_differentiable(case: Case) -> bool:
    if "_expanded" in case.name or not is_compiled_ahead(case):
        return False
    inputs, outputs = case.data_sets[0]
    floats = [x for x in outputs if finite_differences.is_wide_float(x)]
    is_finite = all(
        float(np.abs(x).max(initial=0)) < 1e20 for x in inputs + floats if x.dtype.kind == "f"
    )
    is_stepped = any(STEPPED.search(node.op_type) for node in case.model.graph.node)
    is_stepped |= any(x.dtype == np.float16 for x in inputs)
    return bool(floats and finite_differences.varying_inputs(case)) and is_finite and not is_stepped


@each_of([case for case in CASES if is_differentiable(case)], one_in=100)
def test_gradient_matches_finite_differences(case: Case) -> None:
    finite_differences.check(case)


# ---- Other systems


@each_of([case for case in CASES if is_compiled_ahead(case)], one_in=40, each_operator=False)
def test_runs_on_aarch64(case: Case, arm: ArmRunner) -> None:
    expected = case.data_sets[0][1]
    backend_suite.assert_similar(case, expected, arm.run(*backend_suite.fixed(case), expected))


@pytest.mark.usefixtures("folder")
@each_of([case for case in CASES if is_compiled_ahead(case)], one_in=40)
def test_runs_in_webassembly(case: Case) -> None:
    expected, variant = case.data_sets[0][1], WASM_VARIANTS[len(case.name) % 2]
    actual = run_in_node(*backend_suite.fixed(case), expected, variant)
    backend_suite.assert_similar(case, expected, actual)
