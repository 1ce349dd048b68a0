"""Fixtures for all the Python tests."""

import os
import signal
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_models
import pytest
from processors import ArmRunner


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/golden/expected")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINITVM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The working folder, which holds `model.onnx`: onnx_models.sum_and_difference."""
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_models.sum_and_difference(), "model.onnx")
    return tmp_path


@pytest.fixture(scope="session")
def arm(tmp_path_factory: pytest.TempPathFactory) -> ArmRunner:
    return ArmRunner(tmp_path_factory.mktemp("aarch64"))


# A kernel that falls back on the plain schedule has found a fault in the default rules.
os.environ["MINITVM_STRICT_SCHEDULES"] = "1"

# A shell starts background jobs with Ctrl-C ignored, which tests and their children inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
