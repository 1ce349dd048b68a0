"""OpenCL runs on any device, which is PoCL's where there is no GPU. CUDA runs on a stand-in."""

import ctypes
from collections.abc import Iterator
from pathlib import Path

import gpus
import pytest


@pytest.fixture(scope="session")
def fake_cuda_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return gpus.build_fake_cuda(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def fake_cuda(fake_cuda_file: Path, monkeypatch: pytest.MonkeyPatch) -> ctypes.CDLL:
    """Once it is loaded, libraries that ask for the driver by name get it."""
    monkeypatch.setenv("MINITVM_NVRTC", str(fake_cuda_file))
    return ctypes.CDLL(str(fake_cuda_file))


@pytest.fixture(params=["opencl", "cuda"])
def target(request: pytest.FixtureRequest) -> str:
    if request.param == "cuda":
        request.getfixturevalue("fake_cuda")
    return request.param


@pytest.fixture(scope="session", autouse=True)
def private_pocl_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        yield
