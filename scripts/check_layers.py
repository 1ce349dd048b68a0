"""Checks that each layer of src/ uses only the layers below it. Run it after building.

A layer uses another by including one of its headers, or by calling a function that it defines. The
calls are read from the object files, since a public header hides which layer a function is in.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from sources import ROOT, sources

# From the bottom up. docs/architecture.md says what each layer is for.
ROWS = [
    ["support/base"],
    ["support/io", "support/mpi", "support/symbolic"],
    ["graph/ir"],
    ["graph/nn", "graph/reference", "graph/text"],
    ["graph/linalg", "graph/model"],
    ["graph/builder"],
    ["backend/ir"],
    ["backend/codegen", "backend/notation", "backend/scalar", "backend/schedule"],
    ["backend/lower"],
    ["transform/batching", "transform/optimize"],
    ["transform/autodiff", "transform/image", "transform/precision", "transform/state"],
    ["transform/scalarize"],
    ["transform/autodiff_api", "transform/quantize"],
    ["onnx"],
    ["compile/library"],
    ["compile/records"],
    ["compile/pipeline"],
    ["jobs/bench", "jobs/differentiate", "jobs/files", "jobs/mixed_precision", "jobs/search"],
    ["jobs/tune"],
    ["jobs/train"],
    ["jobs/quantize"],
    ["jobs/measured"],
    ["jobs/precision"],
    ["jobs/inspect", "jobs/verify"],
    ["report"],
    ["cli", "python"],
]
ROW_OF = {layer: number for number, row in enumerate(ROWS) for layer in row}

# The runtime is linked into compiled libraries, so it stands outside the rows.
RUNTIME = "runtime"
RUNTIME_INTERFACE = {
    "runtime/cores.h",
    "runtime/embedded.h",
    "runtime/float_mode.h",
    "runtime/interface.h",
    "runtime/library.h",
    "runtime/routines.h",
    "runtime/sampler.h",
    "runtime/weights_file.h",
}
PUBLIC = "minitvm"
LLVM = ("llvm/", "llvm-c/", "lld/")

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: str) -> str | None:
    """The layer of a file, whose path is given as an #include would give it."""
    return next((each for each in (*ROW_OF, RUNTIME, PUBLIC) if path.startswith(f"{each}/")), None)


def order_fault(layer: str, used: str) -> str | None:
    is_allowed = used == layer or ROW_OF[used] < ROW_OF[layer]
    return None if is_allowed else f"{used} is not in a row below {layer}"


def include_fault(layer: str, header: str) -> str | None:
    """What is wrong with a file of the layer including the header, if anything."""
    used = layer_of(header)
    if ".." in header.split("/"):
        return "headers are named from src/"
    if header.startswith(LLVM):
        return None if layer == "backend/codegen" else "only backend/codegen may include LLVM"
    if used in (layer, None):
        return None
    if layer == RUNTIME:
        return "the runtime needs libc alone"
    if layer == PUBLIC:
        return "a public header includes only public headers"
    if used == RUNTIME:
        return None if header in RUNTIME_INTERFACE else "that header is the runtime's own"
    return None if used == PUBLIC else order_fault(layer, str(used))


def include_faults(path: Path) -> Iterator[str]:
    name = path.relative_to(ROOT).as_posix()
    if not name.startswith(("include/", "python/", "src/")):
        return
    layer = layer_of(name.removeprefix("include/").removeprefix("src/"))
    if layer is None:
        yield f"{name}: its folder has no row in {Path(__file__).name}"
        return
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        if (include := INCLUDE.match(line)) and (reason := include_fault(layer, include[1])):
            yield f"{name}:{number}: includes {include[1]}, but {reason}"


def symbols_of(objects: list[Path], kinds: str) -> set[str]:
    """The symbols in object files that nm marks with one of these letters."""
    listing = subprocess.check_output(["nm", "--demangle", *objects], text=True)
    return set(re.findall(rf"^[0-9a-f ]+ [{kinds}] (.+)$", listing, re.MULTILINE))


def call_faults(objects: dict[str, list[Path]]) -> Iterator[str]:
    """The calls that go the wrong way, given the object files of each layer."""
    homes = {name: layer for layer, each in objects.items() for name in symbols_of(each, "TDBR")}
    for layer, each in objects.items():
        for name in sorted(symbols_of(each, "U") & homes.keys()):
            if reason := order_fault(layer, homes[name]):
                yield f"{layer} calls {name}, but {reason}"


def built_objects() -> dict[str, list[Path]]:
    """The object files that the build links into libminitvm, by layer."""
    build = ROOT / "build"
    linked = subprocess.check_output(
        ["ninja", "-C", build, "-t", "inputs", "libminitvm.so"], text=True
    ).splitlines()

    def objects_of(layer: str) -> list[Path]:
        folder = f"/minitvm_{layer.replace('/', '_')}.dir/"
        return [build / path for path in linked if folder in path and path.endswith(".o")]

    return {layer: objects_of(layer) for layer in ROW_OF if layer not in ROWS[-1]}


if __name__ == "__main__":
    faults = [each for path in sources() for each in include_faults(path)]
    sys.exit("\n".join([*faults, *call_faults(built_objects())]) or None)
