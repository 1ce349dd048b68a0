"""The pages of the manual, and the snippets in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)(?:( not-run)| \w+)?\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Snippet(NamedTuple):
    language: str
    runs: bool
    code: str


def snippets_of(page: Path) -> list[Snippet]:
    found = FENCE.findall(page.read_text())
    return [Snippet(language, not mark, code) for language, mark, code in found]


def prose_of(page: Path) -> str:
    return FENCE.sub("", page.read_text())
