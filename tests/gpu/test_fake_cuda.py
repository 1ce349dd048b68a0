"""These tests make the fake CUDA driver fail, or read its counters, so a GPU cannot run them."""

import ctypes
import gc
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import gpus
import numpy as np
import pytest
import training_models
from command import minitvm, refusal

import minitvm as mt


@pytest.mark.usefixtures("folder", "fake_cuda")
def test_no_driver_or_no_device(fake_cuda_file: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    minitvm("compile", "model.onnx", "--target", "cuda", "-o", "model.so")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    has_driver = gpus.driver_answers("driver.cuInit")
    cause = "no usable CUDA device" if has_driver else "cannot load NVIDIA's driver: libcuda.so.1"
    assert cause in refusal("bench", "model.so", "--quiet")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fake_cuda_file.parent))
    assert "no CUDA-capable device" in refusal("bench", "model.so", "--quiet")


@pytest.fixture
def set_in_driver(fake_cuda: ctypes.CDLL) -> Iterator[Callable[[str, int], None]]:
    cells = {
        n: ctypes.c_int.in_dll(fake_cuda, n) for n in ("device_count", "capability", "load_status")
    }
    before = {name: cell.value for name, cell in cells.items()}
    yield lambda name, value: setattr(cells[name], "value", value)
    for name, value in before.items():
        cells[name].value = value


def run_on_cuda() -> None:
    x = np.ones((2, 3), np.float32)
    assert (mt.compile("model.onnx", target="cuda")(x, x)[0] == 2).all()


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("name", "value", "ending"),
    [
        ("capability", 75, "they need sm_80, so compile for this GPU with the target sm_75"),
        ("load_status", 222, "update the driver, or compile with an older NVRTC"),
        ("load_status", 218, "(status 218); line 7: a syntax error"),
        ("load_status", 2, "cannot load the kernels: out of memory (status 2)"),
    ],
)
def test_kernels_that_do_not_load_say_why(
    set_in_driver: Callable[[str, int], None], name: str, value: int, ending: str
) -> None:
    set_in_driver(name, value)
    with pytest.raises(mt.Error, match=re.escape(ending) + "$"):
        run_on_cuda()


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])
def test_ranks_take_the_gpus_in_turn(
    fake_cuda: ctypes.CDLL,
    set_in_driver: Callable[[str, int], None],
    monkeypatch: pytest.MonkeyPatch,
    variable: str,
) -> None:
    for count, rank, device in [(4, 2, 2), (4, 5, 1), (1, 3, 0)]:
        set_in_driver("device_count", count)
        monkeypatch.setenv(variable, str(rank))
        run_on_cuda()
        assert ctypes.c_int.in_dll(fake_cuda, "chosen_device").value == device


def counter(driver: ctypes.CDLL, name: str) -> int:
    return ctypes.c_int64.in_dll(driver, name).value


def test_weights_stay_on_the_device_and_all_is_freed(fake_cuda: ctypes.CDLL) -> None:
    gc.collect()
    before = counter(fake_cuda, "live_bytes")
    model, batch = training_models.perceptron(np.float32), training_models.samples(8, np.float32)
    executable, trainer = mt.compile(model, target="cuda"), mt.Trainer(model, target="cuda")
    uploads = []
    for _ in range(2):
        executable(batch["x"])
        trainer.step(batch)
        uploads.append(counter(fake_cuda, "uploaded_bytes"))
    learning_rate = 8
    assert uploads[1] - uploads[0] == 2 * batch["x"].nbytes + batch["labels"].nbytes + learning_rate
    del executable, trainer
    gc.collect()
    assert counter(fake_cuda, "live_bytes") == before


def test_the_loss_scale_is_fetched_only_when_it_may_have_changed(fake_cuda: ctypes.CDLL) -> None:
    model, batch = training_models.perceptron(np.float32), training_models.samples(8, np.float32)
    config = replace(mt.precision.PrecisionConfig.named("fp16"), loss_scale=16)
    amp = mt.precision.AutoMixedPrecision(config, growth_interval=3)
    trainer, seen = amp.wrap_model(model, target="cuda"), []
    assert trainer.loss_scale == 16
    for factor in 1, 1, 1, 1, np.nan, 1:
        trainer.step(batch | {"x": batch["x"] * factor})
        before = counter(fake_cuda, "downloaded_bytes")
        seen.append((trainer.loss_scale, counter(fake_cuda, "downloaded_bytes") > before))
    assert seen == [(16, False), (16, False), (32, True), (32, False), (16, True), (16, False)]


CRASHING_TESTS = """
import ctypes

def test_crash(cuda):
    ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "crash_status").value = 700
    raise RuntimeError("an illegal address")

def test_next(cuda):
    assert ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "crash_status").value == 0
"""


def test_a_crashed_context_fails_no_other_test(fake_cuda_file: Path, tmp_path: Path) -> None:
    """On the loader's path, the fake driver is taken for a real one."""
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_crash.py").write_text(CRASHING_TESTS)
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(fake_cuda_file.parent),
        "MINITVM_TEST_CUDA": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-n", "1", "-rA"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert "RuntimeError: an illegal address" in done.stdout
    assert "PASSED test_crash.py::test_next" in done.stdout
    assert done.returncode == 1
