"""ONNX Runtime checks little before it runs a model, so files that it runs break many rules."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import assert_identical, parsed

import minitvm as mt

X = np.arange(-5, 7, dtype=np.float32).reshape(4, 3)


def assert_same_as_onnx_runtime(model: onnx.ModelProto, *feeds: dict) -> None:
    session, oracle = mt.InferenceSession(model), onnx_models.onnx_runtime(model)
    for feed in feeds:
        assert_identical(session.run(None, feed), oracle.run(None, feed))


# ---- Ranks that depend on data

# PyTorch writes `squeeze(0)` so when it does not know the size.
SQUEEZED_HITS = """(float[n] x) => ({0})
    <int64[1] zero = {{0}}, int64[1] one = {{1}}, float z = {{0}}> {{
    is_hit = Greater(x, z) places = NonZero(is_hit) row = Squeeze(places, zero)
    count = Shape(row) is_one = Equal(count, one)
    hits = If(is_one) <
        then_branch = a () => (s) {{ s = Squeeze(row, zero) }},
        else_branch = b () => (r) {{ r = Identity(row) }}>
    values = Gather(x, hits) total = ReduceSum<keepdims = 0>(values) size = Shape(values) }}"""
NONE_ONE_AND_MANY = [{"x": np.float32(x)} for x in ([-1, -2], [-1, 5, 0], [3, -1, 4, 2])]


@pytest.mark.parametrize("outputs", ["total", "values, size", "hits"])
def test_a_squeeze_of_however_many_hits(outputs: str) -> None:
    assert_same_as_onnx_runtime(parsed(SQUEEZED_HITS.format(outputs)), *NONE_ONE_AND_MANY)


def test_a_library_tells_the_rank_of_such_an_output(tmp_path: Path) -> None:
    mt.compile(parsed(SQUEEZED_HITS.format("values"))).save(tmp_path / "model.so")
    library = mt.load_library(tmp_path / "model.so")
    assert [output.name for output in library.outputs] == ["values", "values.rank"]
    results = [[y.tolist() for y in library.run(feed)] for feed in NONE_ONE_AND_MANY]
    assert results == [[[], 1], [[5], 0], [[3, 4, 2], 1]]


def test_a_squeeze_without_axes_of_a_size_from_data() -> None:
    model = parsed("""(float[n] x) => (values) <float z = {0}> {
        is_hit = Greater(x, z) places = NonZero(is_hit) hits = Squeeze(places)
        values = Gather(x, hits) }""")
    assert_same_as_onnx_runtime(model, *NONE_ONE_AND_MANY)


def test_a_sum_that_starts_from_a_scalar() -> None:
    model = parsed("""(float[n, 3] x, int64 count) => (y) <float zero = {0}, bool yes = {1}> {
        y = Loop(count, yes, zero) <body = b (int64 i, bool c, total) => (d, next) {
            d = Identity(c) row = Gather(x, i) next = Add(total, row) }> }""")
    assert_same_as_onnx_runtime(model, *({"x": X, "count": np.array(n)} for n in (0, 1, 4)))


@pytest.mark.parametrize("name", ["wrong", "{} {0} %s"])
def test_a_branch_that_makes_no_sense_fails_only_if_it_is_taken(name: str) -> None:
    model = parsed("""(float[n, 3] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (s) { s = Neg(x) },
        else_branch = b () => (r) { r = Transpose<perm = [2, 0, 1]>(x) }> }""")
    model.graph.node[0].attribute[1].g.node[0].name = name
    executable = mt.compile(model)
    assert_identical(executable(X, np.array(True)), [-X])
    with pytest.raises(mt.Error, match="Transpose") as raised:
        executable(X, np.array(False))
    assert name in str(raised.value)


def test_what_is_not_supported_is_refused_in_any_branch() -> None:
    model = parsed("""(float[n, 3] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (s) { s = Neg(x) },
        else_branch = b () => (r) { k = Cast<to = 7>(x) a = ReduceMax<axes = [0], keepdims = 0>(k)
            r = ReduceSum(x, a) }> }""")
    # The axes might follow from the sizes, so the refusal waits until those are known.
    with pytest.raises(mt.Error, match="ReduceSum"):
        mt.compile(model, dims={"n": 4})(X, np.array(False))
    model.graph.node[0].attribute[1].g.node[0].attribute.add(name="unheard_of", type=2)
    with pytest.raises(mt.Error, match="unheard_of"):
        mt.load(model)


# ---- The order of nodes


def test_nodes_in_any_order() -> None:
    model = parsed("""(float[n, 3] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (s) { s = Neg(t) t = Abs(late) },
                   else_branch = b () => (r) { r = Identity(early) }>
        late = Add(early, x) early = Mul(x, x) }""")
    for taken, expected in ((True, -np.abs(X * X + X)), (False, X * X)):
        assert_identical(mt.compile(model)(X, np.array(taken)), [expected])


def test_a_cycle_is_refused() -> None:
    with pytest.raises(mt.Error, match="computed from itself"):
        mt.load(parsed("(float[3] x) => (y) { y = Add(x, z) z = Neg(y) }"))


# ---- Names of sizes

TWO_IMAGES = "(float[n, 3] a, float[n, 3] b) => (y) { y = Concat<axis = 0>(a, b) }"


@pytest.mark.parametrize("name", ["n", "None", "-1", "?", -1])
def test_one_name_for_sizes_that_differ(name: str | int) -> None:
    model = parsed(TWO_IMAGES)
    for each in model.graph.input:
        field = "dim_param" if isinstance(name, str) else "dim_value"
        setattr(each.type.tensor_type.shape.dim[0], field, name)
    assert_same_as_onnx_runtime(
        model, {"a": X, "b": X}, {"a": X, "b": X[:1]}, {"a": X[:2], "b": X[2:]}
    )


def test_such_sizes_can_be_fixed(tmp_path: Path) -> None:
    mt.compile(parsed(TWO_IMAGES), shapes={"a": (4, 3), "b": (1, 3)}).save(tmp_path / "model.so")
    assert_identical(mt.load_library(tmp_path / "model.so")(X, X[:1]), [np.vstack([X, X[:1]])])


def test_sizes_that_must_agree_are_still_checked() -> None:
    with pytest.raises(mt.Error, match=r"\b2\b"):
        mt.compile(onnx_models.sum_and_difference())(X, X[:2])


# ---- Where ONNX Runtime and the specification part


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_reverse_slice_to_the_greatest_integer(end: int) -> None:
    text = "(float[n, 3] x) => (y) { y = Slice(x, back, end, axis, back) }"
    assert_same_as_onnx_runtime(parsed(text, back=[-1], end=[end], axis=[0]), {"x": X})


def test_a_loop_without_a_condition_input_still_stops_when_its_body_says() -> None:
    model = parsed("""(int64 most, float x) => (y) <int64 last = {2}> {
        y = Loop(most, "", x) <body = b (int64 i, bool c, float a) => (bool d, float twice) {
            d = Less(i, last) twice = Add(a, a) }> }""")
    feeds = ({"most": np.array(n), "x": np.array(1, np.float32)} for n in (2, 9))
    assert_same_as_onnx_runtime(model, *feeds)


def test_a_sequence_of_no_steps_ends_in_zeros() -> None:
    x, w, first = np.ones((2, 2, 1), np.float32), np.zeros((1, 3, 1), np.float32), X[None, :2, :1]
    inputs = [x, w, w, None, np.int32([0, 2]), first]
    assert_same_as_onnx_runtime(*onnx_models.single("GRU", inputs, "y,h", hidden_size=1))


# With antialiasing, ONNX Runtime clips an int8 as if it were a uint8.
@pytest.mark.parametrize(
    ("dtype", "antialias"),
    [(np.uint8, 0), (np.uint8, 1), (np.int8, 0), (np.int32, 0), (np.int32, 1)],
)
def test_integers_are_interpolated(dtype: type, antialias: int) -> None:
    x = np.random.default_rng(0).integers(-128, 128, (1, 2, 8, 6)).astype(dtype)
    inputs = [x, None, None, np.array([1, 2, 16, 3])]
    model, feed = onnx_models.single("Resize", inputs, mode="linear", antialias=antialias)
    (actual,), (expected,) = (
        mt.compile(model).run(feed),
        onnx_models.onnx_runtime(model).run(None, feed),
    )
    assert actual.dtype == dtype
    # With antialiasing, ONNX Runtime rounds after each axis.
    onnx_models.assert_within(actual, expected, antialias)


def test_a_batch_norm_that_trains_in_an_old_opset() -> None:
    model = parsed(
        "(float[n, 3] x) => (y, m, v) { y, m, v, a, b = BatchNormalization(x, w, w, w, w) }",
        w=[1.0, 2, 3],
    )
    model.opset_import[0].version = 13
    expected = [(X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5) * [1, 2, 3] + [1, 2, 3]]
    expected += [0.9 * np.arange(1, 4) + 0.1 * moment for moment in (X.mean(0), X.var(0))]
    onnx_models.assert_close(mt.compile(model)(X), [np.float32(each) for each in expected])


def test_repeat_interleave_as_pytorch_writes_it() -> None:
    model = parsed("""(float[n, 3] x, int64[n] repeats) => (y)
        <int64[1] one = {1}, int64[1] zero = {0}, int64 first = {0}, bool yes = {1},
         int64[2] rows = {-1, 3}> {
        sizes = Shape(x) n = Gather(sizes, first) length = Shape(repeats)
        ones = ConstantOfShape<value = int64[1] {1}>(length)
        parts = SplitToSequence(x, ones) counts = SplitToSequence(repeats, ones)
        empty = SequenceEmpty<dtype = 1>()
        all = Loop(n, yes, empty) <body = b (int64 i, bool c, done) => (d, more) {
            d = Identity(c) part = SequenceAt(parts, i) count = SequenceAt(counts, i)
            wide = Unsqueeze(part, one) shape = Concat<axis = 0>(one, count, one)
            copies = Expand(wide, shape) flat = Reshape(copies, rows)
            more = SequenceInsert(done, flat) }>
        y = ConcatFromSequence<axis = 0>(all) }""")
    executable = mt.compile(model)
    for count in (1, 4, 700):
        x, repeats = np.resize(X, (count, 3)), (np.arange(count) + 1) % 4
        assert_identical(executable(x, repeats), [np.repeat(x, repeats, 0)])
