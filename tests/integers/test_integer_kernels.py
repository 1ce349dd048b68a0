"""Integer products and convolutions are exact, and the same on every target."""

import re
from collections.abc import Callable

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import ModelBuilder
from processors import X86_TARGETS, ArmRunner, running_on

import minitvm as mt
from minitvm import autoschedule as auto

INSTRUCTIONS = ["vpdpbusd", "vpmaddubsw", "vpmaddwd", "sdot", "smmla"]
TARGETS = ["x86-64", *X86_TARGETS]

Answered = tuple[mt.Graph, onnx_models.Feed, list[np.ndarray]]


def any_bytes(random: np.random.Generator, dtype: type, *shape: int) -> np.ndarray:
    return random.integers(0, 256, shape).astype(dtype)


def mostly_small(random: np.random.Generator, *shape: int) -> np.ndarray:
    """Weights of which some neighbours would saturate vpmaddubsw, and most would not."""
    return np.clip(random.normal(0, 36, shape).round(), -128, 127).astype(np.int8)


def convolve(x: np.ndarray, w: np.ndarray, stride: int, pad: int, groups: int) -> np.ndarray:
    x = np.pad(x.astype(np.int64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    parts = zip(
        np.split(windows[:, :, ::stride, ::stride], groups, 1), np.split(w, groups), strict=True
    )
    return np.concatenate([np.einsum("ncyxij,kcij->nkyx", a, b) for a, b in parts], 1)


def integer_layers() -> tuple[onnx.ModelProto, dict[str, np.ndarray], list[np.ndarray]]:
    """Products and convolutions of many kinds, their inputs, and NumPy's answers."""
    b, random = ModelBuilder(), np.random.default_rng(0)
    feed, outputs, expected = {}, [], []

    def given(value: np.ndarray, rows: int | str | None = None) -> str:
        name = f"x{len(feed)}"
        feed[name] = value
        return b.input(name, [rows or value.shape[0], *value.shape[1:]], value.dtype)

    def fixed(value: np.ndarray) -> str:
        return b.constant(value, value.dtype)

    def product(
        x: np.ndarray,
        w: np.ndarray,
        zero_points: bool,
        place: Callable = fixed,
        rows: str | None = None,
    ) -> None:
        zx, zw = any_bytes(random, x.dtype), any_bytes(random, w.dtype, w.shape[1])
        zeros = [fixed(zx), fixed(zw)] if zero_points else []
        outputs.append(b.node("MatMulInteger", given(x, rows), place(w), *zeros))
        expected.append((np.int64(x) - zx * zero_points) @ (np.int64(w) - zw * zero_points))

    def convolution(x: np.ndarray, w: np.ndarray, stride: int, pad: int, zw: int = 0) -> None:
        zx, groups = any_bytes(random, x.dtype), x.shape[1] // w.shape[1]
        operands = given(x), fixed(w), fixed(zx), b.constant(zw, w.dtype)
        outputs.append(
            b.node("ConvInteger", *operands, strides=[stride] * 2, pads=[pad] * 4, group=groups)
        )
        expected.append(convolve(np.int64(x) - zx, np.int64(w) - zw, stride, pad, groups))

    product(np.full((3, 64), 255, np.uint8), np.full((64, 20), 127, np.int8), False)
    # At the very edge of saturating, and just over it.
    pairs = [[64, 64], [64, 65], [-64, -64], [-64, -65], [-128, 0], [-128, -1], [127, -128]]
    edge = np.kron(np.eye(7, dtype=np.int8), np.ones((4, 3), np.int8)) * np.tile(pairs, 2).reshape(
        -1, 1
    )
    product(np.full((2, 28), 255, np.uint8), np.int8(edge), False)
    product(any_bytes(random, np.uint8, 13, 200), mostly_small(random, 200, 37), False, rows="m")
    product(any_bytes(random, np.int8, 1, 30), any_bytes(random, np.uint8, 30, 5), True)
    product(any_bytes(random, np.int8, 9, 21), any_bytes(random, np.int8, 21, 18), True, given)
    convolution(any_bytes(random, np.uint8, 2, 3, 9, 8), mostly_small(random, 10, 3, 3, 3), 2, 1)
    convolution(
        any_bytes(random, np.int8, 1, 8, 5, 6), any_bytes(random, np.uint8, 9, 8, 3, 2), 1, 1, 77
    )
    convolution(
        any_bytes(random, np.uint8, 1, 20, 6, 6), any_bytes(random, np.int8, 20, 1, 3, 3), 1, 1
    )
    for channels, size in (20, 7), (33, 5):
        x = any_bytes(random, np.uint8, 1, channels, 9, 11)
        convolution(x, any_bytes(random, np.int8, channels, 1, size, size), 1, size // 2)
    convolution(
        any_bytes(random, np.int8, 1, 16, 8, 8), any_bytes(random, np.uint8, 16, 1, 5, 6), 1, 1, 9
    )
    convolution(
        any_bytes(random, np.uint8, 1, 12, 4, 4), any_bytes(random, np.int8, 10, 6, 1, 1), 1, 0
    )
    convolution(
        any_bytes(random, np.uint8, 1, 4, 4, 4), any_bytes(random, np.int8, 6, 2, 2, 2), 1, 1, -5
    )
    return b.model(*outputs), feed, expected


@pytest.mark.parametrize("target", [*TARGETS, "aarch64"])
def test_integer_layers_compile(target: str) -> None:
    model, _, expected = integer_layers()
    assert len(mt.compile(model, target=target).outputs) == len(expected)


@running_on(*TARGETS, "native")
def test_integer_layers_are_exact(target: str) -> None:
    model, feed, expected = integer_layers()
    actual = mt.compile(model, target=target).run(feed)
    assert actual[0][0, 0] == 2_072_640
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype == np.int32
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("target", ["aarch64", "neoverse-v1"])
def test_integer_layers_are_exact_on_arm(arm: ArmRunner, target: str) -> None:
    model, feed, expected = integer_layers()
    expected = [np.int32(each) for each in expected]
    onnx_models.assert_identical(arm.run(model, feed, expected, target=target), expected)


@pytest.mark.parametrize("rows", [2, 3, 8, 21])
def test_smmla_takes_rows_in_pairs(arm: ArmRunner, rows: int) -> None:
    b, random = ModelBuilder(), np.random.default_rng(rows)
    x, w = any_bytes(random, np.int8, rows, 72), any_bytes(random, np.int8, 72, 29)
    model = b.model(b.node("MatMulInteger", b.input("x", x.shape, np.int8), b.constant(w, np.int8)))
    loops = mt.inspect(model, "loops", target="neoverse-v1")
    assert "add= mma(" in loops
    assert ("add= smmla" in loops) == (rows == 3)  # which leaves a row without a partner
    expected = [np.int32(x) @ w]
    actual = arm.run(model, {"x": x}, expected, target="neoverse-v1")
    onnx_models.assert_identical(actual, expected)
    with pytest.raises(mt.Error, match="lacks i8mm"):
        arm.run(model, {"x": x}, expected, "neoverse-n1", "neoverse-v1")


def test_only_a_library_with_sdot_asks_for_it(arm: ArmRunner) -> None:
    b = ModelBuilder()
    x = {"x": np.ones((2, 8), np.uint8)}
    model = b.model(
        b.node(
            "MatMulInteger", b.input("x", [2, 8], np.uint8), b.constant(np.ones((8, 4)), np.int8)
        )
    )
    with pytest.raises(mt.Error, match="lacks dotprod"):
        arm.run(model, x, [np.zeros((2, 4), np.int32)], "cortex-a72")
    copy = arm.run(onnx_models.identity(np.uint8, [2, 8]), x, [x["x"]], "cortex-a72")
    onnx_models.assert_identical(copy, [x["x"]])


@pytest.fixture(scope="module")
def quantized() -> Answered:
    """A network, its feed, and its outputs on this processor."""
    b = ModelBuilder()
    x = b.node(
        "Relu",
        b.node(
            "Conv", b.input("x", ["n", 3, 10, 9]), b.weight(12, 3, 3, 3), b.weight(12), pads=[1] * 4
        ),
    )
    x = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = b.node("Add", x, b.node("Conv", x, b.weight(12, 1, 3, 3), group=12, pads=[1] * 4))
    model = b.model(b.node("MatMul", b.node("Flatten", x), b.weight(300, 7)))
    feed = {"x": np.random.default_rng(0).standard_normal((5, 3, 10, 9), np.float32)}
    graph = mt.quantize(model, feed)
    return graph, feed, mt.compile(graph).run(feed)


@running_on(*TARGETS)
def test_a_quantized_network_gives_the_same_bits(quantized: Answered, target: str) -> None:
    graph, feed, expected = quantized
    onnx_models.assert_identical(mt.compile(graph, target=target).run(feed), expected)


def test_a_quantized_network_gives_the_same_bits_on_arm(
    quantized: Answered, arm: ArmRunner
) -> None:
    graph, feed, expected = quantized
    onnx_models.assert_identical(arm.run(graph, feed, expected), expected)


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        ("icelake-server", r"vpdpbusd\s.*zmm", "vpmaddubsw"),
        ("alderlake", r"\{vex\}\s+vpdpbusd\s.*ymm", "zmm"),
        ("x86-64-v4", r"vpmaddubsw\s.*zmm", "vpdpbusd"),
        ("x86-64-v3", r"vpmaddubsw\s.*ymm", "vpdpbusd"),
        ("aarch64", r"sdot\s", "udot"),
        ("neoverse-v1", r"usmmla\s", "sdot"),
        ("apple-m2", r"sdot\s", "mmla"),
        ("cortex-a72", "mla", "sdot"),
    ],
)
def test_each_target_gets_its_instruction(target: str, present: str, absent: str) -> None:
    b = ModelBuilder()
    weights = b.constant(mostly_small(np.random.default_rng(0), 64, 32), np.int8)
    model = b.model(b.node("MatMulInteger", b.input("x", [8, 64], np.uint8), weights))
    assembly = mt.inspect(model, "asm", target=target)
    assert re.search(present, assembly)
    assert absent not in assembly


def test_a_convolution_has_safe_and_unsafe_steps_too() -> None:
    b = ModelBuilder()
    weights = b.constant(mostly_small(np.random.default_rng(0), 32, 16, 3, 3), np.int8)
    model = b.model(b.node("ConvInteger", b.input("x", [1, 16, 9, 9], np.uint8), weights))
    loops = mt.inspect(model, "loops", target="x86-64-v3")
    dots = re.findall(r"add= (vp[a-z]+)(.*)", loops)
    steps = [(name, operands.count("pack0[")) for name, operands in dots]
    assert steps == [("vpmaddubsw", 2), ("vpmaddubsw", 1), ("vpmaddwd", 1)]


@running_on(*TARGETS, "native")
def test_steps_share_sixteen_bits_only_where_that_is_safe(target: str) -> None:
    """Weights crowd round the bounds for a couple and a single, and the inputs reach them."""
    b, random = ModelBuilder(), np.random.default_rng(3)
    sizes = [[31, 32, 32, 32, 33], [0, 0, 1, 63, 64, 65], [0] * 200 + [127], [-40, 40, 24, -24]]
    matrices = [np.int8(sign * random.choice(s, (300, 1))) for s in sizes for sign in (1, -1)]
    matrices = [np.tile(w, 16) for w in matrices] + [mostly_small(random, 300, 16) // 2]
    x = b.input("x", ["n", 300], np.uint8)
    model = b.model(*(b.node("MatMulInteger", x, b.constant(w, np.int8)) for w in matrices))
    rows = np.uint8([255 * (sign * w[:, 0] > 0) for w in matrices for sign in (1, -1)])
    for actual, w in zip(mt.compile(model, target=target)(rows), matrices, strict=True):
        np.testing.assert_array_equal(actual, np.int64(rows) @ w)


@pytest.mark.parametrize("shape", [["n", 8, "h", "w"], [2, 8, 9, 7]])
@running_on("x86-64-v3", "native")
def test_sorted_steps_find_their_place_in_any_image(shape: list[int | str], target: str) -> None:
    b, random = ModelBuilder(), np.random.default_rng(4)
    x, w = any_bytes(random, np.uint8, 2, 8, 9, 7), mostly_small(random, 32, 8, 3, 2)
    operands = b.input("x", shape, np.uint8), b.constant(w, np.int8)
    model = b.model(*(b.node("ConvInteger", *operands, dilations=[d, d]) for d in (1, 2)))
    spread = np.kron(w, [[1, 0], [0, 0]])[..., :-1, :-1]
    outputs = mt.compile(model, target=target)(x)
    for actual, dense in zip(outputs, (w, spread), strict=True):
        np.testing.assert_array_equal(actual, convolve(x, dense, 1, 0, 1))


@pytest.mark.parametrize("instruction", INSTRUCTIONS)
@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_any_instruction_can_be_asked_for(instruction: str, left: type, right: type) -> None:
    random = np.random.default_rng(1)
    w = any_bytes(random, right, 22, 19)
    kernel = mt.kernel(
        f"input A: {np.dtype(left)}[M, 22]; S[i, j] += int32(A[i, k]) * int32(W[k, j]); "
        "C[i, j] = S[i, j] + 1",
        W=w,
    )
    schedule = auto.ScheduleConfig().tensorize("S:k", instruction).vectorize("S:j", 6)
    x = any_bytes(random, left, 5, 22)
    np.testing.assert_array_equal(kernel.compile(schedule)(x)[0], np.int64(x) @ w + 1)


def tuners_candidates(w: np.ndarray, target: str) -> tuple[auto.Kernel, list[auto.ScheduleConfig]]:
    kernel = mt.kernel("input A: uint8[11, 600]; C[i, j] += int32(A[i, k]) * int32(W[k, j])", W=w)
    scheduler = auto.AutoScheduler(measure=auto.MeasureOptions(target=target))
    space = scheduler.analyze_and_create_search_space(kernel)
    return kernel, [space.config(point) for point in space.sample(12)]


def test_the_tuner_may_try_both_instructions_of_avx2() -> None:
    _, configs = tuners_candidates(mostly_small(np.random.default_rng(2), 600, 40), "x86-64-v3")
    assert all(any(name in each.text() for each in configs) for name in INSTRUCTIONS[1:3])


@running_on("x86-64-v3", "native")
def test_every_schedule_that_the_tuner_may_try_is_exact(target: str) -> None:
    random = np.random.default_rng(2)
    w, x = mostly_small(random, 600, 40), any_bytes(random, np.uint8, 11, 600)
    kernel, configs = tuners_candidates(w, target)
    for config in configs:
        np.testing.assert_array_equal(kernel.compile(config, target=target)(x)[0], np.int64(x) @ w)


@pytest.mark.parametrize(
    ("definition", "schedule", "reason"),
    [
        ("float32", auto.ScheduleConfig().tensorize("k", "sdot"), "products of two bytes"),
        ("int32", auto.ScheduleConfig().tensorize("k", "fma"), "the instructions are vpdpbusd"),
        ("int32", auto.ScheduleConfig().tensorize("j", "sdot"), "no reduction loop"),
        ("int32", auto.ScheduleConfig().split("k", 2).tensorize("C:k", "sdot"), "before"),
        ("int32", auto.ScheduleConfig().tensorize("k", "vpdpbusd"), "cache the write first"),
    ],
)
def test_tensorize_says_why_not(
    definition: str, schedule: auto.ScheduleConfig, reason: str
) -> None:
    kernel = mt.kernel(
        f"input A: int8[4, 8]; input B: int8[8, 4]; "
        f"C[i, j] += {definition}(A[i, k]) * {definition}(B[k, j])"
    )
    with pytest.raises(mt.Error, match=reason):
        kernel.compile(schedule)
