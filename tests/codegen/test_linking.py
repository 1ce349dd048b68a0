"""What a saved library shows to the system's linker and loader."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import text_models

import minitvm as mt

FUNCTIONS = ["info", "create", "run", "error", "destroy", "initialize", "hold"]
WEIGHTS = np.arange(1, 65, dtype=np.float32)


@pytest.fixture(scope="module", params=["x86-64-v3", "aarch64", "opencl"])
def library(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The model has a weight, and a remainder, which takes a call to libm on a CPU."""
    graph = text_models.graph(f"""(%x: float32[64], %w: float32[64] = {WEIGHTS.tolist()}) {{
        %scaled = mul %x, %w
        %y = rem %scaled, %x
        return %y }}""")
    path = tmp_path_factory.mktemp(request.param) / "wave.so"
    mt.compile(graph, target=request.param).save(path)
    return path


def readelf(option: str, library: Path) -> str:
    return subprocess.check_output(["readelf", "--wide", option, library], text=True)


def test_it_exports_its_interface_and_nothing_else(library: Path) -> None:
    """Any other name could clash with that of a second model in the same program."""
    symbols = re.findall(r"(?:GLOBAL|WEAK) +\w+ +(\w+) (\w+)", readelf("--dyn-syms", library))
    defined = {name for section, name in symbols if section != "UND"}
    tables = {"minitvm_library", "minitvm_state", "minitvm_memory", "minitvm_threads"}
    assert defined == {*tables, *(f"wave_{name}" for name in FUNCTIONS)}


def test_it_needs_only_the_c_library_of_no_particular_version(library: Path) -> None:
    dynamic = readelf("--dynamic", library)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", dynamic))
    # Before glibc 2.34, these functions are not in libc itself.
    homes = {"pthread_join": "libpthread.so.0", "dlopen": "libdl.so.2", "fmodf": "libm.so.6"}
    symbols = readelf("--dyn-syms", library)
    assert needed == {"libc.so.6", *(homes[name] for name in homes if f"UND {name}\n" in symbols)}
    assert "soname: [wave.so]" in dynamic
    assert not re.search("RPATH|RUNPATH|VERNEED", dynamic)


def test_no_memory_is_both_writable_and_executable(library: Path) -> None:
    segments = re.findall(r"^ +(\w+) +(?:0x\w+ +){5}([RWE ]{3})", readelf("-l", library), re.M)
    assert ("GNU_STACK", "RW ") in segments
    assert [kind for kind, flags in segments if "WE" in flags] == []
    assert "TEXTREL" not in readelf("--dynamic", library)


def test_its_weights_are_aligned_and_read_only_so_that_processes_share_them(library: Path) -> None:
    section = r"\.weights +PROGBITS +(\w+) (\w+) (\w+) \w+ +([A-Z]+)"
    [(*numbers, flags)] = re.findall(section, readelf("--sections", library))
    address, offset, size = (int(number, 16) for number in numbers)
    assert flags == "A"
    assert address % 64 == 0
    assert WEIGHTS.tobytes() in library.read_bytes()[offset : offset + size]
