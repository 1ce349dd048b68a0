"""The package has no import cycle, either between its modules or between its subpackages."""

import ast
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from onnx_models import ROOT


def imports_of(path: Path, package: str) -> Iterator[str]:
    """Imports inside functions and under `if TYPE_CHECKING` count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def import_graph(folder: Path) -> dict[str, set[str]]:
    """Maps each module to the package's modules that it imports. The extension imports none."""
    imported = {f"{folder.name}._core": []}
    for path in folder.rglob("*.py"):
        package = ".".join(path.relative_to(folder.parent).parts[:-1])
        module = f"{package}.{path.stem}".removesuffix(".__init__")
        imported[module] = imports_of(path, package)

    def module_of(name: str) -> str:
        return name if name in imported or not name else module_of(name.rpartition(".")[0])

    return {module: set(map(module_of, names)) - {""} for module, names in imported.items()}


def check_acyclic(folder: Path) -> None:
    def subpackage_of(module: str) -> str:
        return ".".join(module.split(".")[:2])

    modules, subpackages = import_graph(folder), TopologicalSorter()
    for module, imported in modules.items():
        own = subpackage_of(module)
        subpackages.add(own, *set(map(subpackage_of, imported)) - {own})
    TopologicalSorter(modules).prepare()
    subpackages.prepare()


def test_the_package_has_no_import_cycle() -> None:
    check_acyclic(ROOT / "python/minitvm")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("b/low.py", "def f():\n    from p.a.high import g"),
        ("b/low.py", "if TYPE_CHECKING:\n    from ..a import high"),
        ("b/low.py", "import p as alias"),
        ("b/low.py", "from p import g"),
        ("b/other.py", "from p.a.high import g"),
    ],
)
def test_a_hidden_cycle_is_found(tmp_path: Path, file: str, text: str) -> None:
    folder = tmp_path / "p"
    files = {"__init__.py": "from p.a.high import g", "a/high.py": "import p.b.low", "b/low.py": ""}
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    check_acyclic(folder)
    (folder / file).write_text(text)
    with pytest.raises(CycleError):
        check_acyclic(folder)
