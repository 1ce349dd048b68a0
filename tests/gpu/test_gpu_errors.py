"""A missing driver or device, or too little memory, is an error and never a run on the CPU."""

import re
import subprocess
from pathlib import Path

import gpus
import numpy as np
import pytest
import text_models
import training_models
from command import refusal

import minitvm as mt
from minitvm import autoschedule as auto

RUN = ("bench", "model.onnx", "--quiet", "--target")


@pytest.mark.usefixtures("folder")
def test_no_opencl_device(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MINITVM_OPENCL_DEVICE", "abacus")
    assert "no OpenCL device has 'abacus' in its name" in refusal(*RUN, "opencl")
    monkeypatch.delenv("MINITVM_OPENCL_DEVICE")
    Path("none").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", "none")
    assert "there is no OpenCL device" in refusal(*RUN, "opencl")


@pytest.mark.usefixtures("folder")
def test_no_cuda_compiler(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MINITVM_NVRTC", "absent.so")
    assert "compiling for CUDA needs NVRTC" in refusal(*RUN, "cuda")
    trainer = mt.Trainer(training_models.regularised(), target="cuda")
    with pytest.raises(mt.Error, match="needs NVRTC"):
        trainer.save_library("step.so", training_models.images(16))


def test_a_saved_library_needs_only_libc_and_the_driver(folder: Path, target: str) -> None:
    gpus.require("readelf")
    mt.compile("model.onnx", target=target).save("model.so")
    dynamic = subprocess.run(["readelf", "-d", "model.so"], capture_output=True, check=True).stdout
    assert re.findall(rb"NEEDED.*\[(.*)\]", dynamic) == [
        b"libc.so.6",
        b"libpthread.so.0",
        b"libdl.so.2",
    ]
    x = np.ones((2, 3), np.float32)
    assert (mt.load_library(folder / "model.so")(x, x)[0] == 2).all()


def test_too_little_memory_leaves_the_executable_usable(target: str) -> None:
    graph = text_models.graph("""(%x: float32[n]) {
        %square = broadcast %x {shape=[n, n]}
        %sums = cumsum %square {axis=0}
        %y = reduce %sums {combiner=max, axes=[0], accumulator=float32}
        return %y }""")
    executable = mt.compile(graph, target=target)
    with pytest.raises(mt.Error, match="out of device memory: cannot allocate 640"):
        executable(np.ones(400_000, np.float32))
    assert executable(np.ones(3, np.float32))[0].tolist() == [3, 3, 3]


def test_the_devices_limits_are_part_of_legality() -> None:
    kernel = mt.kernel("""
        input A: float32[N, 2560]
        B[i, j] = A[i, j] + 1
        C[i, j] = B[i, j] * B[i, 2559 - j]
        """)

    def rows(count: int, threads: int) -> auto.ScheduleConfig:
        schedule = auto.ScheduleConfig().split("C:i", count).bind("C:io", "block.x")
        for stage in "BC":
            schedule.split(f"{stage}:j", threads).bind(f"{stage}:ji", "thread.x")
        return schedule

    def reason(schedule: auto.ScheduleConfig, target: str) -> str:
        return auto.ScheduleApplier(target).validate_schedule(kernel, schedule).reason

    assert "512 threads, and the device allows 256" in reason(rows(1, 512), "opencl")
    assert reason(rows(1, 512), "cuda") == ""
    assert "bytes of shared memory for B" in reason(rows(4, 64).compute_at("B", "C:io"), "opencl")
    assert reason(rows(4, 64).compute_at("B", "C:io"), "cuda") == ""
    inside = rows(1, 64).compute_at("B", "C:ji")
    assert "outside its consumer's thread loops" in reason(inside, "cuda")
    assert "is not constant" in reason(auto.ScheduleConfig().bind("C:i", "thread.y"), "cuda")
