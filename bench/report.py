"""Turns the measurements into Markdown tables."""

import functools
import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import native
import numpy as np

_ANY_C_FILE = native.BENCH / "read_peak.c"


@functools.cache
def processor() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = cpu[1] if cpu else "Unnamed CPU"
    # A virtual machine's name for its processor often leaves out the generation.
    code = native.output("clang-19", "-march=native", "-S", "-emit-llvm", "-o-", _ANY_C_FILE)
    core = re.findall(r'"target-cpu"="(.*?)"', code)[0]
    return f"{name} ({core}, {os.cpu_count()} logical cores)"


def setting(packages: Sequence[str], rounds: int) -> str:
    versions = "".join(f"; {package} {version(package)}" for package in packages)
    return f"{processor()}{versions}." + (f" {rounds} rounds." if packages else "")


def write(page: Path, results: str, part: str) -> None:
    """Replaces what stands between the markers of one part of the page."""
    begin, end = f"<!-- {part} -->", f"<!-- /{part} -->"
    before, _, rest = page.read_text().partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{page} lacks {begin} followed by {end}")
    staged = page.with_suffix(".tmp")
    staged.write_text(f"{before}{begin}\n{results}\n{end}{after}")
    staged.replace(page)


def spread(values: Sequence[float], style: str) -> str:
    low, middle, high = map(style.format, np.percentile(values, [25, 50, 75]))
    return f"{middle} ({low} to {high})"


def table(header: list[str], rows: list[list[str]]) -> str:
    """Pads the columns, so that the table reads in a terminal too."""
    cells = [row + [""] * (len(header) - len(row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
