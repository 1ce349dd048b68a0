"""Fixtures for the tests of `torch.compile`."""

import logging
from collections.abc import Iterator
from typing import Any

import pytest
import torch

import minitvm as mt
from minitvm._torch import partition, subgraph


@pytest.fixture
def fresh_start() -> None:
    torch._dynamo.reset()
    torch.manual_seed(0)
    partition.note_fallback.cache_clear()


@pytest.fixture
def compiles(monkeypatch: pytest.MonkeyPatch) -> list[mt.Executable]:
    """What the back end has compiled so far."""
    made = []

    def compile_and_note(*args: Any, **options: Any) -> mt.Executable:
        made.append(mt.compile(*args, **options))
        return made[-1]

    monkeypatch.setattr(subgraph, "compile", compile_and_note)
    return made


@pytest.fixture
def all_compiled(caplog: pytest.LogCaptureFixture, compiles: list[Any]) -> Iterator[None]:
    """Fails the test if PyTorch was left any operator to run."""
    with caplog.at_level(logging.WARNING, "minitvm"):
        yield
    logged = [each.message for each in caplog.get_records("call") if each.name == "minitvm"]
    assert not logged, "\n".join(logged)
    assert compiles
