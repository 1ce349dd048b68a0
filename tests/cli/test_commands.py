"""Each command, used rightly."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, minitvm_json
from onnx_models import DIGITS, assert_close, assert_identical, write_test_data

import minitvm as mt

COMMANDS = ["run", "compile", "bench", "verify", "inspect", "grad", "tune", "quantize"]
LEFT = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
RIGHT = np.full((2, 3), 0.5, np.float32)
FEED = {"left": LEFT, "right": RIGHT}
RESULTS = {"sum": LEFT + RIGHT, "difference": LEFT - RIGHT}
PRINTED = (
    "sum: float32[2, 3] = [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]\n"
    "difference: float32[2, 3] = [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]\n"
)


@pytest.fixture(autouse=True)
def feed_file(folder: Path) -> None:
    np.savez(folder / "feed.npz", **FEED)


def test_help_names_every_command() -> None:
    text = minitvm("--help").stdout
    assert all(f"  {command} " in text for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_a_version(command: str) -> None:
    assert f"Example:\n  minitvm {command} " in minitvm(command, "--help").stdout
    assert minitvm(command, "--version").stdout == f"minitvm {mt.__version__}\n"


def test_run_prints_and_saves_its_outputs() -> None:
    result = minitvm("run", "model.onnx", "-i", "feed.npz", "-o", "out.npz")
    assert (result.stdout, result.stderr) == (PRINTED, "wrote out.npz\n")
    with np.load("out.npz") as saved:
        assert saved.files == list(RESULTS)
        assert_identical(list(saved.values()), list(RESULTS.values()))


def test_quiet_and_verbose_change_only_the_messages() -> None:
    arguments = ("run", "-i", "feed.npz", "model.onnx", "-o", "out.npz", "--threads", "2")
    quiet, verbose = minitvm(*arguments, "--quiet"), minitvm(*arguments, "--verbose")
    assert (quiet.stdout, quiet.stderr) == (PRINTED, "")
    assert verbose.stdout == PRINTED
    assert "compiled for" in verbose.stderr


def test_run_gives_values_as_json() -> None:
    np.save("odd.npy", np.array([[np.nan, np.inf, -np.inf], [1, 2, 3]], np.float32))
    np.save("right.npy", RIGHT)
    result = minitvm_json("run", "model.onnx", "-i", "odd.npy", "-i", "right.npy")
    assert result["outputs"][0] == {
        "name": "sum",
        "dtype": "float32",
        "shape": [2, 3],
        "values": ["NaN", "Infinity", "-Infinity", 1.5, 2.5, 3.5],
    }


def test_run_takes_the_text_form() -> None:
    mt.load("model.onnx").save("model.mtvm")
    assert minitvm("run", "model.mtvm", "-i", "feed.npz").stdout == PRINTED


def test_run_takes_a_data_set() -> None:
    model = DIGITS / "model.onnx"
    minitvm("run", model, "-i", DIGITS / "samples.npz", "-o", "out.npy")
    with np.load(DIGITS / "samples.npz") as samples:
        feed = {"image": samples["image"]}
    assert_close([np.load("out.npy")], onnx_models.onnx_runtime(model).run(None, feed))


def test_a_compiled_library_runs_and_is_timed() -> None:
    result = minitvm("compile", "model.onnx", "-o", "model.so")
    assert "input left: float32[batch, 3]\n" in result.stdout
    assert result.stderr.startswith("wrote model.so and model.h\nit needs ")
    assert Path("model.h").exists()
    assert minitvm("run", "model.so", "-i", "feed.npz").stdout == PRINTED
    timed = minitvm_json("bench", "model.so", "--dim", "batch=5", "--seconds", "0", "--profile")
    assert timed["input_shapes"] == {"left": [5, 3], "right": [5, 3]}
    assert timed["kernels"]


@pytest.mark.parametrize("flags", [("--shape", "left=4x3"), ("--dim", "batch=4")])
def test_compile_fixes_sizes(flags: tuple[str, str]) -> None:
    result = minitvm_json("compile", *flags, "model.onnx", "-o", "model.so")
    assert (result["library"], result["header"]) == ("model.so", "model.h")
    assert result["outputs"][0] == {"name": "sum", "dtype": "float32", "shape": [4, 3]}


@pytest.mark.parametrize(("target", "elf_machine"), [("x86-64-v4", 62), ("aarch64", 183)])
def test_compile_for_another_processor(target: str, elf_machine: int) -> None:
    minitvm("compile", "model.onnx", "--target", target, "-o", "model.so")
    assert Path("model.so").read_bytes()[18] == elf_machine


def test_bench_prints_the_spread_and_a_profile() -> None:
    text = minitvm("bench", DIGITS / "model.onnx", "--profile", "--seconds", "0.01").stdout
    assert text.startswith("input image: [1, 1, 8, 8]\n")
    assert re.search(r"median [\d.]+ [mu]s of \d+ runs \(middle half", text)
    assert "GFLOP/s" in text
    assert "conv2" in text


def test_verify_against_the_reference_evaluator() -> None:
    onnx.save(onnx_models.cnn(), "cnn.onnx")
    assert re.search(r"output logits: ok.*\npassed\n$", minitvm("verify", "cnn.onnx").stdout, re.S)
    result = minitvm_json("verify", "model.onnx", "-i", "left=feed.npz")
    assert result["passed"]
    assert result["input_shapes"] == {"left": [2, 3], "right": [2, 3]}


def test_verify_against_test_data() -> None:
    sets = ["data/test_data_set_9", "data/test_data_set_10"]
    write_test_data(Path(sets[0]), {"right": RIGHT, "left": LEFT}, RESULTS)
    write_test_data(Path(sets[1]), {"a": LEFT, "b": RIGHT}, RESULTS)
    checks = minitvm_json("verify", "model.onnx", "--expect", "data")["checks"]
    assert [check["data_set"] for check in checks[::2]] == sets
    assert minitvm_json("verify", "model.onnx", "--expect", sets[0])["passed"]


def test_verify_names_a_mismatch() -> None:
    wrong = LEFT - RIGHT
    wrong[1, 2] = 7.25
    write_test_data(Path("data/test_data_set_0"), FEED, {**RESULTS, "difference": wrong})
    text = minitvm("verify", "model.onnx", "--expect", "data", status=1).stdout
    assert "output sum: ok" in text
    assert "output difference: MISMATCH: 1 of 6 elements" in text
    assert "at [1, 2], is 5.5, expected 7.25" in text
    assert not minitvm_json("verify", "model.onnx", "--expect", "data", status=1)["passed"]


def test_inspect_shows_each_stage() -> None:
    model = DIGITS / "model.onnx"
    stages = ["graph", "optimized", "kernels", "loops", "llvm", "asm"]
    texts = {stage: minitvm("inspect", model, "--stage", stage).stdout for stage in stages}
    assert len(set(texts.values())) == len(stages)
    assert "define " in texts["llvm"]
    result = minitvm_json("inspect", model)
    assert result["text"] == mt.inspect(model)
    assert result["text"].strip() == texts["graph"].strip()
    assert result["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 1, 8, 8]}]
