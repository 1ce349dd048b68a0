"""`minitvm grad`. test_bad_input.py has what it refuses."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, minitvm_json, refusal
from onnx_models import DIGITS, assert_close

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

A = np.float32([[1, 2], [3, 4]])
B = np.float32([[5], [6]])


def test_writes_onnx_that_onnx_runtime_runs() -> None:
    onnx.save(onnx_models.product(), "product.onnx")
    result = minitvm("grad", "product.onnx", "--wrt", "b", "a", "-o", "grad.onnx")
    assert result.stderr == "wrote grad.onnx\n"
    assert result.stdout.splitlines()[-2:] == [
        "output grad_b: float32[k, n]",
        "output grad_a: float32[m, k]",
    ]
    onnx.checker.check_model("grad.onnx", full_check=True)
    expected = [A @ B, np.float32([[4], [6]]), np.float32([[5, 6], [5, 6]])]
    assert_close(onnx_models.onnx_runtime(Path("grad.onnx")).run(None, {"a": A, "b": B}), expected)
    assert_close(mt.compile("grad.onnx")(A, B), expected)


def test_a_network_by_its_input_and_weights() -> None:
    model, feed = onnx_models.cnn(), onnx_models.cnn_inputs(2)
    onnx.save(model, "cnn.onnx")
    wrt = ["image", *(each.name for each in model.graph.initializer[:5])]
    minitvm("grad", "cnn.onnx", "--wrt", *wrt, "-o", "grad.onnx")
    onnx.checker.check_model("grad.onnx", full_check=True)
    expected = mt.compile(mt.gradient(model, wrt)).run(feed)
    assert_close(onnx_models.onnx_runtime(Path("grad.onnx")).run(None, feed), expected)


@pytest.mark.parametrize(
    ("mode", "inputs", "outputs"),
    [
        ("reverse", [], {"grad_right": -1}),
        ("forward", ["tangent_right"], {"tangent_difference": -2}),
        ("hvp", ["tangent_right"], {"grad_right": -1, "hvp_right": 0}),
    ],
)
def test_each_mode(mode: str, inputs: list[str], outputs: dict[str, int]) -> None:
    line = f"grad model.onnx --wrt right --of difference --mode {mode} --dim batch=1 -o g.mtvm"
    result = minitvm_json(*line.split())
    assert result["model"] == "g.mtvm"
    assert [each["name"] for each in result["inputs"]] == ["left", "right", *inputs]
    assert [each["name"] for each in result["outputs"]] == ["sum", "difference", *outputs]
    assert all(each["shape"] == [1, 3] for each in result["outputs"])

    twos = [np.full((1, 3), 2, np.float32)] * len(result["inputs"])
    actual = mt.compile("g.mtvm")(*twos)[2:]
    assert [each.tolist() for each in actual] == [[[value] * 3] for value in outputs.values()]


def test_the_least_memory_that_it_states_will_do() -> None:
    line = ["grad", DIGITS / "model.onnx", "--dim", "batch=64", "-o", "g.mtvm", "--memory-limit"]
    (least,) = re.findall(r"least possible is (\d+) bytes", refusal(*line, "1"))
    minitvm(*line, least)
    assert mt.verify("g.mtvm")
