"""The manual's references name all that is public, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from command import minitvm
from manual import PAGES, ROOT, prose_of
from surface import MODULES, public_names

DOCS = ROOT / "docs"
COMMANDS = re.findall(r"^  (\w+)  ", minitvm("--help").stdout, re.MULTILINE)


def names_in(*pages: str) -> set[str]:
    """The words that are set as code."""
    spans = [span for page in pages for span in re.findall(r"`(.*?)`", prose_of(DOCS / page))]
    return set(re.findall(r"[-\w]+", " ".join(spans)))


def test_every_command_and_flag() -> None:
    flags = set()
    for command in COMMANDS:
        text = minitvm(command, "--help").stdout
        flags |= set(re.findall(r"^  (?:-\w,)?(--[-\w]+)", text, re.MULTILINE))
    assert {"--wrt", "--output", "--no-winograd"} <= flags
    assert {*COMMANDS, *flags} - names_in("cli.md") == set()
    assert set(re.findall(r"`(--[-\w]+)", prose_of(DOCS / "cli.md"))) - flags == set()


def test_every_python_name() -> None:
    names = {name for module in MODULES for name in public_names(module)}
    assert {"jit", "Kernel", "LossScaler"} <= names
    pages = "python", "tracing", "arrays", "linalg", "random", "fft", "debugging"
    assert names - names_in(*(f"{page}.md" for page in pages)) == set()


def test_every_cpp_name() -> None:
    headers = "".join(path.read_text() for path in (ROOT / "include/minitvm").glob("*.h"))
    types = re.findall(r"^(?:class|struct|enum class|using) (\w+)[^;\n]*[{=]", headers, re.M)
    functions = re.findall(r"^\w[\w:<> ]* (\w+)\(", headers, re.MULTILINE)
    assert {"Tensor", "Shape", "matmul"} <= {*types, *functions}
    assert {*types, *functions} - names_in("cpp.md") == set()


@pytest.mark.usefixtures("folder")
def test_every_name_in_the_c_header() -> None:
    minitvm("compile", "model.onnx", "-o", "model.so")
    header = re.sub(r"(?m)^#.*", "", Path("model.h").read_text())
    names = set(re.findall(r"\b(?:minitvm|model|MINITVM)_\w+", header))
    assert "model_run" in names
    assert names - names_in("library.md") == set()


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve() -> None:
    broken = []
    for page in [*PAGES, ROOT / "README.zh-CN.md", ROOT / "CONTRIBUTING.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page() -> None:
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose_of(ROOT / "README.md"), re.M))
    assert listed == {page.name for page in DOCS.glob("*.md")}
