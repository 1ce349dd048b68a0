"""Functions, sequences, models that are compiled at first use, and limits."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import assert_close

import minitvm as mt

X = np.random.default_rng(0).standard_normal((5, 3, 4), np.float32)


def parse(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18, "my": 1]>' + text)


def assert_same_as_onnx_runtime(model: onnx.ModelProto, *feeds: dict) -> None:
    session, oracle = mt.InferenceSession(model), onnx_models.onnx_runtime(model)
    for feed in feeds:
        for ours, theirs in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            assert type(ours) is type(theirs)
            assert_close(*([each if isinstance(each, list) else [each] for each in (ours, theirs)]))


def test_functions_take_attributes_and_leave_inputs_out() -> None:
    model = parse("""
        main (float[n, 3, 4] x, float top) => (a, b) {
            a = my.Twice<slope = 0.5>(x, top)
            b = my.Twice(x)
        }
        <domain: "my", opset_import: ["": 18, "my": 1]>
        Twice<slope: float = 0.25>(x, top) => (y) {
            t = my.Once<a: float = @slope>(x, top)
            y = my.Once(t, top)
        }
        <domain: "my", opset_import: ["": 18]>
        Once<a>(x, top) => (y) {
            t = LeakyRelu<alpha: float = @a>(x)
            y = Clip(t, , top)
        }""")
    a, b = mt.compile(model)(X, np.float32(0.3))
    assert_close([a], [np.minimum(np.where(X < 0, X * 0.5 * 0.01, X), np.float32(0.3))])
    assert_close([b], [np.where(X < 0, X * 0.25 * 0.01, X)])


GROWING = """
    main (float[n, 3, 4] x, int64 turns) => (seq(float[a, b, c]) all, joined, last) {
        empty = SequenceEmpty()
        go = Constant<value = bool {1}>()
        all = Loop(turns, go, empty) <body = body (int64 i, bool on, before) => (on_, after) {
            on_ = Identity(on)
            zero = Constant<value_ints = [0]>()
            one = Constant<value_ints = [1]>()
            end = Add(i, one)
            part = Slice(x, zero, end, one)
            square = Mul(part, part)
            after = SequenceInsert(before, square)
        }>
        joined = ConcatFromSequence<axis = 1>(all)
        final = Constant<value_int = -1>()
        last = SequenceAt(all, final)
    }"""


def test_a_loop_grows_a_sequence_of_unlike_tensors() -> None:
    model = parse(GROWING)
    assert_same_as_onnx_runtime(model, *({"x": X[:n], "turns": np.array(n)} for n in (1, 3, 5)))
    with pytest.raises(mt.Error, match="nothing to concatenate"):
        mt.compile(model)(X, np.array(0))


def test_gradients_pass_through_sequences() -> None:
    gradient = mt.compile(mt.gradient(parse(GROWING), "x", of="joined"))(X, np.array(3))[-1]
    assert_close([gradient], [2 * X * np.array([3, 2, 1], np.float32)[:, None]])


def test_a_split_of_any_length() -> None:
    model = parse("""
        main (float[n, 3, 4] x, int64 size) => (seq(float) parts, seq(float) rest, stacked) {
            parts = SplitToSequence(x, size)
            rows = SplitToSequence<keepdims = 0>(x)
            rest = SequenceErase(rows, size)
            stacked = ConcatFromSequence<axis = -1, new_axis = 1>(rest)
        }""")
    assert_same_as_onnx_runtime(model, *({"x": X[:n], "size": np.array(2)} for n in (3, 4, 5)))


def test_a_long_sequence_is_edited() -> None:
    model = parse(f"""
        main (float[2] x, float[3] y, float[1] z) => (joined) {{
            parts = SequenceConstruct({", ".join("xy" * 130)})
            place = Constant<value_int = 7>()
            more = SequenceInsert(parts, z, place)
            rest = SequenceErase(more)
            joined = ConcatFromSequence<axis = 0>(rest)
        }}""")
    assert_same_as_onnx_runtime(model, {"x": X[0, 0, :2], "y": X[1, 0, :3], "z": X[2, 0, :1]})


def test_each_run_and_each_turn_of_a_loop_draws_anew() -> None:
    model = parse("""
        main (int64 turns) => (drawn) {
            drawn = Loop(turns, ) <body = body (int64 i, bool on) => (bool on_, float[2] y) {
                on_ = Identity(on)
                y = RandomNormal<shape = [2]>()
            }>
        }""")
    session = mt.InferenceSession(model)
    assert len(np.unique([session.run(None, {"turns": 3}) for _ in range(2)])) == 12


# ---- Compiled at first use

SUM_OVER = (
    "main (float[n, 3, 4] x, int64[k] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
)


def test_a_rank_that_depends_on_an_input_is_settled_at_first_use() -> None:
    executable = mt.compile(parse(SUM_OVER))
    axes = np.array([0])
    for axis in (0, 2, 0):
        axes[0] = axis
        assert_close(executable(X, axes), [X.sum(axis)])
    assert_close(executable(X[:2], np.array([1, 2])), [X[:2].sum((1, 2))])
    assert mt.verify(parse(SUM_OVER), {"x": X, "axes": axes})


def test_such_a_model_is_not_saved_or_transformed(tmp_path: Path) -> None:
    with pytest.raises(mt.Error, match="fix the input 'axes'"):
        mt.compile(parse(SUM_OVER)).save(tmp_path / "model.so")
    with pytest.raises(mt.Error, match="fix the input 'axes'"):
        mt.compile(mt.gradient(parse(SUM_OVER)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("declared", ["float[a, b, 4]", "float[]"])
def test_a_rank_that_depends_on_a_shape(declared: str, tmp_path: Path) -> None:
    model = parse(f"main ({declared} x) => (y) {{ y = Squeeze(x) }}")
    executable = mt.compile(model)
    for x in (X, X[:1], X[:1, :1]):
        assert_close(executable(x), [x.squeeze()])
    with pytest.raises(mt.Error, match="fix the shape of the input 'x'"):
        executable.save(tmp_path / "model.so")
    mt.compile(model, shapes={"x": (1, 3, 4)}).save(tmp_path / "model.so")
    assert_close(mt.load_library(tmp_path / "model.so")(X[:1]), [X[0]])


def test_an_output_may_be_listed_twice_but_its_name_is_its_own() -> None:
    twice = parse("main (float[2] x) => (y, y) { y = Shape(x) }")
    assert [y.tolist() for y in mt.compile(twice)(np.float32([1, 2]))] == [[2], [2]]
    clash = parse("main (float[2] x) => (y, z) { y = SequenceConstruct(x) z = Neg(x) }")
    clash.graph.output[1].name = clash.graph.node[1].output[0] = "y.shapes"
    with pytest.raises(mt.Error, match=r"two outputs are named 'y\.shapes'"):
        mt.load(clash)


# ---- Limits


def calling(levels: int, body: str) -> onnx.ModelProto:
    header = '<domain: "my", opset_import: ["": 18, "my": 1]>'
    functions = [f"{header} F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(levels)]
    last = f"{header} F{levels} (x) => (y) {{ y = Neg(x) }}"
    return parse("main (float[2] x) => (y) { y = my.F0(x) }" + " ".join([*functions, last]))


def nested_loops(depth: int) -> onnx.ModelProto:
    body = "y0 = Neg(x)"
    for i in range(depth):
        inner = f"g (int64 i{i}, bool c{i}) => (c{i}, y{i}) {{ {body} }}"
        body = f"y{i + 1} = Loop(n, ) <body = {inner}>"
    return parse(f"main (float x, int64 n) => (y{depth}) {{ {body} }}")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (calling(1, "y = my.F0(x)"), "nest more than 32 deep"),
        (calling(25, "t = my.F{0}(x) y = my.F{0}(t)"), "more than 1000000 nodes"),
        (nested_loops(15), "loops nest too deeply"),
        (parse(f"main (float{[1] * 17} x) => (y) {{ y = Neg(x) }}"), "above the limit of 16"),
        (parse(f"main (float[{2**40 + 1}] x) => (y) {{ y = Neg(x) }}"), r"limit of 2\^40"),
        (
            parse(f"main (float[1,4,1] x) => (y) <int64 n = {{{2**62}}}> {{ y = DFT(x, n) }}"),
            f"a transform of {2**62} points is too long",
        ),
    ],
    ids=["recursion", "calls", "loops", "rank", "axis", "transform"],
)
def test_what_is_over_a_limit_is_refused(model: onnx.ModelProto, words: str) -> None:
    with pytest.raises(mt.Error, match=words):
        mt.load(model)


@pytest.mark.parametrize(
    "call",
    [
        "AffineGrid(x, s)",
        "CenterCropPad(x, s)",
        "Col2Im(x, s, s)",
        "ConstantOfShape(s)",
        "Expand(x, s)",
        "MaxUnpool<kernel_shape = [1]>(x, i, s)",
        "Reshape(x, s)",
        "Resize(x, , , s)",
        "Tile(x, s)",
    ],
)
def test_a_long_shape_is_refused_before_it_is_reasoned_about(call: str) -> None:
    model = parse(f"main (float[1,2,3] x, int64[1,2,3] i, int64[1000] s) => (y) {{ y = {call} }}")
    with pytest.raises(mt.Error, match=r"\): rank 1000 is above the limit of 16"):
        mt.load(model)


@pytest.mark.parametrize("shape", [[2**40, 2**40], [2**30, 2**30], [-1, 2]])
def test_a_size_that_cannot_be_had_is_an_error(shape: list[int]) -> None:
    executable = mt.compile(parse("main (int64[2] shape) => (y) { y = ConstantOfShape(shape) }"))
    with pytest.raises(mt.Error):
        executable(np.array(shape))
    assert executable(np.array([1, 2]))[0].tolist() == [[0, 0]]


def test_verify_names_the_node_where_results_part() -> None:
    # The last bit of the exponential, in which the two may differ, decides the sine.
    b = onnx_models.ModelBuilder()
    huge = b.node("Mul", b.node("Exp", b.input("x", [1000])), b.constant(1e8))
    result = mt.verify(b.model(b.node("Neg", b.node("Abs", b.node("Sin", huge)))))
    assert result.first_wrong_node == "Sin_2"
    assert "first differ at the node 'Sin_2'" in repr(result)


def test_a_sequence_keeps_a_small_type() -> None:
    model = parse("main (float8e4m3fn[n] x) => (y) { s = SplitToSequence(x) y = SequenceErase(s) }")
    x = np.array([1.5, -2, 3], ml_dtypes.float8_e4m3fn)
    (parts,) = mt.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_array_equal(np.concatenate(parts), x[:-1], strict=True)
