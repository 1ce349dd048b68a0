"""A missing driver or device, or too little memory, is an error and never a run on the CPU."""

import ctypes
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import gpus
import numpy as np
import pytest
import text_models
from command import PROGRAM, minitvm, refusal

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


@pytest.mark.usefixtures("folder", "fake_cuda")
def test_no_cuda_driver_device_or_compiler(
    fake_cuda_file: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    minitvm("compile", "model.onnx", "--target", "cuda", "-o", "model.so")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    has_driver = Path("/proc/driver/nvidia").exists()
    cause = "no usable CUDA device" if has_driver else "cannot load NVIDIA's driver: libcuda.so.1"
    assert cause in refusal("bench", "model.so", "--quiet")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fake_cuda_file.parent))
    assert "no CUDA-capable device" in refusal("bench", "model.so", "--quiet")
    monkeypatch.setenv("MINITVM_NVRTC", "absent.so")
    assert "compiling for CUDA needs NVRTC" in refusal(*RUN, "cuda")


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


@pytest.mark.skipif(not gpus.HAS_TOOLKIT, reason="the CUDA toolkit is not installed")
@pytest.mark.parametrize("place", ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "named"])
def test_nvrtc_is_found_with_its_builtins_where_the_loader_does_not_look(
    folder: Path, monkeypatch: pytest.MonkeyPatch, place: str
) -> None:
    """The toolkit's libraries are moved, for this one process, to where pip would put them."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this system does not let a user mount a file system")
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")
    (folder / place).mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    if place == "named":
        monkeypatch.setenv("MINITVM_NVRTC", "named/libnvrtc.so")
    move = f'mount --bind {toolkit} {place} && mount -t tmpfs tmpfs {toolkit} && exec "$@"'
    inspect = [PROGRAM, "inspect", "model.onnx", "--target", "cuda", "--stage", "asm"]
    ptx = subprocess.check_output(["unshare", "-rm", "sh", "-c", move, "sh", *inspect], text=True)
    assert ".target sm_80" in ptx


def test_a_saved_library_needs_only_libc_and_the_driver(folder: Path, target: str) -> None:
    mt.compile("model.onnx", target=target).save("model.so")
    dynamic = subprocess.run(["readelf", "-d", "model.so"], capture_output=True, check=True).stdout
    assert re.findall(rb"NEEDED.*\[(.*)\]", dynamic) == [b"libc.so.6", b"libm.so.6"]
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
