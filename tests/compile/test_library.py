"""Saved libraries, used from C and on other processors."""

import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import ModelBuilder
from processors import skip_without
from systems import BESIDE, STRICT_C

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

EXAMPLE = onnx_models.ROOT / "examples/run_library.c"
ROWS = np.arange(6, dtype=np.float32).reshape(2, 3)


def output_of(*arguments: str | Path) -> str:
    return subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True).stdout


def classifier() -> onnx.ModelProto:
    """For the example, whose picture is blank: hence the weight that is added first."""
    b = ModelBuilder()
    x = b.node("Add", b.input("image", [1, 3, 224, 224]), b.weight(3, 224, 224, scale=1))
    x = b.node("Tanh", b.node("Conv", x, b.weight(19, 3, 5, 5), strides=[9, 9], pads=[2] * 4))
    x = b.node("Conv", x, b.weight(19, 1, 3, 3), group=19, strides=[4, 4])
    x = b.node("MatMul", b.node("Flatten", x), b.weight(19 * 6 * 6, 37, scale=0.05))
    return b.model(b.node("Softmax", x))


def assert_classified(output: str) -> None:
    blank = {"image": np.zeros((1, 3, 224, 224), np.float32)}
    (scores,) = onnx_models.onnx_runtime(classifier()).run(None, blank)
    ((best, score),) = re.findall(r"class (\d+), score (.*)", output)
    assert int(best) == scores.argmax()
    assert float(score) == pytest.approx(scores.max(), rel=1e-4)


def test_the_example_needs_only_the_c_library() -> None:
    mt.compile(classifier()).save("model.so")
    output_of("cc", *STRICT_C, EXAMPLE, "model.so", BESIDE)
    assert_classified(output_of("./a.out"))
    needed = re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "--dynamic", "model.so"))
    assert set(needed) <= {"libc.so.6", "libm.so.6", "libpthread.so.0"}
    assert "libc.so.6" in needed


def test_a_library_for_aarch64_runs_there() -> None:
    skip_without("aarch64-linux-gnu-gcc", "qemu-aarch64")
    mt.compile(classifier(), target="aarch64").save("model.so")
    output_of("aarch64-linux-gnu-gcc", *STRICT_C, EXAMPLE, "model.so", BESIDE)
    assert_classified(output_of("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./a.out"))


def test_avx512_code_uses_its_registers() -> None:
    assert "zmm16" in mt.inspect(onnx_models.product(), "asm", target="x86-64-v4")
    assert "zmm" not in mt.inspect(onnx_models.product(), "asm", target="x86-64-v3")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the C compiler is for another machine")
@pytest.mark.parametrize(
    ("target", "processor", "missing"),
    [("x86-64-v4", "max", "avx512f"), ("x86-64-v3", "Nehalem", "avx")],
)
def test_a_missing_extension_is_an_error(target: str, processor: str, missing: str) -> None:
    skip_without("qemu-x86_64")
    mt.compile(classifier(), target=target).save("model.so")
    output_of("cc", *STRICT_C, EXAMPLE, "model.so", BESIDE)
    arguments = ["qemu-x86_64", "-cpu", processor, "./a.out"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert f"lacks {missing}, which a library compiled for {target} needs" in result.stderr


def test_two_libraries_share_a_program_and_check_their_arguments() -> None:
    b = ModelBuilder()
    x = b.input("x", [64, 32])
    for _ in range(2):
        x = b.node("Tanh", b.node("MatMul", x, b.constant(np.eye(32))))
    mt.compile(b.model(x)).save("layers.so")
    mt.compile("model.onnx").save("pair.so")
    output_of("cc", *STRICT_C, Path(__file__).with_name("caller.c"), "pair.so", "layers.so", BESIDE)
    assert output_of("./a.out").splitlines() == [
        "version 1: right [batch, 3]",
        "there is no context: it was null, or memory ran out",
        "the context is another library's",
        "the inputs are null",
        "the outputs are null",
        "input 'left' is int32, and the model takes float32",
        "input 'left' has the shape [2], and the model takes [batch, 3]",
        "input 'left' has the shape [-2, 3], and the model takes [batch, 3]",
        "input 'right': it has the shape [1, 3], and the model takes [2, 3], which is [batch, 3]",
        "input 'right' has no data",
        "output 'sum' is float32 [2, 3], and the tensor given for it is not",
        "output 'difference' overlaps input 'left'",
        "output 'sum' overlaps output 'difference'",
        "7 5",
        f"{np.tanh(np.tanh(1)):.4f}",
        "the workspace has 8191 bytes, and this run needs 8192",
        "the workspace is not aligned to 64 bytes",
    ]


def test_a_stripped_library_loads() -> None:
    mt.compile(onnx_models.cnn()).save("cnn.so")
    output_of("strip", "-o", "stripped.so", "cnn.so")
    inputs = onnx_models.cnn_inputs(1)
    onnx_models.assert_identical(
        mt.load_library("stripped.so").run(inputs), mt.load_library("cnn.so").run(inputs)
    )


def test_a_library_that_is_cut_off_is_an_error() -> None:
    mt.compile("model.onnx").save("pair.so")
    whole = Path("pair.so").read_bytes()
    for length in (10, 100, len(whole) // 2, len(whole) - 100):
        Path("cut.so").write_bytes(whole[:length])
        with pytest.raises(mt.Error, match=r"cut\.so.*cut off"):
            mt.load_library("cut.so")


def test_saving_over_a_loaded_library_leaves_it_working() -> None:
    mt.compile("model.onnx").save("same.so")
    old = mt.load_library("same.so")
    mt.compile(onnx_models.product()).save("same.so")
    np.testing.assert_array_equal(mt.load_library("same.so")(ROWS, ROWS.T)[0], ROWS @ ROWS.T)
    np.testing.assert_array_equal(old(ROWS, ROWS)[0], 2 * ROWS)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_runs_without_its_parents_threads() -> None:
    product = mt.compile(onnx_models.product(), threads=3)
    x = np.ones((200, 200), np.float32)
    product(x, x)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            status = int((product(x, x)[0] != 200).any())
            del product
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert (product(x, x)[0] == 200).all()
