"""Bad input raises mt.Error, with a message that names the cause."""

from pathlib import Path

import numpy as np
import onnx_models
import pytest

import minitvm as mt

X = np.ones((2, 3), np.float32)

pytestmark = pytest.mark.usefixtures("folder")


def assert_names(raised: pytest.ExceptionInfo[mt.Error], words: list[str]) -> None:
    assert [word for word in words if word not in str(raised.value)] == [], raised.value


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ({"left": X}, ["right"]),
        ({"left": X, "rihgt": X}, ["rihgt", "right"]),
        ({"left": X, "right": X, "extra": X}, ["extra"]),
        ({"left": X, "right": X.astype(np.float64)}, ["right", "float32", "float64"]),
        ({"left": X, "right": X[0]}, ["right", "[3]"]),
        ({"left": X, "right": X[:, :2]}, ["right", "3", "2"]),
        ({"left": X, "right": np.ones((5, 3), np.float32)}, ["right", "5", "2"]),
        ({"left": X, "right": X.astype(np.complex64)}, ["right", "complex64"]),
        ({"left": X, "right": X.astype("datetime64[s]")}, ["right", "datetime64"]),
        ({"left": X, "right": "text"}, ["right", "not supported"]),
        ({"left": X, "right": None}, ["right", "not an array"]),
        ({"left": X, "right": [[1], [2, 3]]}, ["right", "not an array"]),
        ({"left": X, 1: X}, ["must be a str"]),
        ([X, X], ["dict", "list"]),
        (X, ["dict", "ndarray"]),
        (None, ["dict", "None"]),
    ],
)
def test_wrong_inputs(feed: dict, words: list[str]) -> None:
    executable = mt.compile("model.onnx")
    with pytest.raises(mt.Error) as raised:
        executable.run(feed)
    assert_names(raised, words)
    assert executable(X, X)[0].sum() == 12  # it still works


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_wrong_number_of_inputs(count: int) -> None:
    with pytest.raises(mt.Error, match="2 inputs"):
        mt.compile("model.onnx")(*[X] * count)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "z80"}, ["z80"]),
        ({"threads": -1}, ["threads", "-1"]),
        ({"threads": 1.5}, ["threads", "1.5"]),
        ({"shapes": {"lift": (2, 3)}}, ["lift", "left"]),
        ({"shapes": {"left": (2, 4)}}, ["left", "4"]),
        ({"shapes": {"left": (2,)}}, ["left", "[2]"]),
        ({"shapes": {"left": (None, 3)}}, ["left", "None"]),
        ({"shapes": {"left": (2, 3), "right": (4, 3)}}, ["2", "4"]),
        ({"dims": {"bach": 2}}, ["bach"]),
        ({"dims": {"batch": -1}}, ["batch", "-1"]),
    ],
)
def test_wrong_options(options: dict, words: list[str]) -> None:
    with pytest.raises(mt.Error) as raised:
        mt.compile("model.onnx", **options)
    assert_names(raised, words)


def test_a_missing_file() -> None:
    for function in (mt.load, mt.compile, mt.load_library):
        with pytest.raises(mt.Error, match=r"absent\.onnx.*No such file"):
            function("absent.onnx")


def test_something_that_is_no_model() -> None:
    with pytest.raises(mt.Error, match="not int"):
        mt.load(3)


def test_every_cut_of_a_model() -> None:
    data = Path("model.onnx").read_bytes()
    for size in range(len(data)):
        with pytest.raises(mt.Error):
            mt.load(data[:size])


def test_a_cut_off_library() -> None:
    mt.compile("model.onnx").save("model.so")
    data = Path("model.so").read_bytes()
    for size in (0, 10, 1000, len(data) // 2):
        Path("cut.so").write_bytes(data[:size])
        with pytest.raises(mt.Error, match=r"cut\.so"):
            mt.load_library("cut.so")


def test_unsupported_ops_are_listed_at_once() -> None:
    with pytest.raises(mt.Error) as raised:
        mt.load(onnx_models.with_unknown_ops())
    assert_names(raised, ["Frobnicate_0", "Transmogrify_2"])


def test_a_message_may_quote_bytes_that_are_not_text() -> None:
    data = onnx_models.with_unknown_ops().SerializeToString().replace(b"Frob", b"\xff\xfe\xfd\xfc")
    with pytest.raises(mt.Error, match="nicate"):
        mt.load(data)


def test_a_failed_save_leaves_nothing(folder: Path) -> None:
    graph = mt.load("model.onnx")
    with pytest.raises(mt.Error, match=r"absent/out\.onnx"):
        graph.save("absent/out.onnx")
    with pytest.raises(mt.Error, match=r"absent/model\."):
        mt.compile(graph).save("absent/model.so")
    Path("taken.h").mkdir()
    with pytest.raises(mt.Error, match=r"taken\.h"):
        mt.compile(graph).save("taken.so")
    assert {path.name for path in folder.iterdir()} == {"model.onnx", "taken.h"}


def test_wrong_arguments_of_the_jobs() -> None:
    executable = mt.compile("model.onnx")
    with pytest.raises(mt.Error, match="already compiled"):
        mt.bench(executable, threads=1)
    with pytest.raises(mt.Error, match="bach"):
        mt.bench(executable, dims={"bach": 1})
    with pytest.raises(mt.Error, match="nan seconds"):
        mt.bench(executable, seconds=float("nan"))
    with pytest.raises(mt.Error, match="optimized"):
        mt.inspect("model.onnx", "optimised")
