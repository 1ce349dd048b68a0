"""What a conversion computes, against NumPy's float16 and ONNX Runtime's float32."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_models
import pytest
from onnx import TensorProto, helper
from onnx_models import ModelBuilder, assert_identical, onnx_runtime

import minitvm as mt
from minitvm.precision import MixedPrecisionConverter, PrecisionConfig, PrecisionPolicy

# A few roundings, as a share of an element and its typical neighbours.
TOLERANCE = {"fp32": 1e-6, "fp16": 4e-3, "bf16": 3e-2, "auto": 2e-3, "measured": 4e-3}
LOWEST = np.finfo(np.float32).min
ROUNDED = replace(PrecisionConfig.named("fp16"), excess_precision=False)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def half(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float16).astype(np.float32)


def assert_near(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], name: str) -> None:
    onnx_models.assert_close(actual, expected, TOLERANCE[name])


def in_precision(model: onnx.ModelProto, name: str, target: str = "x86-64-v3") -> mt.Graph:
    """`auto` goes by the target, and for this one it makes only weights narrow."""
    config = replace(PrecisionConfig.named(name), target=target)
    if name == "measured":
        config.excess_precision = False
    return MixedPrecisionConverter(config).convert_graph(model)


def assert_survives(model: onnx.ModelProto, feed: onnx_models.Feed, name: str = "fp16") -> None:
    actual = mt.compile(in_precision(model, name)).run(feed)
    assert_near(actual, onnx_runtime(model).run(None, feed), name)


def activations(model: onnx.ModelProto, config: PrecisionConfig | str = "fp16") -> dict[str, str]:
    return {each.node: each.activations for each in MixedPrecisionConverter(config).explain(model)}


@pytest.mark.parametrize(
    ("model", "feed", "name"),
    [
        (onnx_models.cnn, onnx_models.cnn_inputs(2), "fp16"),
        (onnx_models.cnn, onnx_models.cnn_inputs(2), "auto"),
        (onnx_models.transformer, onnx_models.transformer_inputs(3, 11), "bf16"),
        (onnx_models.transformer, onnx_models.transformer_inputs(3, 11), "measured"),
    ],
)
def test_networks_stay_near_float32(model: type, feed: onnx_models.Feed, name: str) -> None:
    assert_survives(model(), feed, name)


def test_a_narrow_node_rounds_its_operands_and_its_result_and_nothing_between() -> None:
    b = ModelBuilder()
    w, bias, x = normal(5, 7), normal(7), normal(3, 5)
    y = b.node("MatMul", b.input("x", [3, 5]), b.constant(w))
    y = b.node("Reshape", b.node("Add", y, b.constant(bias)), b.constant([21], np.int64))
    model = b.model(b.node("Abs", b.node("Mul", y, b.constant(0.3))))
    product = half(half(x).astype(np.float64) @ half(w))
    expected = np.abs(half(half(product + half(bias)) * half(np.float32(0.3)))).ravel()
    assert_identical(mt.compile(model, precision=ROUNDED)(x), [expected])
    # Into the product, out of its accumulator, and back for Abs.
    assert MixedPrecisionConverter("fp16").convert_graph(model).text().count("= cast ") == 3


@pytest.mark.parametrize(("name", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_by_default_a_cpu_rounds_only_what_makes_it_faster(name: str, dtype: type) -> None:
    b = ModelBuilder()
    w, bias, x = normal(5, 7), normal(7), 1e5 * normal(3, 5)
    y = b.node("Add", b.node("MatMul", b.input("x", [3, 5]), b.constant(w)), b.constant(bias))
    expected = np.float32(x.astype(np.float64) @ w.astype(dtype).astype(np.float32) + bias)
    onnx_models.assert_close(mt.compile(b.model(y), precision=name)(x), [expected], 1e-6)


def test_products_accumulate_in_float32() -> None:
    b = ModelBuilder()
    model = b.model(b.node("MatMul", b.input("x", [1, 8192]), b.constant(np.ones((8192, 3)))))
    for name in ("fp16", "bf16"):
        assert (mt.compile(model, precision=name)(np.ones((1, 8192), np.float32))[0] == 8192).all()


@pytest.mark.parametrize("name", ["fp16", "bf16"])
@pytest.mark.parametrize("hidden", [LOWEST, -1e4])
def test_a_mask_made_by_arithmetic_keeps_its_meaning(name: str, hidden: float) -> None:
    b = ModelBuilder()
    scores = b.node("MatMul", b.input("x", [2, 4]), b.weight(4, 4))
    mask = b.node("Mul", b.node("Sub", b.constant(1), b.input("seen", [2, 4])), b.constant(hidden))
    scaled = b.node("Div", b.node("Add", scores, mask), b.constant(2))
    seen = np.float32([[1, 1, 0, 1], [0, 0, 0, 0]])
    assert_survives(b.model(b.node("Softmax", scaled)), {"x": normal(2, 4), "seen": seen}, name)


def test_a_mask_that_is_an_input_keeps_its_meaning() -> None:
    b = ModelBuilder()
    scores = b.node("MatMul", b.input("x", [2, 4]), b.weight(4, 4))
    model = b.model(b.node("Softmax", b.node("Add", scores, b.input("mask", [2, 4]))))
    mask = np.float32([[0, -np.inf, LOWEST, 0], [LOWEST] * 4])
    assert_survives(model, {"x": normal(2, 4), "mask": mask})
    assert activations(model)["MatMul_0"] == "float16"


def test_only_a_hint_on_the_node_itself_narrows_a_mask() -> None:
    b = ModelBuilder()
    model = b.model(b.node("Mul", b.input("x", [2]), b.constant(LOWEST)))
    assert (
        activations(model, PrecisionConfig(operation_hints={"Mul": "float16"}))["Mul_0"]
        == "float32"
    )
    assert (
        activations(model, PrecisionConfig(node_hints={"Mul_0": np.float16}))["Mul_0"] == "float16"
    )


def test_a_converter_keeps_its_own_hints() -> None:
    b = ModelBuilder()
    model = b.model(b.node("Relu", b.node("Relu", b.input("x", [2]))))
    config = PrecisionConfig()
    converter = MixedPrecisionConverter(config)
    converter.set_operation_precision("Relu", np.float16)
    converter.set_node_precision("Relu_1", "bfloat16")
    assert [each.activations for each in converter.explain(model)] == ["float16", "bfloat16"]
    assert config == PrecisionConfig()


def test_a_spelled_out_layer_norm_neither_overflows_nor_divides_by_zero() -> None:
    b = ModelBuilder()
    x = b.input("x", [3, 16])
    centred = b.node("Sub", x, b.node("ReduceMean", x, axes=[-1]))
    variance = b.node("ReduceMean", b.node("Mul", centred, centred), axes=[-1])
    y = b.node("Div", centred, b.node("Sqrt", b.node("Add", variance, b.constant(1e-12))))
    model = b.model(b.node("MatMul", b.node("Mul", y, b.weight(16, mean=1)), b.weight(16, 4)))
    rows = np.stack([1000 * normal(16), np.full(16, 3, np.float32), 1000 + normal(16)])
    assert_survives(model, {"x": rows})
    assert activations(model)["MatMul_8"] == "float16"


def test_spelled_out_activations_have_finite_values_and_gradients() -> None:
    def gelu(x: mt.Tracer) -> mt.Tracer:
        return 0.5 * x * (1 + mt.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    def total(x: mt.Tracer) -> mt.Tracer:
        return gelu(30 * x) + mt.log(1 + mt.exp(x))

    x = np.float32([-60, -1, 0.5, 60])
    graph = mt.jit(total).graph(x)
    narrow = mt.compile(mt.gradient(graph, precision="fp16"))(x)
    assert_near(narrow, mt.compile(mt.gradient(graph))(x), "fp16")


def test_angles_stay_wide() -> None:
    b = ModelBuilder()
    positions = b.node("Cast", b.input("positions", [3, 1], np.int64), to=TensorProto.FLOAT)
    model = b.model(b.node("Sin", b.node("MatMul", positions, b.constant([[0.9, 0.31]]))))
    assert_survives(model, {"positions": np.int64([[1], [2049], [4001]])})


def test_the_nodes_inside_a_loop_are_converted() -> None:
    def info(name: str, element: int, shape: list[int]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, element, shape)

    b = ModelBuilder()
    w, x = normal(4, 4), normal(2, 4)
    nodes = [
        helper.make_node("MatMul", ["h", b.constant(w)], ["p"], "inner"),
        helper.make_node("Relu", ["p"], ["next"]),
        helper.make_node("Identity", ["go"], ["again"]),
    ]
    flag, state = (TensorProto.BOOL, []), (TensorProto.FLOAT, [2, 4])
    inputs = [info("i", TensorProto.INT64, []), info("go", *flag), info("h", *state)]
    body = helper.make_graph(nodes, "body", inputs, [info("again", *flag), info("next", *state)])
    model = b.model(b.node("Loop", b.input("n", [], np.int64), "", b.input("x", [2, 4]), body=body))
    expected = x
    for _ in range(3):
        expected = np.maximum(half(half(expected).astype(np.float64) @ half(w)), 0)
    assert_identical(mt.compile(model, precision=ROUNDED)(np.int64(3), x), [expected])
    assert "float32[4, 4]" not in mt.inspect(model, precision=ROUNDED)
    assert (
        activations(
            model, replace(PrecisionConfig.named("fp16"), node_hints={"Loop_0": "float32"})
        )["inner"]
        == "float32"
    )


def test_a_recursive_function_takes_its_weights_narrow() -> None:
    w, x = normal(4, 4), normal(2, 4)

    @mt.function
    def repeat(h: mt.Tracer, weights: mt.Tracer, n: mt.Tracer) -> mt.Tracer:
        return mt.cond(n > 0, lambda: repeat(h @ weights, weights, n - 1), lambda: h)

    graph = mt.jit(lambda h, n: repeat(h, mt.asarray(w), n)).graph(x, np.int64(0))
    expected = half(half(half(x).astype(np.float64) @ half(w)).astype(np.float64) @ half(w))
    assert_identical(mt.compile(graph, precision=ROUNDED)(x, np.int64(2)), [expected])
    assert "float32[4, 4]" not in mt.inspect(graph, precision=ROUNDED)


def tied_embedding(is_tied: bool = True) -> onnx.ModelProto:
    b = ModelBuilder()
    table = b.weight(2100, 128)
    rows = b.node("Gather", table, b.input("tokens", ["n"], np.int64))
    rows = b.node("LayerNormalization", rows, b.weight(128, mean=1), b.weight(128))
    head = table if is_tied else b.weight(2100, 128)
    return b.model(b.node("MatMul", rows, b.node("Transpose", head)))


def test_a_tied_table_is_not_rearranged_in_each_run() -> None:
    nests = re.findall(r"^nest (\w+)", mt.inspect(tied_embedding(), "loops"), re.MULTILINE)
    assert nests
    assert [name for name in nests if name.endswith("_transpose")] == []


@pytest.mark.parametrize(
    ("policy", "target", "name"),
    [(name, "x86-64-v3", name) for name in ("fp16", "bf16", "auto")] + [("auto", "znver4", "bf16")],
)
def test_weights_take_half_the_room_in_a_saved_graph_and_a_library(
    policy: str, target: str, name: str, tmp_path: Path
) -> None:
    def sizes(graph: mt.Graph, stem: str) -> np.ndarray:
        graph.save(tmp_path / f"{stem}.onnx")
        mt.compile(graph).save(tmp_path / f"{stem}.so")
        return np.array([(tmp_path / f"{stem}.{kind}").stat().st_size for kind in ("onnx", "so")])

    model, feed = tied_embedding(), {"tokens": np.int64([5, 2099, 0])}
    converted = in_precision(model, policy, target)
    narrow, wide = sizes(converted, "narrow"), sizes(mt.load(model), "wide")
    assert narrow[0] < 0.52 * wide[0]
    # An instruction for narrow products needs a copy of the table in a layout of its own.
    copies = wide if policy == "fp16" else sizes(mt.load(tied_embedding(is_tied=False)), "two")
    assert narrow[1] < 0.52 * copies[1]
    expected = onnx_runtime(model).run(None, feed)
    assert_near(mt.compile(converted).run(feed), expected, name)
    assert_near(onnx_runtime(tmp_path / "narrow.onnx").run(None, feed), expected, name)
    # Nor is a table widened whole while the model runs.
    optimized = mt.inspect(converted, "optimized")
    assert "float32[2100, 128]" not in optimized
    assert "float32[128, 2100]" not in optimized


@pytest.mark.parametrize("name", ["fp32", "fp16", "bf16"])
def test_one_row_gets_the_same_bits_alone_as_among_others(name: str) -> None:
    b = ModelBuilder()
    y = b.node("MatMul", b.input("x", ["batch", "length", 70]), b.weight(70, 83))
    model = b.model(b.node("Relu", b.node("Add", y, b.weight(83))))
    executable, x = mt.compile(model, precision=name), normal(3, 5, 70)
    (whole,) = executable(x)
    assert_near([whole], onnx_runtime(model).run(None, {"x": x}), name)
    for batch, length in ((1, 1), (1, 2), (2, 1), (0, 1)):
        assert_identical(executable(x[:batch, :length]), [whole[:batch, :length]])


@pytest.mark.parametrize(("name", "widens"), [("fp16", "vcvtph2ps"), ("bf16", "vpmovzxwd")])
def test_packed_weights_are_narrow_and_widen_in_registers(name: str, widens: str) -> None:
    b = ModelBuilder()
    model = b.model(b.node("MatMul", b.input("x", ["n", 64]), b.weight(64, 96)))
    loops = mt.inspect(model, "loops", precision=name, target="x86-64-v3")
    packs = re.findall(r"pack\d: (\w+)\[", loops)
    assert set(packs) == {PrecisionConfig.named(name).narrow_type}
    assembly = mt.inspect(model, "asm", precision=name, target="x86-64-v3")
    assert any(widens in block and "vfmadd" in block for block in re.split(r"\n\.LBB", assembly))


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_batch_norm_is_folded_before_its_weights_are_rounded(has_bias: bool) -> None:
    b = ModelBuilder()
    # Unfolded, the convolution's result and the variance would overflow.
    operands = [b.input("x", [1, 3, 5, 5]), b.weight(4, 3, 3, 3, scale=2000)]
    y = b.node("Conv", *operands, *([b.weight(4, scale=2000)] if has_bias else []))
    statistics = b.weight(4, scale=1e4), b.weight(4, mean=1e10, scale=1e9)
    model = b.model(b.node("BatchNormalization", y, b.weight(4, mean=1), b.weight(4), *statistics))
    assert_survives(model, {"x": 10 * normal(1, 3, 5, 5)})
    assert "batch_norm" not in mt.inspect(model, precision="fp16")
    converter = MixedPrecisionConverter("fp16")
    assert converter.get_recommended_precision(mt.load(model), "BatchNormalization_1") == "float16"


def test_a_batch_norm_is_not_folded_into_what_others_use() -> None:
    b = ModelBuilder()
    x, w = b.input("x", [2, 3]), b.weight(3, 3)
    vectors = [b.weight(3, mean=2) for _ in range(4)]
    shared = b.node("MatMul", x, b.weight(3, 3))
    normalized = [
        b.node("BatchNormalization", y, *vectors) for y in (shared, b.node("MatMul", x, w))
    ]
    assert_survives(b.model(*normalized, shared, b.node("MatMul", x, w)), {"x": normal(2, 3)})


def test_master_weights_keep_their_names_and_get_float32_gradients() -> None:
    model, feed = onnx_models.cnn(), onnx_models.cnn_inputs(2)
    names = [each.name for each in model.graph.initializer if each.dims][-7:]
    config = replace(PrecisionConfig.named("fp16"), master_weights=True)
    converted = MixedPrecisionConverter(config).convert_graph(model)
    actual = mt.compile(mt.gradient(converted, names)).run(feed)
    assert_near(actual, mt.compile(mt.gradient(model, names)).run(feed), "fp16")


def test_a_weight_that_callers_may_override_stays_float32() -> None:
    b = ModelBuilder()
    w = b.constant(normal(4, 4), name=b.input("w", [4, 4]))
    model = b.model(b.node("MatMul", b.input("x", [1, 4]), w))
    assert_survives(model, {"x": normal(1, 4), "w": np.eye(4, dtype=np.float32)})


def test_a_model_that_widens_its_own_weights_is_computed_exactly() -> None:
    b = ModelBuilder()
    w = b.node("Cast", b.constant(normal(6, 9), np.float16), to=TensorProto.FLOAT)
    model = b.model(b.node("Mul", b.node("MatMul", b.input("x", [2, 6]), w), b.weight(9)))
    feed = {"x": normal(2, 6)}
    onnx_models.assert_close(mt.compile(model).run(feed), onnx_runtime(model).run(None, feed))


def test_the_lists_decide_and_can_be_edited() -> None:
    converter = MixedPrecisionConverter("fp16")
    for operation in ("Relu", "Gelu", "Gemm", "BatchNormalization", "onnx.Conv", "batch_norm"):
        assert converter.is_fp16_safe(operation)
    for operation in ("Softmax", "LayerNormalization", "ReduceSum", "cross_entropy", "Sigmoid"):
        assert converter.get_recommended_precision(operation) == "float32"
    b = ModelBuilder()
    model = b.model(b.node("Tanh", b.node("Sigmoid", b.input("x", [3]))))
    assert activations(model, converter.config) == {"Sigmoid_0": "float32", "Tanh_1": "float16"}
    converter.config.narrow_ops.add("Sigmoid")
    converter.config.wide_ops.add("tanh")
    assert activations(model, converter.config) == {"Sigmoid_0": "float16", "Tanh_1": "float32"}
    assert "Sigmoid" not in PrecisionConfig().narrow_ops
    assert "float16" not in MixedPrecisionConverter().convert_graph(model).text()


def test_auto_goes_by_the_target() -> None:
    def choices(target: str, size: int) -> list[tuple[str, str]]:
        b = ModelBuilder()
        x = b.node("Conv", b.input("x", [1, 16, size, size]), b.weight(32, 16, 1, 1))
        model = b.model(b.node("Conv", x, b.weight(32, 1, 3, 3), group=32, pads=[1] * 4))
        config = PrecisionConfig(PrecisionPolicy.AUTO_MIXED, target=target)
        return [(n.weights, n.activations) for n in MixedPrecisionConverter(config).explain(model)]

    wide, weights, factors = ("float32", "float32"), ("float16", "float32"), ("bfloat16",) * 2
    assert choices("x86-64-v2", 8) == [wide, wide]
    assert choices("x86-64-v3", 8) == [weights, wide]
    assert choices("znver4", 8) == choices("neoverse-v1", 8) == [factors, wide]
    # One row gains nothing from the instruction, and on this processor no product does.
    assert choices("znver4", 1) == choices("sapphirerapids", 8) == [weights, wide]


def test_measuring_widens_just_the_nodes_that_the_data_would_ruin() -> None:
    b = ModelBuilder()
    x, y = b.input("x", [8]), b.input("y", [8])
    model = b.model(b.node("Mul", x, y), b.node("Sub", x, y), b.node("Add", x, y))

    def narrow_nodes(x: np.ndarray, y: np.ndarray) -> set[str]:
        config = PrecisionConfig(
            PrecisionPolicy.DYNAMIC_MIXED, samples=[{"x": x, "y": y}], excess_precision=False
        )
        return {node for node, dtype in activations(model, config).items() if dtype == "float16"}

    near = 1 + np.abs(normal(8))
    assert narrow_nodes(near, 3 * near) == {"Mul_0", "Sub_1", "Add_2"}
    assert narrow_nodes(300 * near, 900 * near) == {"Sub_1", "Add_2"}  # an overflow
    assert narrow_nodes(1e-4 * near, 3e-4 * near) == {"Sub_1", "Add_2"}  # an underflow
    assert narrow_nodes(near, 1.001 * near) == {"Mul_0", "Add_2"}  # a cancellation


def test_measuring_finds_an_error_that_a_wide_node_magnifies() -> None:
    b = ModelBuilder()
    model = b.model(b.node("Softmax", b.node("MatMul", b.input("x", [32, 16]), b.weight(16, 4))))
    feed = {"x": 30 * normal(32, 16)}
    config = PrecisionConfig(
        PrecisionPolicy.DYNAMIC_MIXED,
        "bfloat16",
        samples=[feed],
        tolerance=4e-3,
        excess_precision=False,
    )
    (expected,) = onnx_runtime(model).run(None, feed)

    def error(precision: PrecisionConfig | str) -> float:
        (actual,) = mt.compile(model, precision=precision).run(feed)
        return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))

    assert error(config) < config.tolerance < error("bf16")
    assert MixedPrecisionConverter(config).explain(model)[0].reason == "the outputs need it"


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ("int4", "unknown precision 'int4'"),
        (16, "a name or a PrecisionConfig"),
        (PrecisionConfig(narrow_type="half precision"), "not a data type"),
        (PrecisionConfig(narrow_ops="Add"), "narrow_ops cannot be 'Add'"),
        (PrecisionConfig(node_hints={"nobody": "float16"}), "no node named 'nobody'"),
        (PrecisionConfig(PrecisionPolicy.DYNAMIC_MIXED, samples=[{"left": normal(2)}]), "left"),
    ],
)
def test_bad_settings_are_named(precision: PrecisionConfig, message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        mt.compile(onnx_models.sum_and_difference(), precision=precision)
