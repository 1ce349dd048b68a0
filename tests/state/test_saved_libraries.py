"""Streams and language models from the command, and from C."""

import re
import subprocess
from pathlib import Path

import decoders
import numpy as np
import onnx
import pytest
from command import minitvm, minitvm_json, refusal
from onnx_models import ROOT, assert_identical
from processors import skip_without
from stateful_models import sum_and_history

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

STRICT = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-I."
PAIRS = "--state", "sum=next_sum", "--state", "past=next_past"
PROMPT = [5, 9, 200]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compile_decoder(*flags: str, **options) -> None:
    onnx.save(decoders.fused(**options), "decoder.onnx")
    minitvm("compile", "decoder.onnx", "--language-model", *flags, "-o", "language_model.so")


def as_the_example_draws(model) -> list[int]:
    return list(mt.LanguageModel(model).generate(PROMPT, 20, 0.7, top_k=40, seed=1, stop=2))


def test_streams_from_c():
    onnx.save(sum_and_history(), "stream.onnx")
    minitvm("compile", "stream.onnx", *PAIRS, "-o", "stream.so")
    output_of(
        "cc", *STRICT, Path(__file__).with_name("streams.c"), "stream.so", "-Wl,-rpath,$ORIGIN"
    )
    assert output_of("./a.out").splitlines() == [
        *("1 1 0 1", "1 1 1 1", "2 2 2 2", "4 3 4 2", "6 4 6 3", "9 5 9 3"),
        "the state has room for 3 positions, and needs 4",
        "0 0 6 3",
    ]


def test_the_example_generates_from_c_with_libc_alone():
    compile_decoder("--max-length", "30", bits=4)
    output_of(
        "cc", *STRICT, ROOT / "examples/generate.c", "language_model.so", "-Wl,-rpath,$ORIGIN"
    )
    drawn = [int(line) for line in output_of("./a.out", *map(str, PROMPT)).split()]
    assert len(set(drawn)) > 3
    assert (
        drawn == as_the_example_draws("decoder.onnx") == as_the_example_draws("language_model.so")
    )
    needed = re.findall(r"NEEDED +(\S+)", output_of("objdump", "-p", "language_model.so"))
    assert set(needed) <= {"libc.so.6", "libm.so.6", "libpthread.so.0"}

    for ids, message in [
        (["203"], "outside the vocabulary"),
        (["1"] * 31, "too many"),
        ([], "no tokens"),
    ]:
        failed = subprocess.run(["./a.out", *ids], capture_output=True, text=True, check=False)
        assert failed.returncode == 1
        assert message in failed.stderr


@pytest.mark.parametrize("options", [{}, {"bits": 4, "accuracy_level": 0}], ids=["float", "int4"])
def test_the_example_on_arm(options):
    skip_without("aarch64-linux-gnu-gcc", "qemu-aarch64")
    compile_decoder("--target", "aarch64", **options)
    output_of(
        "aarch64-linux-gnu-gcc",
        *STRICT,
        ROOT / "examples/generate.c",
        "language_model.so",
        "-Wl,-rpath,$ORIGIN",
    )
    qemu = "qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu"
    drawn = [int(line) for line in output_of(*qemu, "./a.out", *map(str, PROMPT)).split()]
    assert drawn == as_the_example_draws("decoder.onnx")


def test_a_saved_language_model_gives_the_same_bits():
    first, ids = mt.LanguageModel(decoders.spelled_out(), max_length=50), decoders.tokens(9)
    logits = first.feed(ids, all_positions=True)
    first.save("chat.so")
    second = mt.LanguageModel(Path("chat.so"), threads=1)
    assert (second.length, second.max_length) == (0, 50)
    assert_identical([second.feed(ids, all_positions=True)], [logits])


def test_bench():
    compile_decoder()
    quickly = "--seconds", "0.01", "--profile"
    for model in ["language_model.so"], ["decoder.onnx", "--language-model"]:
        result = minitvm_json("bench", *model, "--prompt", "300", *quickly)
        assert result["input_shapes"] == {"prompt": [300]}
        assert result["prompt_seconds"] > 0
        assert any("GroupQueryAttention" in " ".join(each["sources"]) for each in result["kernels"])
    onnx.save(sum_and_history(), "stream.onnx")
    result = minitvm_json("bench", "stream.onnx", *PAIRS, "--dim", "steps=3", *quickly)
    assert result["input_shapes"] == {"x": [3, 2]}


def test_bad_flags():
    compile_decoder("--max-length", "30")
    np.save("x.npy", np.ones(3))
    for arguments, message in [
        (["compile", "model.onnx", "--language-model", "-o", "a.so"], "not a decoder"),
        (["compile", "decoder.onnx", "--max-length", "9", "-o", "a.so"], "for a language model"),
        (["compile", "model.onnx", "--state", "left", "-o", "a.so"], "INPUT=OUTPUT"),
        (["compile", "model.onnx", "--state", "left=sun", "-o", "a.so"], "Did you mean 'sum'"),
        (["bench", "language_model.so", "--prompt", "30"], "too many tokens"),
        (["bench", "language_model.so", "--max-length", "9"], "already compiled"),
        (["bench", "model.onnx", "--prompt", "3"], "for a language model"),
        (["run", "language_model.so", "-i", "x.npy"], "language model"),
    ]:
        assert message in refusal(*arguments)
