"""A command replaces only what it was told to or wrote itself, and leaves nothing else behind."""

import fcntl
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import PROGRAM, minitvm, refusal
from training_models import assert_same_bits, perceptron, samples, weights_of

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

TRAIN = "train", "net.onnx", "--data", "data.npz", "-o", "out.onnx"
OWN_TEXT = "// my own work\n"


def save_large_model(path: str, **options: object) -> None:
    """Its weights and its output have a megabyte each."""
    b = onnx_models.ModelBuilder()
    onnx.save(b.model(b.node("Add", b.input("x", [1]), b.weight(1 << 18))), path, **options)


def test_a_header_replaces_only_a_header() -> None:
    Path("model.h").write_text(OWN_TEXT)
    assert "MiniTVM did not write" in refusal("compile", "model.onnx", "-o", "model.so")
    Path("linked.h").symlink_to("model.h")
    with pytest.raises(mt.Error, match=r"linked\.h"):
        mt.compile("model.onnx").save("linked.so")
    assert Path("model.h").read_text() == OWN_TEXT
    assert not Path("linked.so").exists()

    Path("model.h").write_text("/* A model compiled by MiniTVM.\n\n   Inputs, in order:\n*/")
    for _ in range(2):
        minitvm("compile", "model.onnx", "-o", "model.so")
    assert "model_run" in Path("model.h").read_text()


@pytest.mark.parametrize("name", ["step.h", "out.onnx.checkpoint"])
def test_training_does_not_start_if_it_would_replace_a_file_of_the_users(name: str) -> None:
    onnx.save(perceptron(), "net.onnx")
    np.savez("data.npz", **samples(8))
    Path(name).write_text(OWN_TEXT)
    assert name in refusal(*TRAIN, "--library", "step.so")
    assert Path(name).read_text() == OWN_TEXT
    Path(name).unlink()
    for _ in range(2):
        minitvm(*TRAIN, "--library", "step.so")


@pytest.mark.parametrize("is_linked", [False, True])
def test_external_weights_go_around_a_file_that_is_not_the_models(is_linked: bool) -> None:
    save_large_model("large.onnx", save_as_external_data=True, location="large.bin")
    graph = mt.load("large.onnx")
    Path("notes").write_text(OWN_TEXT)
    if is_linked:
        graph.save("out.onnx")
        Path("out.onnx.data").unlink()
        Path("out.onnx.data").symlink_to("notes")
    else:
        shutil.copy("notes", "out.onnx.data")
    for _ in range(2):
        graph.save("out.onnx")
    assert Path("out.onnx.data").read_text() == OWN_TEXT
    assert {str(path) for path in Path().glob("*.data")} == {"out.onnx.data", "out.onnx.2.data"}
    assert_same_bits(weights_of(onnx.load("out.onnx")), weights_of(onnx.load("large.onnx")))


# ---- Killed runs


def die_while_writing(*arguments: str) -> None:
    """The command has no handler for the signal that a file over the limit brings."""

    def limit_file_size() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))

    done = subprocess.run([PROGRAM, *arguments], preexec_fn=limit_file_size, check=False)
    assert done.returncode == -signal.SIGXFSZ


def all_files() -> set[Path]:
    return {path for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def large_model(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MINITVM_CACHE", str(folder / "cache"))
    save_large_model("large.onnx")
    np.save("x.npy", np.float32([1]))


@pytest.mark.usefixtures("large_model")
def test_a_killed_run_leaves_nothing() -> None:
    before = all_files()
    die_while_writing("compile", "large.onnx", "-o", "out.so")
    assert all_files() == before
    minitvm("compile", "large.onnx", "-o", "old.so")
    before = all_files()
    for output in ("out.so", "old.so"):
        die_while_writing("compile", "large.onnx", "-o", output)
    for output in ("out.npz", "out.npy"):
        die_while_writing("run", "large.onnx", "-i", "x.npy", "-o", output)
    assert all_files() == before


@pytest.mark.usefixtures("large_model")
def test_on_a_network_the_next_run_clears_up(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    source = Path(__file__).with_name("no_unnamed_files.c")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", "network.so"], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(folder / "network.so"))
    run = "run", "large.onnx", "-i", "x.npy", "-o", "out.npz"
    for place in (Path("cache/libraries"), Path()):
        die_while_writing(*run)
        assert [path.parent for path in Path().rglob(".*")] == [place]
        minitvm(*run)
        assert list(Path().rglob(".*")) == []


def test_clearing_up_spares_what_is_in_use_or_is_the_users() -> None:
    in_use, notes = Path(".minitvm-0123456789abcdef"), Path(".minitvm-notes")
    notes.touch()
    with in_use.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        mt.load("model.onnx").save("out.onnx")
        assert in_use.exists()
    mt.load("model.onnx").save("out.onnx")
    assert list(Path().glob(".*")) == [notes]
