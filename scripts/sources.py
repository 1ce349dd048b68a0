"""The project's C and C++ files. As a program it prints them, one to a line."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("bench", "examples", "include", "python", "src", "tests")


def sources(*suffixes: str) -> list[Path]:
    found = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in found if path.suffix in (suffixes or (".c", ".cpp", ".h")))


if __name__ == "__main__":
    for source in sources():
        print(source.relative_to(ROOT))
