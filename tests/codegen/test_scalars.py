"""Compiled arithmetic on single elements: edge values, against the evaluator or NumPy."""

import numpy as np
import processors
import pytest
import text_models
from text_models import TYPES, edge_values

import minitvm as mt


def disagreements(graph: mt.Graph, inputs: dict[str, np.ndarray]) -> list[str]:
    checks = mt.verify(graph, inputs).checks
    assert len(checks) == len(graph.outputs)
    return [check.output for check in checks if check.mismatch or check.largest_error != 0]


@pytest.mark.parametrize("dtype", TYPES)
def test_casts_are_exact(dtype: str) -> None:
    assert disagreements(text_models.every_cast(dtype), {"x": edge_values(dtype)}) == []


@pytest.mark.parametrize("dtype", TYPES)
def test_operations_are_exact(dtype: str) -> None:
    graph = text_models.elementwise(dtype, text_models.exact_operations(dtype))
    assert disagreements(graph, text_models.edge_pairs(dtype)) == []


@pytest.mark.parametrize("dtype", text_models.FLOATS)
def test_library_functions_are_close(dtype: str) -> None:
    operations = ["expm1 %a", "log1p %a", "sin %a", "cos %a", "pow %a, %b", "atan2 %a, %b"]
    inputs = text_models.edge_pairs(dtype)
    a, b = (inputs[name].astype(np.float64) for name in "ab")
    results = mt.compile(text_models.elementwise(dtype, operations)).run(inputs)
    with np.errstate(all="ignore"):
        exact = [np.expm1(a), np.log1p(a), np.sin(a), np.cos(a), a**b, np.arctan2(a, b)]
        for actual, expected in zip(results, exact, strict=True):
            text_models.assert_within_ulps(actual, expected.astype(actual.dtype), 2)


@processors.running_on("x86-64", "x86-64-v3")
def test_float16_is_converted_as_numpy_converts_it(target: str) -> None:
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
        singles = np.concatenate([exact, ties, *near, edge_values("float32"), np.float32([65520])])
        expected = [exact, singles.astype(np.float16)]
    graph = text_models.graph("""(%h: float16[m], %s: float32[n]) {
        %wide = cast %h {to=float32} %narrow = cast %s {to=float16} return %wide, %narrow }""")
    for actual, wanted in zip(
        mt.compile(graph, target=target)(halves, singles), expected, strict=True
    ):
        np.testing.assert_array_equal(actual, wanted)
        assert np.array_equal(
            np.signbit(actual) | np.isnan(actual), np.signbit(wanted) | np.isnan(wanted)
        )
