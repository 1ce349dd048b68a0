"""Each default rule of a GPU, at sizes that leave tails, against exact answers."""

import itertools
from collections.abc import Callable

import gpus
import numpy as np
import pytest
import text_models
from text_models import TYPES, edge_values

import minitvm as mt
from minitvm import autoschedule as auto


def whole_numbers(*shape: int, dtype: str = "float32") -> np.ndarray:
    """Small, so that sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def assert_as_on_cpu(graph: mt.Graph, target: str, *inputs: np.ndarray) -> None:
    expected = mt.compile(graph, winograd=False)(*inputs)
    for a, e in zip(mt.compile(graph, target=target)(*inputs), expected, strict=True):
        np.testing.assert_array_equal(a, e, strict=True)


def product(m: int | str, k: int | str, n: int | str, dtype: str = "float32") -> mt.Graph:
    return text_models.graph(f"""(%a: {dtype}[{m}, {k}], %b: {dtype}[{k}, {n}]) {{
        %p = contract %a, %b {{batch=0, depth=1, accumulator=float32}}
        %y = abs %p
        return %y }}""")


# A function, its arguments' shapes, and what its loops must hold.
RULES: dict[str, tuple[Callable[..., object], list[tuple[int, ...]], str]] = {
    "vectors": (lambda x, y: x * y + 1, [(130, 260), (260,)], "vector"),
    "transpose": (lambda x: x.T + 1, [(45, 70)], "shared local"),
    "long rows": (lambda x: x - mt.max(x, axis=1, keepdims=True), [(5, 1100)], "partial3"),
    "short rows": (lambda x: x * mt.sum(x, axis=1, keepdims=True), [(300, 3)], "thread"),
    "columns": (lambda x: mt.sum(x, axis=0), [(3001, 37)], "barrier"),
    "one number": (lambda x: mt.sum(x), [(70001,)], "partial2"),
    "one row": (lambda x, w: x @ w, [(1, 700), (700, 90)], "barrier"),
    "running sums": (lambda x: mt.cumsum(x, axis=1), [(3, 9, 5)], "thread"),
    "tails": (lambda x, w: mt.relu(x @ w), [(75, 37), (37, 43)], "shared local"),
    "transposed factors": (lambda x, w: x.T @ w.T, [(48, 40), (24, 48)], "shared local"),
    "a batch": (lambda x, w: x @ w, [(140, 70, 16), (140, 16, 72)], "[64]"),
    "a long reduction": (lambda x, w: x @ w, [(9, 1024), (1024, 12)], "partial"),
    "convolution": (lambda x, w: mt.conv(x, w), [(2, 16, 9, 8), (20, 16, 3, 3)], "shared local"),
}


@pytest.mark.parametrize("name", RULES)
def test_default_schedules(name: str, target: str) -> None:
    function, shapes, sign = RULES[name]
    inputs = [whole_numbers(*shape) for shape in shapes]
    graph = mt.jit(function).graph(*inputs)
    assert sign in mt.inspect(graph, "loops", target=target)
    assert_as_on_cpu(graph, target, *inputs)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_the_sums_of_a_product_of_any_size_are_in_registers(dtype: str) -> None:
    sides = [8, 9, 17, 50, 70, 129, 20001]
    for m, n in itertools.product(sides, sides):
        graph = text_models.graph(f"""(%a: {dtype}[{m}, 20], %b: {dtype}[20, {n}]) {{
            %y = contract %a, %b {{batch=0, depth=1, accumulator={dtype.replace("16", "32")}}}
            return %y }}""")
        for target in ("opencl", "cuda"):
            assert "\n  local out.cache:" in mt.inspect(graph, "loops", target=target), (m, n)


def test_one_product_serves_every_size(target: str) -> None:
    executable = mt.compile(product("m", "k", "n"), target=target)
    for m, k, n in [(1, 1, 1), (0, 3, 2), (3, 0, 2), (33, 17, 65), (64, 32, 32)]:
        a, b = whole_numbers(m, k), whole_numbers(k, n)
        np.testing.assert_array_equal(executable(a, b)[0], np.abs(a @ b))


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("sizes", [(16, 16, 8), (75, 37, 43), (128, 64, 96), ("m", "k", "n")])
def test_narrow_cuda_products_use_tensor_cores(sizes: tuple[int | str, ...], dtype: str) -> None:
    graph = product(*sizes, dtype)
    assert "mma(" in mt.inspect(graph, "loops", target="cuda")
    assert "mma(" not in mt.inspect(graph, "loops", target="sm_75")
    m, k, n = (size if isinstance(size, int) else 21 for size in sizes)
    a, b = whole_numbers(m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype)
    assert_as_on_cpu(graph, "cuda", a, b)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_space_of_a_cuda_product_is_legal_and_right(dtype: str) -> None:
    (kernel,) = auto.kernels_of(product(70, 48, 50, dtype), target="cuda")
    applier = auto.ScheduleApplier("cuda")
    space = auto.AutoScheduler(
        measure=auto.MeasureOptions(target="cuda")
    ).analyze_and_create_search_space(kernel)
    schedules = [space.config(point) for point in space.sample(40, 0)]
    assert {applier.validate_schedule(kernel, each).reason for each in schedules} == {""}
    a, b = whole_numbers(70, 48, dtype=dtype), whole_numbers(48, 50, dtype=dtype)
    for schedule in schedules[:4]:
        (y,) = applier.apply_schedule(kernel, schedule)(a, b)
        np.testing.assert_array_equal(y, np.abs(np.float32(a) @ np.float32(b)))


@pytest.mark.parametrize("other", ["opencl", "native"])
def test_a_target_without_tensor_cores_runs_the_same_schedule(other: str) -> None:
    (kernel,) = auto.kernels_of(product(40, 24, 20, "float16"), target="cuda")
    schedule = auto.ScheduleApplier("cuda").default_schedule(kernel)
    assert "tensorize" in schedule.text()
    a, b = whole_numbers(40, 24, dtype="float16"), whole_numbers(24, 20, dtype="float16")
    (y,) = auto.ScheduleApplier(other).apply_schedule(kernel, schedule)(a, b)
    np.testing.assert_array_equal(y, np.abs(np.float32(a) @ np.float32(b)))


LARGE_PRODUCTS = [(4096, 4096, 4096), (197, 3072, 770), ("m", "k", "n")]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("sizes", LARGE_PRODUCTS)
def test_large_products_use_shared_memory(sizes: tuple[int | str, ...], dtype: str) -> None:
    assert "shared local" in mt.inspect(product(*sizes, dtype), "loops", target="cuda")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("sizes", LARGE_PRODUCTS)
def test_cuda_products_spill_no_registers(sizes: tuple[int | str, ...], dtype: str) -> None:
    assert gpus.spilled_bytes(product(*sizes, dtype)) == 0


def joined_outputs(dtype: str, operations: list[str]) -> mt.Graph:
    """In one kernel, since a driver takes a while over each."""
    nodes = [f"%{operation.split()[0]} = {operation}" for operation in operations]
    names = [operation.split()[0] for operation in operations]
    nodes += [f"%{name}_as = cast %{name} {{to={dtype}}}" for name in names]
    return text_models.graph(f"""(%a: {dtype}[n], %b: {dtype}[n]) {{ {" ".join(nodes)}
        %all = concat {", ".join(f"%{name}_as" for name in names)} {{axis=0}}
        return %all }}""")


def assert_exact(graph: mt.Graph, inputs: dict[str, np.ndarray], target: str) -> None:
    checks = mt.verify(graph, inputs, target=target).checks
    assert [check.output for check in checks if check.mismatch or check.largest_error != 0] == []


@pytest.mark.parametrize("dtype", TYPES)
def test_operations_are_exact(dtype: str, target: str) -> None:
    graph = joined_outputs(dtype, text_models.exact_operations(dtype))
    assert_exact(graph, text_models.edge_pairs(dtype), target)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", *text_models.FLOATS])
def test_casts_are_exact(dtype: str, target: str) -> None:
    targets = ["bool", "int8", "uint16", "int32", "uint64", "float16", "bfloat16", "float32"]
    assert_exact(text_models.every_cast(dtype, targets), {"x": edge_values(dtype)}, target)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_operation_and_cast_assembles_for_cuda(dtype: str) -> None:
    for graph in (
        joined_outputs(dtype, text_models.exact_operations(dtype)),
        text_models.every_cast(dtype),
    ):
        assert gpus.spilled_bytes(graph) == 0


def test_a_product_sums_an_open_axis_that_one_factor_lacks(target: str) -> None:
    graph = text_models.graph("""(%a: float32[n, m, 16], %b: float32[n, 64]) {
        %t = transpose %a {order=[2, 0, 1]}
        %r = reshape %b {shape=[n, 1, 64]}
        %w = broadcast %r {shape=[n, m, 64]}
        %y = contract %t, %w {batch=0, depth=2, accumulator=float32}
        return %y }""")
    for n, m in (1, 1), (3, 5), (7, 37):
        assert_as_on_cpu(graph, target, whole_numbers(n, m, 16), whole_numbers(n, 64))
