"""Loading, compiling, running and saving; bench, verify and inspect."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import PACKAGE
from onnx_models import DIGITS, assert_identical

import minitvm as mt

LEFT = np.arange(6, dtype=np.float32).reshape(2, 3)
RIGHT = np.full((2, 3), 10, np.float32)
FEED = {"left": LEFT, "right": RIGHT}
EXPECTED = [LEFT + RIGHT, LEFT - RIGHT]

pytestmark = pytest.mark.usefixtures("folder")


def test_every_form_of_a_model_loads() -> None:
    path = Path("model.onnx")
    data = path.read_bytes()
    text = mt.load(path).text()
    for model in (str(path), data, bytearray(data), onnx.load(path), text.encode()):
        assert mt.load(model).text() == text
        assert_identical(mt.compile(model).run(FEED), EXPECTED)


def test_a_model_describes_its_inputs_and_outputs() -> None:
    graph = mt.load("model.onnx")
    for model in (graph, mt.compile(graph)):
        described = [(each.name, each.dtype, each.shape) for each in model.inputs + model.outputs]
        names = ["left", "right", "sum", "difference"]
        assert described == [(name, np.float32, ("batch", 3)) for name in names]
        assert "left: float32[batch, 3]" in repr(model)


def test_inputs_go_by_name_or_by_position() -> None:
    executable = mt.compile("model.onnx")
    assert_identical(executable.run({"right": RIGHT, "left": LEFT}), EXPECTED)
    assert_identical(executable(LEFT, RIGHT), EXPECTED)
    np.savez("feed.npz", **FEED)
    with np.load("feed.npz") as feed:
        assert_identical(executable.run(feed), EXPECTED)


@pytest.mark.parametrize("fixed", [{"shapes": {"left": (2, 3)}}, {"dims": {"batch": np.int64(2)}}])
def test_sizes_can_be_fixed(fixed: dict) -> None:
    executable = mt.compile("model.onnx", **fixed)
    assert [each.shape for each in executable.inputs + executable.outputs] == [(2, 3)] * 4
    assert_identical(executable.run(FEED), EXPECTED)
    with pytest.raises(mt.Error, match="left"):
        executable(LEFT[:1], RIGHT[:1])


def test_a_saved_graph_keeps_its_weights() -> None:
    graph = mt.load(onnx_models.cnn())
    graph.save("cnn.mtvm")
    feed = onnx_models.cnn_inputs(1)
    assert_identical(mt.compile("cnn.mtvm").run(feed), mt.compile(graph).run(feed))


def test_external_weights_are_found_beside_the_model() -> None:
    Path("elsewhere").mkdir()
    onnx.save(onnx_models.cnn(), "elsewhere/cnn.onnx", save_as_external_data=True, location="data")
    assert mt.load("elsewhere/cnn.onnx").text() == mt.load(onnx_models.cnn()).text()


def test_a_saved_library_loads() -> None:
    mt.compile("model.onnx").save("model.so")
    assert Path("model.h").exists()
    executable = mt.load_library("model.so", threads=2)
    assert [each.name for each in executable.outputs] == ["sum", "difference"]
    assert_identical(executable.run(FEED), EXPECTED)


def test_a_library_saved_over_a_loaded_one_is_loaded_afresh() -> None:
    mt.compile("model.onnx").save("model.so")
    first = mt.load_library("model.so")
    mt.compile(onnx_models.identity(np.float32, [2, 3])).save("model.so")
    assert_identical(mt.load_library("model.so")(LEFT), [LEFT])
    assert_identical(first.run(FEED), EXPECTED)


def test_a_weight_that_is_also_an_input_can_be_given() -> None:
    b = onnx_models.ModelBuilder()
    b.constant([1, 1, 1], name="w")
    executable = mt.compile(b.model(b.node("Mul", b.input("x", [2, 3]), b.input("w", [3]))))
    weight = np.full(3, 2, np.float32)
    assert_identical(executable.run({"x": LEFT, "w": weight}), [2 * LEFT])
    weight[:] = 3
    assert_identical(executable.run({"x": LEFT, "w": weight}), [3 * LEFT])
    assert_identical(executable.run({"x": LEFT}), [LEFT])


def test_bench_times_the_model_and_its_kernels() -> None:
    result = mt.bench(onnx_models.product(), dims={"m": 32}, seconds=0.01, profile=True)
    assert result.input_shapes == {"a": (32, 64), "b": (64, 64)}
    assert result.runs >= 5
    assert 0 < result.fastest <= result.lower_quartile <= result.median
    assert result.median <= result.upper_quartile <= result.slowest
    assert all(kernel.seconds > 0 and kernel.calls > 0 for kernel in result.kernels)
    assert all("MatMul_0" in kernel.sources for kernel in result.kernels)
    assert sum(kernel.flops for kernel in result.kernels) == pytest.approx(2 * 32 * 64 * 64, 0.05)
    assert "GFLOP/s" in str(result)


@pytest.mark.parametrize(
    "sizes", [{"inputs": {"left": LEFT}}, {"dims": {"batch": 2}}, {"shapes": {"right": (2, 3)}}]
)
def test_bench_sizes_the_inputs_of_an_executable(sizes: dict) -> None:
    result = mt.bench(mt.compile("model.onnx"), seconds=0, **sizes)
    assert result.input_shapes == {"left": (2, 3), "right": (2, 3)}
    assert result.kernels == []


def test_verify_checks_against_the_reference_evaluator() -> None:
    result = mt.verify(onnx_models.transformer(), dims={"batch": 2})
    assert result, result
    assert result.input_shapes == {"tokens": (2, 64), "mask": (2, 64)}
    assert 0 < result.checks[0].largest_error < 1e-4


def test_verify_is_false_for_a_mismatch() -> None:
    outputs = {"sum": LEFT + RIGHT, "difference": RIGHT - LEFT}
    onnx_models.write_test_data(Path("data/test_data_set_0"), FEED, outputs)
    result = mt.verify("model.onnx", expect="data")
    assert not result
    assert [check.output for check in result.checks if check.mismatch] == ["difference"]
    assert result.checks[1].largest_error == 20


def test_inspect_shows_code_for_the_target() -> None:
    assert "ymm" in mt.inspect(onnx_models.product(), "asm", target="x86-64-v3")
    assert "zmm" in mt.inspect(onnx_models.product(), "asm", target="x86-64-v4")
    assert "fmla" in mt.inspect(onnx_models.product(), "asm", target="aarch64")


def run_python(*arguments: str | Path) -> str:
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE.parent)}
    result = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_the_package_is_also_the_command() -> None:
    assert run_python("-m", "minitvm", "--version") == f"minitvm {mt.__version__}\n"


def test_the_demo_reads_the_digits() -> None:
    with np.load(DIGITS / "samples.npz") as samples:
        images, labels = samples["image"], samples["labels"]
    (scores,) = onnx_models.onnx_runtime(DIGITS / "model.onnx").run(None, {"image": images})
    printed = run_python(DIGITS / "demo.py")
    assert f"Predicted: {' '.join(map(str, scores.argmax(axis=1)))}\n" in printed
    assert f"{np.sum(scores.argmax(axis=1) == labels)} of {len(labels)} are right" in printed
