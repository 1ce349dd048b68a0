"""Which processors' code this machine can run, and how it runs that of AArch64."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_models

import minitvm as mt

_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
_NEEDS = {"x86-64-v3": "avx2", "x86-64-v4": "avx512vl", "cascadelake": "avx512_vnni"}

ALL_TARGETS = [*_NEEDS, "aarch64", "opencl", "cuda"]


def can_run(target: str) -> bool:
    """Whether this machine's own processor runs the target's code."""
    return _NEEDS.get(target) in _FLAGS


class ArmRunner:
    """A program for AArch64 that runs whichever model.so lies beside it, under qemu."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        mt.compile(onnx_models.product(), target="aarch64").save(folder / "model.so")
        source = Path(__file__).with_name("runner.c")
        command = ["aarch64-linux-gnu-gcc", "-I.", source, "./model.so"]
        subprocess.run(command, cwd=folder, check=True)

    def run(
        self, model: onnx.ModelProto | mt.Graph, feed: onnx_models.Feed, like: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """The outputs take their types and shapes from `like`."""
        shapes = {name: array.shape for name, array in feed.items()}
        mt.compile(model, target="aarch64", shapes=shapes).save(self._folder / "model.so")
        written = subprocess.run(
            ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./a.out"],
            input=b"".join(array.tobytes() for array in feed.values()),
            stdout=subprocess.PIPE,
            cwd=self._folder,
            check=True,
        ).stdout
        parts = np.split(np.frombuffer(written, np.uint8), np.cumsum([y.nbytes for y in like])[:-1])
        return [part.view(y.dtype).reshape(y.shape) for part, y in zip(parts, like, strict=True)]
