"""Whatever decides a size, a position or a branch stays wide, and gives what float32 gives."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import Feed, ModelBuilder, assert_close, onnx_runtime

import minitvm as mt
from minitvm.precision import MixedPrecisionConverter, PrecisionConfig

pytestmark = pytest.mark.parametrize("name", ["fp16", "bf16"])


def uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).random(shape, np.float32)


def assert_as_in_float32(model: onnx.ModelProto, feed: Feed, name: str) -> None:
    assert_close(mt.compile(model, precision=name).run(feed), onnx_runtime(model).run(None, feed))


def types(model: onnx.ModelProto, config: PrecisionConfig | str) -> dict[str, tuple[bool, bool]]:
    """For each node, whether its weights and its activations are narrow."""
    return {
        each.node: (each.weights != "float32", each.activations != "float32")
        for each in MixedPrecisionConverter(config).explain(model)
    }


def resizer() -> onnx.ModelProto:
    b = ModelBuilder()
    factor = b.node("Mul", b.input("factor", [1]), b.constant(0.5))
    scales = b.node("Concat", b.constant([1, 1, 1]), factor, axis=0)
    resized = b.node("Resize", b.node("Relu", b.input("x", [1, 1, 1, "w"])), "", scales)
    return b.model(b.node("Relu", resized))


def test_scales_stay_wide_and_the_image_does_not(name: str) -> None:
    feed = {"factor": np.float32([1.4002]), "x": np.ones((1, 1, 1, 10000), np.float32)}
    assert_as_in_float32(resizer(), feed, name)
    narrow = {node for node, (_, activations) in types(resizer(), name).items() if activations}
    assert narrow == {"Relu_2", "Relu_4"}


def test_only_a_hint_on_the_node_itself_narrows_a_decision(name: str) -> None:
    config = PrecisionConfig.named(name)
    hint = config.narrow_type
    assert not types(resizer(), replace(config, operation_hints={"Mul": hint}))["Mul_0"][1]
    assert not types(resizer(), replace(config, master_weights=True))["Mul_0"][1]
    assert types(resizer(), replace(config, node_hints={"Mul_0": hint}))["Mul_0"][1]


def test_indices_stay_wide(name: str) -> None:
    b = ModelBuilder()
    place = b.node("Add", b.node("Mul", b.input("at", [50]), b.constant(4000)), b.constant(0.5))
    index = b.node("Cast", place, to=TensorProto.INT64)
    model = b.model(b.node("Gather", b.input("x", [4001]), index))
    assert_as_in_float32(model, {"at": uniform(50), "x": uniform(4001)}, name)


def test_a_grid_stays_wide_through_a_transform_of_its_points(name: str) -> None:
    b = ModelBuilder()
    grid = b.node("MatMul", b.input("points", [1, 30, 40, 3]), b.weight(3, 2))
    grid = b.node("Add", grid, b.weight(1, 30, 40, 2, scale=0.01))
    model = b.model(b.node("GridSample", b.input("x", [1, 1, 20, 20]), grid))
    assert_as_in_float32(model, {"points": uniform(1, 30, 40, 3), "x": uniform(1, 1, 20, 20)}, name)


def test_boxes_stay_wide_before_and_after_they_are_chosen(name: str) -> None:
    b = ModelBuilder()
    boxes = b.node("Mul", b.input("boxes", [1, 60, 4]), b.constant(8))
    boxes = b.node("Add", boxes, b.constant(3000))
    scores = b.node("Add", b.input("scores", [1, 1, 60]), b.constant(100))
    kept = b.node("NonMaxSuppression", boxes, scores, b.constant([60], np.int64), b.constant([0.3]))
    chosen = b.node(
        "Gather", boxes, b.node("Gather", kept, b.constant(2, np.int64), axis=1), axis=1
    )
    model = b.model(kept, b.node("Div", chosen, b.constant(1.7)))
    assert_as_in_float32(model, {"boxes": uniform(1, 60, 4), "scores": uniform(1, 1, 60)}, name)


def test_counters_and_conditions_stay_wide_through_loops_and_calls(name: str) -> None:
    @mt.function
    def count_down(left: mt.Tracer, steps: mt.Tracer) -> mt.Tracer:
        return mt.cond(left > 4000, lambda: count_down(left - 1, steps + 1), lambda: steps)

    def f(end: mt.Tracer) -> tuple[mt.Tracer, ...]:
        start = (np.int64(0), np.float32(0), np.zeros(2, np.float32))
        _, one, two = mt.while_loop(lambda c: c[0] < 3001, lambda c: tuple(x + 1 for x in c), start)
        last = mt.while_loop(lambda t: t < end * 0.5, lambda t: t + 1, np.float32(0))
        return one, two, last, count_down(end + 2, mt.asarray(np.int64(0)))

    end = np.float32(4101)
    results = mt.compile(mt.jit(f).graph(end), precision=name)(end)
    assert [each.tolist() for each in results] == [3001, [3001, 3001], 2051, 103]


def test_the_layers_before_an_argmax_are_narrow_and_its_logits_are_not_rounded(name: str) -> None:
    b = ModelBuilder()
    hidden = b.node("Relu", b.node("MatMul", b.input("x", [1, 32]), b.constant(np.eye(32))))
    logits = b.node("MatMul", b.node("LeakyRelu", hidden), b.constant(np.ones((32, 32))))
    model = b.model(
        b.node("ArgMax", b.node("Add", logits, b.constant(np.arange(32) / 1e4)), axis=1)
    )
    assert_as_in_float32(model, {"x": np.ones((1, 32), np.float32)}, name)
    found = types(model, name)
    assert found["MatMul_0"] == found["Relu_1"] == (True, True)
    assert (found["MatMul_3"], found["Add_4"]) == ((True, False), (False, False))


def test_a_comparison_inside_an_activation_decides_nothing(name: str) -> None:
    b = ModelBuilder()
    model = b.model(b.node("LeakyRelu", b.node("MatMul", b.input("x", [2, 4]), b.weight(4, 4))))
    assert types(model, name)["MatMul_0"] == (True, True)
