"""What the tests of GPU targets need: the CUDA toolkit's checks, and a real or a fake driver."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import onnx_models
import pytest

import minitvm as mt

FAKES = Path(__file__).parents[1] / "gpu"
DRIVER = "libcuda.so.1"


def driver_answers(expression: str) -> bool:
    """Another process asks, because one that has loaded the real driver cannot load the fake."""
    program = f"import ctypes; driver = ctypes.CDLL('{DRIVER}'); assert {expression}"
    done = subprocess.run([sys.executable, "-Sc", program], capture_output=True, check=False)
    return done.returncode == 0


@functools.cache
def cuda_is_real() -> bool:
    """CUDA runs on a GPU if there is one, unless MINITVM_TEST_CUDA says `real` or `fake`."""
    if chosen := os.environ.get("MINITVM_TEST_CUDA"):
        return {"real": True, "fake": False}[chosen]
    return driver_answers("driver.cuInit(0) == 0")


class CudaContext:
    """The first GPU's primary context. Holding it spares each library the making of a new one."""

    def __init__(self) -> None:
        self._driver, self._handle, device = ctypes.CDLL(DRIVER), ctypes.c_void_p(), ctypes.c_int()
        status = (
            self._driver.cuInit(0)
            or self._driver.cuDeviceGet(ctypes.byref(device), 0)
            or self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._handle), device)
        )
        assert status == 0, f"CUDA does not start: status {status}"

    def has_crashed(self) -> bool:
        """After a kernel has faulted, every call in its process fails."""
        status = self._driver.cuCtxPushCurrent_v2(self._handle) or self._driver.cuCtxSynchronize()
        self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
        return status != 0


def require(program: str) -> None:
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed")


def build_fake_cuda(folder: Path) -> Path:
    """Misaligned vectors stop the program, as they stop a kernel."""
    require("g++")
    compiler = (
        f"g++ -std=c++17 -w -shared -fPIC -ffp-contract=off -include {FAKES / 'fake_device.h'}"
        " -fsanitize=alignment -fsanitize-undefined-trap-on-error"
    )
    library = folder / DRIVER
    flags = [f'-DFOLDER="{folder}"', f'-DCOMPILER="{compiler}"', f"-Wl,-soname,{DRIVER}"]
    command = ["gcc", "-shared", "-fPIC", *flags, FAKES / "fake_cuda.c", "-o", library]
    subprocess.run(command, check=True)
    return library


@functools.cache
def _has_nvrtc() -> bool:
    try:
        mt.inspect(onnx_models.sum_and_difference(), "asm", target="cuda")
    except mt.Error as error:
        if "needs NVRTC" not in str(error):
            raise
        return False
    return True


def require_toolkit() -> None:
    require("ptxas")
    if not _has_nvrtc():
        pytest.skip("NVRTC is not installed")


def spilled_bytes(model: Any, **options: Any) -> int:
    """This skips the test where the toolkit is missing, so that test should check nothing else."""
    require_toolkit()
    return assemble(mt.inspect(model, "asm", target="cuda", **options))


def assemble(ptx: str) -> int:
    """Assembles the code for two architectures, and counts the bytes that miss the registers."""
    spilled = 0
    for architecture in ("sm_80", "sm_90"):
        command = ["ptxas", "-v", f"-arch={architecture}", "-", "-o", "/dev/null"]
        done = subprocess.run(command, input=ptx, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        spilled += sum(map(int, re.findall(r"(\d+) bytes (?:spill|stack frame)", done.stderr)))
    return spilled
