"""Builds and runs the small C programs that the measurements need."""

import os
import shlex
import subprocess
from pathlib import Path

BENCH = Path(__file__).resolve().parent


def build(source: Path, folder: Path, *flags: str | Path) -> Path:
    """The program finds headers and libraries in `folder`, where it is written."""
    program = folder / source.stem
    compiler = shlex.split(os.environ.get("CC", "cc"))
    beside = "-I", folder, "-Wl,-rpath,$ORIGIN"
    subprocess.run([*compiler, "-O2", *beside, source, *flags, "-o", program], check=True)
    return program


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def weight_bytes(library: Path) -> int:
    section = ".weights"
    for line in output("size", "-A", library).splitlines():
        if line.startswith(f"{section} "):
            return int(line.split()[1])
    raise SystemExit(f"{library.name} has no section {section}")
