"""The folder of compiled libraries."""

import os
import subprocess
import sys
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


# ---- Doing without it

# This folds constants, packs weights, saves a library and measures a schedule.
EVERYTHING = f"""
import sys
sys.path.insert(0, {str(command.PACKAGE.parent)!r})
import minitvm as mt, numpy as np
from minitvm import autoschedule as auto
x = np.ones((4, 64), np.float32)
function = mt.jit(lambda x: x @ mt.exp(mt.zeros((64, 512), np.float32)))
assert (function(x) == 64).all()
mt.compile(function.graph(x)).save("saved.so")
assert (mt.load_library("saved.so")(x)[0] == 64).all()
kernel = mt.kernel("input A: float32[64]\\nB[i] = A[i] + 1")
assert auto.PerformanceMeasurer(kernel).measure(auto.ScheduleConfig()).is_valid
"""


def run_everything(*launcher: str | Path) -> None:
    done = subprocess.run(
        [*launcher, sys.executable, "-c", EVERYTHING], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("home", [[], [f"HOME={os.devnull}"]], ids=["unset", "unwritable"])
def test_no_home_is_needed(home: list[str]) -> None:
    unset = ["-u", "HOME", "-u", "XDG_CACHE_HOME", "-u", "MINITVM_CACHE"]
    run_everything("env", *unset, *home, "TMPDIR=absent")


@pytest.mark.parametrize("options", ["size=4k", "nr_inodes=1", "noexec", "ro"])
def test_no_disk_is_needed(folder: Path, options: str) -> None:
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this system does not let a user mount a file system")
    disk = folder / "disk"
    disk.mkdir()
    mount = f'mount -t tmpfs -o {options} tmpfs disk && exec "$@"'
    places = f"MINITVM_CACHE={disk}", f"TMPDIR={disk}"
    run_everything("unshare", "-rm", "sh", "-c", mount, "sh", "env", *places)


def test_an_entry_that_cannot_be_replaced_is_passed_over(libraries: Path) -> None:
    mt.compile(scaled())
    (entry,) = libraries.iterdir()
    entry.unlink()
    entry.mkdir()
    np.testing.assert_array_equal(mt.compile(scaled())(ONES)[0], 2 * ONES)
