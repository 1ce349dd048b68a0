"""The folder of compiled libraries."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import command
import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import ModelBuilder

import minitvm as mt

ONES = np.ones((2, 100), np.float32)


@pytest.fixture
def libraries(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("MINITVM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/libraries"


def scaled(last: float = 2, op: str = "Mul", output: str = "y") -> onnx.ModelProto:
    b = ModelBuilder()
    weight = b.constant([2] * 99 + [last])
    return b.model(b.node(op, b.input("x", ["batch", 100]), weight, output=output))


def files(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_the_same_code_is_not_compiled_again(libraries: Path) -> None:
    mt.compile(scaled(), threads=1, dims={"batch": 2})
    before = files(libraries)
    again = mt.compile(scaled(), threads=4, shapes={"x": (2, 100)})
    assert len(before) == 1
    assert files(libraries) == before
    np.testing.assert_array_equal(again(ONES)[0], 2 * ONES)


def test_whatever_changes_the_code_is_in_the_key(libraries: Path) -> None:
    assert mt.compile(scaled())(ONES)[0][0, -1] == 2
    assert mt.compile(scaled(last=5))(ONES)[0][0, -1] == 5
    assert mt.compile(scaled(op="Add"))(ONES)[0][0, -1] == 3
    assert mt.compile(scaled(output="z")).outputs[0].name == "z"
    assert mt.compile(scaled(), dims={"batch": 2}).inputs[0].shape == (2, 100)
    assert mt.compile(scaled(), shapes={"x": (3, 100)}).inputs[0].shape == (3, 100)
    for target in ("x86-64-v2", "x86-64-v4", "aarch64"):
        mt.compile(scaled(), target=target)
    assert len(files(libraries)) == 9


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1],
        lambda data: data.replace(np.float32([2, 2]).tobytes(), np.float32([2, 3]).tobytes()),
    ],
    ids=["empty", "half", "last byte", "weight"],
)
def test_a_damaged_entry_is_rebuilt(libraries: Path, damage: Callable[[bytes], bytes]) -> None:
    mt.compile(scaled())
    (entry,) = libraries.iterdir()
    sound = entry.read_bytes()
    assert damage(sound) != sound
    entry.write_bytes(damage(sound))
    np.testing.assert_array_equal(mt.compile(scaled())(ONES)[0], 2 * ONES)
    assert entry.read_bytes() == sound


def test_processes_may_compile_the_same_model_at_once(libraries: Path, tmp_path: Path) -> None:
    onnx.save(scaled(), tmp_path / "scaled.onnx")
    arguments = [command.PROGRAM, "verify", "--quiet", tmp_path / "scaled.onnx"]
    processes = [subprocess.Popen(arguments, stdout=subprocess.DEVNULL) for _ in range(6)]
    assert [process.wait() for process in processes] == [0] * 6
    assert len(files(libraries)) == 1


def test_the_least_recently_used_entries_go_beyond_the_limit(libraries: Path) -> None:
    in_use = mt.compile(scaled())
    (oldest,) = libraries.iterdir()
    os.utime(oldest, (1, 1))
    with (libraries / "huge.so").open("wb") as sparse:
        sparse.truncate(9 << 30)
    mt.compile(onnx_models.product())
    assert not oldest.exists()
    assert len(files(libraries)) == 2
    np.testing.assert_array_equal(in_use(ONES)[0], 2 * ONES)
