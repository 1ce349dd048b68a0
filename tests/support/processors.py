"""Which processors' code this machine can run, and how it runs that of AArch64."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest

import minitvm as mt

_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
_NEEDS = {
    "x86-64": "sse2",
    "x86-64-v3": "avx2",
    "x86-64-v4": "avx512vl",
    "cascadelake": "avx512_vnni",
    "znver4": "avx512_bf16",
}

X86_TARGETS = ["x86-64-v3", "x86-64-v4", "cascadelake"]
ALL_TARGETS = [*X86_TARGETS, "aarch64", "opencl", "cuda"]


def can_run(target: str) -> bool:
    """Whether this machine's own processor runs the target's code."""
    return target == "native" or _NEEDS.get(target) in _FLAGS


def running_on(*targets: str) -> pytest.MarkDecorator:
    """Gives a test each `target`, and skips it for one whose code this processor cannot run."""

    def skip(target: str) -> pytest.MarkDecorator:
        reason = f"this processor lacks {_NEEDS.get(target)}, so it cannot run code for {target}"
        return pytest.mark.skipif(not can_run(target), reason=reason)

    return pytest.mark.parametrize("target", [pytest.param(t, marks=skip(t)) for t in targets])


def skip_without(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"not installed: {', '.join(missing)}")


def split_like(written: bytes, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Cuts bytes into arrays of the same types and shapes as `like`."""
    parts = np.split(np.frombuffer(written, np.uint8), np.cumsum([y.nbytes for y in like])[:-1])
    return [part.view(y.dtype).reshape(y.shape) for part, y in zip(parts, like, strict=True)]


class ArmRunner:
    """A program for AArch64 that runs whichever model.so lies beside it, under qemu."""

    def __init__(self, folder: Path) -> None:
        skip_without("aarch64-linux-gnu-gcc", "qemu-aarch64")
        self._folder = folder
        mt.compile(onnx_models.product(), target="aarch64").save(folder / "model.so")
        source = Path(__file__).with_name("runner.c")
        command = ["aarch64-linux-gnu-gcc", "-I.", source, "model.so", "-Wl,-rpath,$ORIGIN"]
        subprocess.run(command, cwd=folder, check=True)

    def run(
        self,
        model: onnx.ModelProto | mt.Graph,
        feed: onnx_models.Feed,
        like: Sequence[np.ndarray],
        cpu: str = "max",
        target: str = "aarch64",
    ) -> list[np.ndarray]:
        """The outputs take their types and shapes from `like`. A failed run raises mt.Error."""
        shapes = {name: array.shape for name, array in feed.items()}
        mt.compile(model, target=target, shapes=shapes).save(self._folder / "model.so")
        done = subprocess.run(
            ["qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", "./a.out"],
            input=b"".join(array.tobytes() for array in feed.values()),
            capture_output=True,
            cwd=self._folder,
            check=False,
        )
        if done.returncode != 0:
            raise mt.Error(f"status {done.returncode}: {done.stderr.decode()}")
        return split_like(done.stdout, like)
