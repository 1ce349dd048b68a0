"""What a model costs besides its running time: compiling, loading, memory and size."""

import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import native
import workers
from contestants import THREADS


@dataclass(frozen=True)
class Footprint:
    cold_seconds: float
    cached_seconds: float
    peak_bytes: int
    weight_bytes: int
    library_bytes: int


def measure(model: Path, folder: Path) -> Footprint:
    """`model` takes one 1x3x224x224 image, which is what the C example gives it."""
    cache, library = folder / "cold-cache", folder / "model.so"
    cold = workers.in_fresh_process(_compile, model, cache, library)
    cached = [workers.in_fresh_process(_compile, model, cache) for _ in range(3)]
    return Footprint(
        cold_seconds=cold,
        cached_seconds=statistics.median(cached),
        peak_bytes=_peak_memory(library),
        weight_bytes=weight_bytes(library),
        library_bytes=library.stat().st_size,
    )


def _compile(model: Path, cache: Path, library: Path | None = None) -> float:
    os.environ["MINITVM_CACHE"] = str(cache)
    import minitvm as mt

    begin = time.perf_counter()
    executable = mt.compile(str(model), threads=THREADS)
    seconds = time.perf_counter() - begin
    if library:
        executable.save(str(library))
    return seconds


def _peak_memory(library: Path) -> int:
    folder = library.parent
    example = native.BENCH.parent / "examples/run_library.c"
    program = native.build(example, folder, "-I", folder, library, f"-Wl,-rpath,{folder}")
    launcher = native.build(native.BENCH / "peak_memory.c", folder)
    return int(native.output(launcher, program).splitlines()[-1])


def weight_bytes(library: Path) -> int:
    section = ".weights"
    for line in native.output("size", "-A", library).splitlines():
        if line.startswith(f"{section} "):
            return int(line.split()[1])
    raise SystemExit(f"{library.name} has no section {section}")
