"""What is public stays so, and nothing becomes public by accident."""

import pkgutil
from collections import Counter
from pathlib import Path
from types import ModuleType

import pytest
from surface import MODULES, public_names, surface

import minitvm as mt

PINNED = Counter(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_nothing_public_has_gone_or_changed() -> None:
    assert list(PINNED - Counter(surface())) == []


def test_all_that_is_public_is_pinned() -> None:
    assert list(Counter(surface()) - PINNED) == [], "CONTRIBUTING.md says how to pin a new name"


@pytest.mark.parametrize(
    "module", [mt, mt.precision, mt.onnx_backend, mt.debug, mt.fft, mt.linalg, mt.random]
)
def test_a_module_shows_only_what_it_exports(module: ModuleType) -> None:
    # Importing onnx_backend, which needs onnx, puts its name in the package.
    shown = set(public_names(module)) - {"onnx_backend"}
    assert shown == {name for name in module.__all__ if not name.startswith("__")}


def test_no_other_module_has_a_public_name() -> None:
    names = {each.name for each in pkgutil.iter_modules(mt.__path__) if each.name[0] != "_"}
    assert {f"minitvm.{name}" for name in names} == {module.__name__ for module in MODULES[1:]}
