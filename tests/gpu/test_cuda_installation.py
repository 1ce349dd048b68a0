"""MiniTVM finds NVIDIA's own compiler and driver, on a machine that has them."""

import os
import subprocess
from pathlib import Path

import gpus
import numpy as np
import pytest
from command import PROGRAM

import minitvm as mt


@pytest.mark.skipif(not gpus.cuda_is_real(), reason="without a GPU, CUDA runs on a fake driver")
@pytest.mark.usefixtures("folder", "real_cuda")
def test_a_model_runs_on_the_gpu() -> None:
    assert ".visible .entry" in mt.inspect("model.onnx", "asm", target="cuda")
    x = np.ones((2, 3), np.float32)
    assert (mt.compile("model.onnx", target="cuda")(x, x)[0] == 2).all()


@pytest.mark.parametrize("place", ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "named"])
def test_nvrtc_is_found_with_its_builtins_where_the_loader_does_not_look(
    folder: Path, monkeypatch: pytest.MonkeyPatch, place: str
) -> None:
    """The toolkit's libraries are moved, for this one process, to where pip would put them."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")
    if not (toolkit / "libnvrtc.so").exists():
        pytest.skip(f"NVRTC is not in {toolkit}")
    gpus.require("unshare")
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this system does not let a user mount a file system")
    (folder / place).mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    if place == "named":
        monkeypatch.setenv("MINITVM_NVRTC", "named/libnvrtc.so")
    move = f'mount --bind {toolkit} {place} && mount -t tmpfs tmpfs {toolkit} && exec "$@"'
    inspect = [PROGRAM, "inspect", "model.onnx", "--target", "cuda", "--stage", "asm"]
    ptx = subprocess.check_output(["unshare", "-rm", "sh", "-c", move, "sh", *inspect], text=True)
    assert ".target sm_80" in ptx
