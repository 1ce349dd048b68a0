"""Without a GPU, OpenCL runs on PoCL and CUDA on a fake driver.

A test that needs one of the two has `opencl` or `cuda` in its name or parameters, so that `-k` can
leave it out.
"""

import ctypes
import os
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
    if gpus.cuda_is_real():
        pytest.skip("a process has only one driver: run this with MINITVM_TEST_CUDA=fake")
    monkeypatch.setenv("MINITVM_NVRTC", str(fake_cuda_file))
    return ctypes.CDLL(str(fake_cuda_file))


@pytest.fixture(scope="session")
def cuda_context() -> gpus.CudaContext:
    return gpus.CudaContext()


@pytest.fixture
def real_cuda(cuda_context: gpus.CudaContext, request: pytest.FixtureRequest) -> Iterator[None]:
    """A crashed context would fail all later tests, so its process ends, and xdist replaces it."""
    yield
    if cuda_context.has_crashed():
        if hasattr(request.config, "workerinput"):
            os._exit(1)
        pytest.exit("a kernel has crashed the CUDA context; with -n, the other tests go on", 1)


@pytest.fixture
def cuda(request: pytest.FixtureRequest) -> None:
    request.getfixturevalue("real_cuda" if gpus.cuda_is_real() else "fake_cuda")


def prepared_target(request: pytest.FixtureRequest) -> str:
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture(params=["opencl", "cuda"])
def target(request: pytest.FixtureRequest) -> str:
    return prepared_target(request)


@pytest.fixture(params=["opencl", "cuda"] if gpus.cuda_is_real() else ["opencl"])
def real_target(request: pytest.FixtureRequest) -> str:
    """This is for tests that run in another process, or are too many for the slow fake driver."""
    return prepared_target(request)


@pytest.fixture(scope="session", autouse=True)
def private_pocl_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        yield
