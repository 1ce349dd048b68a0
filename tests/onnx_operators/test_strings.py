"""Tensors of strings: how they cross the interface, move, and are looked up."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from against_runtime import checked_results, one_node
from command import minitvm, refusal
from onnx import numpy_helper

import minitvm as mt

X = np.array([["a", "", "naïve"], ["日本語", "ab", "🙂 a"]], object)


def parsed(text: str, **weights: object) -> onnx.ModelProto:
    model = onnx_models.parsed(text, **weights)
    model.ir_version, model.opset_import[0].version = 10, 20
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 4))
    return model


def random_words(count: int, seed: int) -> np.ndarray:
    """Many are equal, or the start of another."""
    random = np.random.default_rng(seed)
    words = ["".join(random.choice([*"abé語"], random.integers(7))) for _ in range(count)]
    return np.array(words, object)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(x)",
        "y = Cast <to = 8> (x)",
        "y = Transpose(x)",
        "y = Gather <axis = 1> (x, places)",
        "y = GatherElements <axis = 1> (x, grid)",
        "y = ai.onnx.ml.ArrayFeatureExtractor(x, places)",
        "y = Concat <axis = 0> (x, row, x)",
        "s = Shape(x) y = Expand(row, s)",
        "a, y = Split <axis = 1, num_outputs = 2> (x)",
        "same = Equal(x, row) y = Where(same, row, x)",
        'c = Constant <value_string = "ab"> () same = Equal(c, x) y = Where(same, row, x)',
        'c = Constant <value_strings = ["", "é", "c"]> () y = StringConcat(x, c)',
        """flag = Cast <to = 9> (two) y = If(flag) <then_branch = t () => (string[] a) {
            a = StringConcat(x, x) }, else_branch = e () => (string[] b) { b = Identity(row) }>""",
        """y = Loop(two, "", x) <body = b (int64 i, bool go, string[] s) => (bool on, string[] t) {
            on = Identity(go) t = StringConcat(s, row) }>""",
        """y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_directions = [1],
            body = b (string[] s) => (string[] t) { t = StringConcat(s, s) }>""",
    ],
    ids=range(15),
)
def test_operators_on_strings(nodes: str) -> None:
    weights = {"places": [2, 0], "grid": [[2, 0], [1, 1]], "two": 2}
    row = np.array([["a", "longer than any", "ü"]], object)
    model = parsed(f"(string[n, 3] x) => (string[] y) {{ {nodes} }}", row=row, **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    checked_results(model, X)


@pytest.mark.parametrize(
    "make", ["s = SequenceConstruct(x, row, x)", "s = SplitToSequence <axis = 1> (x)"]
)
@pytest.mark.parametrize(
    ("use", "output"),
    [
        ("y = Identity(s)", "seq(string[])"),
        ("y = SequenceErase(s, one)", "seq(string[])"),
        ("y = SequenceAt(s, one)", "string[]"),
        ("y = ConcatFromSequence <axis = 0> (s)", "string[]"),
        ("y = SequenceLength(s)", "int64[]"),
        (
            """c = Cast <to = 9> (one) y = If (c) <
            then_branch = a () => (seq(string[]) p) { p = SequenceErase(s) },
            else_branch = b () => (seq(string[]) q) { q = SequenceConstruct(row) }>""",
            "seq(string[])",
        ),
    ],
)
def test_sequences_of_strings(make: str, use: str, output: str) -> None:
    text = f"(string[2, n] x) => ({output} y) {{ {make} {use} }}"
    model = parsed(text, row=np.array([["é", "", "long word"]], object), one=np.array(1))
    model.graph.output[0].type.CopyFrom(onnx.parser.parse_graph(f"g {text}").output[0].type)
    checked_results(model, X)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1,)], ids=str)
def test_strings_that_are_few_or_empty(shape: tuple[int, ...]) -> None:
    x = np.full(shape, "", object)
    checked_results(one_node("StringConcat", x, x), x, x)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_integers_as_strings(dtype: type) -> None:
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[0, 9, 10, 100], [least, least // 7, greatest // 10, greatest]], dtype)
    checked_results(one_node("Cast", x, to=onnx.TensorProto.STRING), x)


def test_the_forms_in_which_a_session_takes_strings() -> None:
    session = mt.InferenceSession(one_node("Identity", X))
    for given in (X, X.tolist(), X.astype(str), X.T.copy().T, np.char.encode(X.astype(str))):
        np.testing.assert_array_equal(session.run(None, {"x0": given})[0], X, strict=True)
    checked_results(one_node("Identity", X), np.array([[np.nan, None, 3]], object))
    for given, words in [
        ([["a\0"]], "null character"),
        ([["\ud800"]], "surrogate"),
        (np.zeros((1, 1), np.uint8), "only strings"),
        ([["a"], ["b", "c"]], "only strings"),
        (["a"], "input 'x0'"),
    ]:
        with pytest.raises(mt.Error, match=words):
            session.run(None, {"x0": given})


def test_strings_of_any_rank() -> None:
    model = one_node("Transpose", X)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    for x in (X, X[0]):
        checked_results(model, x)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Add(x, x)", "strings are not supported as the input 'A'"),
        ("y = Gather(x, x)", "strings are not supported as the input 'indices'"),
        ("y = Concat <axis = 0> (x, i)", "expected strings"),
        ("y = Equal(i, x)", "strings are not supported"),
        ("s = SequenceConstruct(x) y = SequenceInsert(s, x)", "strings is not supported"),
        ("s = SequenceConstruct(x) y = Equal(s, s)", "not a tensor"),
        ("s = SequenceConstruct(x) y = Concat <axis = 0> (x, s)", "not a tensor"),
        ("s = SequenceConstruct(x) y = Transpose(s)", "not a tensor"),
        ("y = SequenceLength(x)", "no sequence"),
        ("y = Identity(null)", "null character"),
        ("y = ai.onnx.ml.LabelEncoder <keys_int64s = [1], values_int64s = [1]> (x)", "integers"),
    ],
)
def test_a_misuse_of_strings_is_refused(nodes: str, words: str) -> None:
    text = f"(string[n] x, int64[n] i) => (y) {{ {nodes} }}"
    with pytest.raises(mt.Error, match=words):
        mt.load(parsed(text, null=np.array(["a\0b"], object)))


@pytest.mark.parametrize("count", [1, 2, 3, 500])
def test_a_lookup_among_many_keys(count: int) -> None:
    keys, x = random_words(count, 0).tolist(), random_words(2000, 1)
    places = [*range(count)]
    for operator, attributes in [
        ("LabelEncoder", {"keys_strings": keys, "values_int64s": places}),
        ("LabelEncoder", {"classes_strings": keys, "default_int64": -7, "version": 1}),
        ("CategoryMapper", {"cats_strings": keys, "cats_int64s": places}),
        ("OneHotEncoder", {"cats_strings": keys}),
    ]:
        checked_results(one_node(f"ai.onnx.ml.{operator}", x, **attributes), x)


def tensor(values: list, dtype: type) -> onnx.TensorProto:
    return numpy_helper.from_array(np.array(values, dtype))


BIG = 2**62


@pytest.mark.parametrize(
    ("x", "attributes"),
    [
        (np.int64([1, 2, -1, 0]), {"classes_strings": ["a", "é"], "version": 1}),
        (
            np.int64([BIG, BIG + 1, -BIG, 0]),
            {"keys_int64s": [BIG + 1, -BIG], "values_strings": ["a", ""], "default_string": "?"},
        ),
        (
            np.float32([-0.0, np.nan, np.inf, 0.1, 2]),
            {"keys_floats": [0.1, np.nan, 0.0, np.inf], "values_floats": [1.0, 2.0, 3.0, 4.0]},
        ),
        (
            np.float64([0.1, np.float32(0.1)]),
            {"keys_tensor": tensor([0.1], np.float64), "values_strings": ["a"]},
        ),
        (X, {"keys_strings": ["ab", ""], "values_strings": ["x", "y"], "version": 2}),
        (
            X,
            {
                "keys_tensor": tensor(["ab", "日本語"], object),
                "values_tensor": tensor([3, 4], np.int16),
                "default_tensor": tensor([9], np.int16),
            },
        ),
    ],
    ids=range(6),
)
def test_every_kind_of_label_encoder(x: np.ndarray, attributes: dict) -> None:
    checked_results(one_node("ai.onnx.ml.LabelEncoder", x, **attributes), x)


def test_integers_to_categories() -> None:
    x = np.int64([5, 6, 7])
    attributes = {"cats_strings": ["a", "b"], "cats_int64s": [7, 5], "default_string": "none"}
    checked_results(one_node("ai.onnx.ml.CategoryMapper", x, **attributes), x)


def test_the_other_jobs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    text = "(string[n, 3] x) => (string[n, 3] y) { y = StringConcat(x, end) }"
    onnx.save(parsed(text, end=np.array("!", object)), "m.onnx")
    for job in ("verify", "inspect"):
        minitvm(job, "m.onnx")
    minitvm("compile", "m.onnx", "-o", "m.so")
    rows = np.array([[b"a", b"", b"bc"]]).view(np.uint8).reshape(1, 3, 2)
    assert mt.load_library("m.so")(rows)[0].tobytes() == b"a!\0!\0\0bc!"
    np.save("words.npy", X.astype(str))
    assert "strings" in refusal("run", "m.onnx", "-i", "words.npy")
    mt.load("m.onnx").save("saved.onnx")
    checked_results(onnx.load("saved.onnx"), X)


def test_floats_are_written_as_text_and_read_again() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal(3000) * 10.0 ** random.integers(-40, 37, 3000)
    edges = [0, -0.0, 1, 100, 0.5, 1e-4, 1e-5, 1e7, 1e8, 99999999, 0.00123, np.inf, -np.inf, np.nan]
    x = np.concatenate([x, edges, 10.0 ** np.arange(-30, 30)]).astype(np.float32)
    (texts,) = checked_results(one_node("Cast", x, to=onnx.TensorProto.STRING), x)
    odd = [" +.5", "5.", "1E3kg", "2e", "0.00" + "123456789" * 4, "9" * 30, "-Infinity", "007"]
    texts = np.concatenate([texts, np.array(odd, object)])
    model = one_node("Cast", texts, to=onnx.TensorProto.FLOAT)
    session = mt.InferenceSession(model)
    expected = onnx_models.onnx_runtime(model).run(None, {"x0": texts})
    np.testing.assert_array_equal(session.run(None, {"x0": texts}), expected)
    for wrong in ("", "e5", "-.", "one"):
        with pytest.raises(mt.Error, match="not a number"):
            session.run(None, {"x0": np.array(["1", wrong], object)})


def test_integers_are_read_from_text() -> None:
    x = np.array(["0", " -12", "+7.9", "9223372036854775807", "-9223372036854775808"], object)
    checked_results(one_node("Cast", x, to=onnx.TensorProto.INT64), x)


def test_a_loop_stacks_strings() -> None:
    model = parsed("""(string[n] x, int64 count) => (string[m] y, int64[m] z) {
        y, z = Loop(count, "") <body = step (int64 i, bool go) => (bool again, string s, int64 j) {
            again = Identity(go)  s = Gather(x, i)  j = Identity(i) }> }""")
    checked_results(model, np.array(["a", "", "längeres", "bc"], object), np.array(4))
