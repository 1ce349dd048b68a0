"""Forms that ONNX Runtime's optimizer and quantizers, PyTorch and tf2onnx write."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import onnxruntime
import pytest
from against_runtime import assert_same, checked_results, one_node
from onnx_models import ModelBuilder, parsed

import minitvm as mt

RANDOM = np.random.default_rng(0)


def network() -> onnx.ModelProto:
    b = ModelBuilder()

    def conv(x: str, before: int, after: int, size: int = 1, group: int = 1) -> str:
        weights = b.weight(after, before // group, size, size, scale=0.1), b.weight(after)
        return b.node("Conv", x, *weights, pads=[size // 2] * 4, group=group)

    x = b.node("HardSwish", conv(b.input("x", [2, 3, 8, 6]), 3, 32, 3))
    x = b.node("Relu", b.node("Add", x, conv(conv(x, 32, 32, 3, group=32), 32, 32, group=2)))
    x = b.node("Mul", x, b.node("Sigmoid", conv(b.node("GlobalAveragePool", x), 32, 32)))
    pools = [
        b.node(op, x, kernel_shape=[2, 2], strides=[2, 2]) for op in ("MaxPool", "AveragePool")
    ]
    x, scales = b.node("Concat", *pools, axis=1), b.constant([1, 1, 2, 3])
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    larger = [b.node("Resize", x, "", scales, **how) for how in (nearest, {"mode": "linear"})]
    return b.model(conv(b.node("Add", *larger), 64, 20))


def test_channels_in_blocks_as_the_optimizer_saves_them(tmp_path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "all.onnx"), 3
    feed = {"x": RANDOM.standard_normal((2, 3, 8, 6), np.float32)}
    expected = onnxruntime.InferenceSession(network().SerializeToString(), options).run(None, feed)
    model = onnx.load(tmp_path / "all.onnx")
    blocked = {node.op_type for node in model.graph.node if node.domain.endswith("nchwc")}
    if not blocked:
        pytest.skip("ONNX Runtime has no such layout for this processor")
    assert blocked >= {"Conv", "MaxPool", "AveragePool", "Upsample", "ReorderOutput"}
    assert_same(mt.InferenceSession(model).run(None, feed), expected)


@pytest.mark.parametrize(("block", "padded"), [(8, 24), (16, 32)])
def test_the_shapes_tell_the_block_of_another_processor(block: int, padded: int) -> None:
    x = RANDOM.standard_normal((1, 16, 3, 2), np.float32)
    weights = np.zeros((padded, 16), np.float32)
    weights[:20] = RANDOM.standard_normal((20, 16))
    stored = weights.reshape(-1, block, 16 // block, block).transpose(0, 2, 3, 1)
    text = """(float[1, 16, 3, 2] x) => (y) { a = com.microsoft.nchwc.ReorderInput(x)
        b = com.microsoft.nchwc.Conv(a, w)
        y = com.microsoft.nchwc.ReorderOutput<channels = 20>(b) }"""
    session = mt.InferenceSession(parsed(text, w=stored.reshape(padded, 16, 1, 1)))
    assert_same(session.run(None, {"x": x}), [np.einsum("oi,nihw->nohw", weights[:20], x)])


def test_blocks_that_the_shapes_do_not_tell_are_refused() -> None:
    text = "(float[1, 16, 3, 2] x) => (y) { y = com.microsoft.nchwc.Conv(x, w) }"
    with pytest.raises(Exception, match="which processor its weights are laid out for"):
        mt.InferenceSession(parsed(text, w=np.ones((32, 16, 1, 1), np.float32)))


@pytest.mark.parametrize("kind", [0, 1])
def test_the_weights_of_bitsandbytes(kind: int) -> None:
    """The count of weights is odd, and their blocks cross the rows."""
    x, codes = RANDOM.standard_normal((3, 21), np.float32), RANDOM.integers(0, 256, 74, np.uint8)
    inputs, options = (x, codes, RANDOM.random(10, np.float32)), {"K": 21, "N": 7, "block_size": 16}
    checked_results(
        one_node("com.microsoft.MatMulBnb4", *inputs, **options, quant_type=kind), *inputs
    )


def test_what_pytorch_writes_in_microsofts_domain() -> None:
    x, grid = RANDOM.standard_normal((2, 1, 3, 4, 2), np.float32)
    checked_results(one_node("com.microsoft.Trilu", x, upper=0), x)
    checked_results(one_node("com.microsoft.GridSample", x, grid, mode="bilinear"), x, grid)
    matrices = RANDOM.standard_normal((2, 3, 3), np.float32) + 3 * np.eye(3, dtype=np.float32)
    checked_results(one_node("com.microsoft.Inverse", matrices), matrices)


def test_a_slice_whose_step_is_data() -> None:
    model = parsed(
        """(float[n] x, float[3, 1] bounds) => (float[m] y) {
        whole = Cast<to = 7>(bounds)  a, b, c = Split(whole)
        start = Squeeze(a, zero)  end = Squeeze(b, zero)  step = Squeeze(c, zero)
        y = Slice(x, start, end, zero, step) }""",
        zero=[0],
    )
    session, x = mt.InferenceSession(model), np.arange(7, dtype=np.float32)
    for start, end, step in itertools.product([-7, -2, 0, 3, 9], [-9, -1, 0, 5, 9], [-3, -1, 1, 2]):
        feed = {"x": x, "bounds": np.array([[start], [end], [step]], np.float32)}
        assert_same(session.run(None, feed), [x[start:end:step]])
    with pytest.raises(mt.Error, match="a step is 0"):
        session.run(None, {"x": x, "bounds": np.zeros((3, 1), np.float32)})


@pytest.mark.parametrize(
    "node",
    [
        "ReduceSum<keepdims = 0>(x, axis)",
        "ReduceSum(x, axis)",
        "CumSum(x, axis)",
        "Unsqueeze(x, axis)",
    ],
)
def test_an_axis_that_is_data(node: str) -> None:
    model = parsed(
        f"""(float[n, 3, 2] x, float[100] choices) => (y) {{
        most = ReduceMax(choices)  axis = Cast<to = 7>(most)  y = {node} }}"""
    )
    session, x = mt.InferenceSession(model), RANDOM.standard_normal((4, 3, 2), np.float32)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for axis in range(-3, 3):
        feed = {"x": x, "choices": np.full(100, axis, np.float32)}
        assert_same(session.run(None, feed), peer.run(None, feed))
    with pytest.raises(mt.Error, match="the axis 9 is out of range"):
        session.run(None, {"x": x, "choices": np.full(100, 9, np.float32)})


def test_an_axis_that_is_data_without_the_tensor() -> None:
    model = parsed('(float[1] length, float[1] axis) => (y) { y = DFT("", length, axis) }')
    with pytest.raises(mt.Error, match="the input 'input' is missing"):
        mt.load(model)


@pytest.mark.parametrize(("start", "delta"), [("double", "int64"), ("bool", "bool")])
def test_a_range_needs_numbers_of_one_type(start: str, delta: str) -> None:
    model = parsed(
        f"""(float x) => (y) {{ start = Constant<value = {start} {{0}}>()
        one = Constant<value = {delta} {{1}}>()  y = Range(start, one, one) }}"""
    )
    with pytest.raises(mt.Error, match="must be numbers of one type"):
        mt.load(model)


def test_a_list_of_different_ranks_that_data_indexes() -> None:
    model = parsed(
        """(float[2, 3] a, float[4] b, float[100] choices) => (y) {
        most = ReduceMax<keepdims = 0>(choices)  i = Cast<to = 7>(most)
        list = SequenceConstruct(a, b, a)  x = SequenceAt(list, i)
        y = ReduceSum<keepdims = 0>(x) }"""
    )
    a, b = np.ones((2, 3), np.float32), np.ones(4, np.float32)
    for i in range(-1, 3):
        checked_results(model, a, b, np.full(100, i, np.float32))


def test_a_loop_whose_count_is_a_vector_and_whose_bounds_are_sliced_from_data() -> None:
    """This is how tf2onnx picks the image of each box in crop_and_resize."""
    model = parsed(
        """(float[n, 2] x, int64[k] which) => (float[k, 1, 2] y) {
        count = Size(which)
        y = Loop(count, "") <body = step (int64[1] i, bool go) => (bool again, float[1, 2] row) {
            again = Identity(go)  j = Add(i, one)  start = Slice(which, i, j)  end = Add(start, one)
            row = Slice(x, start, end, zero) }> }""",
        zero=[0],
        one=[1],
    )
    checked_results(model, RANDOM.standard_normal((4, 2), np.float32), np.array([3, 0, 3]))


def test_a_counted_loop_stacks_a_carry_whose_length_could_change() -> None:
    """Only the sizes at run time say that broadcasting leaves the carry as long as it was."""
    model = parsed(
        """(float[n] x, float[m] step) => (float[k] y, float[3, k] states) {
        count = Constant<value = int64 {3}>()
        y, states = Loop(count, "", x) <body = turn (int64 i, bool go, float[?] h)
                => (bool again, float[?] next, float[?] kept) {
            again = Identity(go)  next = Add(h, step)  kept = Identity(h) }> }"""
    )
    for length in (1, 4):
        checked_results(model, *(RANDOM.standard_normal(n, np.float32) for n in (4, length)))


def test_attention_for_one_step_of_a_beam_search() -> None:
    operands = RANDOM.standard_normal((3, 4, 1, 8), np.float32)
    caches = RANDOM.standard_normal((2, 4, 2, 6, 4), np.float32)
    sizes, table = np.array([[3], [2]], np.int32), RANDOM.integers(0, 2, (2, 2, 6), np.int32)
    model, feed = onnx_models.single(
        "com.microsoft.DecoderMaskedMultiHeadAttention",
        [*operands, None, None, *caches, *sizes, table],
        "y,key,value",
        num_heads=2,
        past_present_share_buffer=1,
    )
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    assert_same(mt.InferenceSession(model).run(None, feed)[0], expected[0])
