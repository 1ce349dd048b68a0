"""Two layers whose activation overflows the cache are one kernel, which runs tile by tile."""

import math
import re

import numpy as np
import onnx
import onnx_models
import pytest

import minitvm as mt
from minitvm import autoschedule as auto

DEPTHWISE = "Conv<group = 48, pads = [1, 1, 1, 1]>"
LAYERS = {
    "pointwise, depthwise": f"a = Conv(x, widen) b = Relu(a) y = {DEPTHWISE}(b, taps)",
    "strided": "a = Conv(x, widen) b = Relu(a) "
    "y = Conv<group = 48, pads = [2, 1, 2, 3], strides = [2, 2]>(b, more_taps)",
    "unpadded": "a = Conv(x, widen) b = Tanh(a) y = Conv<group = 48, dilations = [2, 1]>(b, taps)",
    "depthwise, pointwise": f"w = Concat<axis = 1>(x, x, x, x) a = {DEPTHWISE}(w, taps) "
    "b = Relu(a) c = Conv(b, narrow) y = Add(c, x)",
    "pointwise, pointwise": "a = Conv(x, widen) b = Relu(a) y = Conv(b, narrow)",
}
SHAPES = {
    "widen": (48, 12, 1, 1),
    "narrow": (12, 48, 1, 1),
    "taps": (48, 1, 3, 3),
    "more_taps": (48, 1, 5, 5),
}
IMAGE = (2, 12, 75, 83)


def model(layers: str, image: tuple[int, ...] = IMAGE) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(shape) for name, shape in SHAPES.items()}
    text = f"(float{list(image)} x) => (float[n, c, h, w] y) {{ {LAYERS[layers]} }}"
    return onnx_models.parsed(text, **weights)


def chained(proto: onnx.ModelProto, target: str = "native") -> list[auto.Kernel]:
    return [k for k in auto.kernels_of(proto, target=target) if k.text().count("add=") == 2]


@pytest.mark.parametrize("layers", LAYERS)
def test_it_matches_onnx_runtime_whether_chained_or_not(layers: str) -> None:
    proto = model(layers)
    inputs = {"x": np.random.default_rng(1).standard_normal(IMAGE, np.float32)}
    expected = onnx_models.onnx_runtime(proto).run(None, inputs)
    onnx_models.assert_close(mt.compile(proto).run(inputs), expected)

    [kernel] = chained(proto)
    space = auto.AutoScheduler().analyze_and_create_search_space(kernel)
    [choice] = (name for name in space.values(space.default_point) if name.endswith(":chain"))
    apart = space.config(space.nearest({choice: 0}))
    assert apart != space.config(space.default_point)
    onnx_models.assert_close(mt.compile(proto, schedules={kernel.key: apart}).run(inputs), expected)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize("layers", LAYERS)
def test_the_activation_is_never_stored_whole(layers: str, target: str) -> None:
    [kernel] = chained(model(layers), target)
    applier = auto.ScheduleApplier(target)
    nests = applier.loop_nests(kernel, applier.default_schedule(kernel))
    shapes = re.findall(r"local \S+: float32\[(.*)\]", nests)
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) <= 6 * 90 * 48


def test_small_layers_stay_apart() -> None:
    assert not chained(model("pointwise, depthwise", (1, 12, 14, 14)))


BLUR = """input X: float32[40, 32]
    rows[y, x < 30] = X[y, x] + X[y, x + 1] + X[y, x + 2]
    out[y < 38, x < 30] = rows[y, x] + rows[y + 1, x] + rows[y + 2, x]"""


def test_store_at_makes_a_line_buffer() -> None:
    kernel = mt.kernel(BLUR)
    schedule = auto.ScheduleConfig().split("out:y", 8).parallel("out:yo")
    schedule.compute_at("rows", "out:yi").store_at("rows", "out:yo")
    nests = kernel.loop_nests(schedule)
    assert "local rows: float32[3, 30]" in nests
    # Only a strip's first iteration computes all three lines.
    assert "for rows.y < min(-2*min(1, out.yi) + 3, " in nests
    x = np.random.default_rng(0).integers(0, 9, (40, 32)).astype(np.float32)
    expected = np.lib.stride_tricks.sliding_window_view(x, (3, 3)).sum((2, 3))
    np.testing.assert_array_equal(kernel.compile(schedule)(x)[0], expected)


def test_store_at_needs_a_serial_loop_inside_it() -> None:
    schedule = auto.ScheduleConfig().split("out:y", 8).compute_at("rows", "out:yo")
    with pytest.raises(mt.Error, match="rows must be stored outside a serial loop"):
        mt.kernel(BLUR).compile(schedule.store_at("rows", "out:yi"))
