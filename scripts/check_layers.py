"""Checks that each folder includes only folders in rows below its own."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from sources import ROOT, sources

# From the bottom up. docs/architecture.md says what each folder is for.
ROWS = [
    ["base"],
    ["cluster", "io", "search", "symbolic"],
    ["kernel"],
    ["codegen", "graph", "schedule"],
    ["nn"],
    ["lower", "optimize"],
    ["compile"],
    ["autodiff", "precision"],
    ["onnx"],
    ["train", "tune"],
    ["quantize"],
    ["workflow"],
    ["cli", "python"],
]
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}

# The runtime is linked into compiled libraries, so it stands outside the rows.
RUNTIME = "runtime"
RUNTIME_INTERFACE = {
    "runtime/cores.h",
    "runtime/embedded.h",
    "runtime/float_mode.h",
    "runtime/interface.h",
    "runtime/library.h",
}
PUBLIC = "minitvm"
LLVM = {"llvm", "llvm-c", "lld"}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def fault(folder: str, header: str) -> str | None:
    """What is wrong with a file in `folder` including `header`, if anything."""
    target = header.partition("/")[0]
    if ".." in header.split("/"):
        return "headers are named from src/"
    if target in LLVM:
        return None if folder == "codegen" else "only codegen may include LLVM"
    if target == folder or target not in {*ROW_OF, RUNTIME, PUBLIC}:
        return None
    if folder == RUNTIME:
        return "the runtime needs libc alone"
    if folder == PUBLIC:
        return "a public header includes only public headers"
    if target == RUNTIME:
        return None if header in RUNTIME_INTERFACE else "that header is the runtime's own"
    if target != PUBLIC and ROW_OF[target] >= ROW_OF[folder]:
        return f"{target} is not in a row below {folder}"
    return None


def faults_in(path: Path) -> Iterator[str]:
    name = path.relative_to(ROOT)
    if name.parts[0] not in ("include", "python", "src"):
        return
    folder = "python" if name.parts[0] == "python" else name.parts[1]
    if folder not in {*ROW_OF, RUNTIME, PUBLIC}:
        yield f"{name}: {folder} has no row in {Path(__file__).name}"
        return
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        if (include := INCLUDE.match(line)) and (reason := fault(folder, include[1])):
            yield f"{name}:{number}: includes {include[1]}, but {reason}"


if __name__ == "__main__":
    faults = [each for path in sources() for each in faults_in(path)]
    sys.exit("\n".join(faults) or None)
