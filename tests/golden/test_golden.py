"""Holds the fusion, default schedules and loops of small graphs to the text in `expected`.

A graph's folder has `fusion.txt`, with its kernels, and a file for each target, with their
schedules, their loops and the host program. The targets are named, so the host does not matter.
"""

import difflib
import re
import shutil
from pathlib import Path

import pytest
from golden_graphs import GRAPHS

import minitvm as mt

EXPECTED = Path(__file__).with_name("expected")
ADVICE = "If that is intended, run `pytest tests/golden --update-golden` and review the diff."

TARGETS = {"avx2": "x86-64-v3", "avx512": "x86-64-v4", "aarch64": "aarch64"}
# These processors differ from the ones above only in how they multiply bytes.
INT8_TARGETS = {"avx2_vnni": "alderlake", "avx512_vnni": "cascadelake", "armv8_0": "cortex-a72"}
# These multiply bfloat16 faster than float32.
BFLOAT16_TARGETS = {"avx512_bf16": "znver4", "aarch64_bf16": "neoverse-v1"}
TARGETS_BY_PREFIX = {"int8": TARGETS | INT8_TARGETS, "bf16": BFLOAT16_TARGETS}

SCHEDULE = re.compile(r"^  schedule:\n((?:    .*\n)*)", re.MULTILINE)
KERNEL_NAME = re.compile(r"^kernel (.*):$", re.MULTILINE)
# The checks of sizes are long, and say nothing about how a graph is computed.
CHECK = re.compile(r"^ *check .*\n", re.MULTILINE)


def tidy(text: str) -> str:
    return "".join(f"{line.rstrip()}\n" for line in text.strip().splitlines())


def describe(name: str) -> dict[str, str]:
    """The text that each of the graph's files should have, by the file's name."""
    graph = GRAPHS[name]()
    files = {}
    for label, target in TARGETS_BY_PREFIX.get(name.partition("_")[0], TARGETS).items():
        kernels = mt.inspect(graph, "kernels", target=target)
        loops = CHECK.sub("", mt.inspect(graph, "loops", target=target))
        fusion = tidy(SCHEDULE.sub("", kernels))
        # A target's file repeats the kernels only if they differ from the first target's.
        if files.setdefault("fusion.txt", fusion) == fusion:
            pairs = zip(KERNEL_NAME.findall(kernels), SCHEDULE.findall(kernels), strict=True)
            kernels = "".join(f"schedule {kernel}:\n{steps}\n" for kernel, steps in pairs)
        files[f"{label}.txt"] = tidy(kernels + loops)
    return files


def differences(folder: Path, files: dict[str, str]) -> str:
    """A unified diff from the folder to the files. One that either side lacks counts as empty."""
    stored = {path.name: path.read_text() for path in folder.glob("*")}
    lines = []
    for name in sorted(stored | files):
        before, after = (side.get(name, "").splitlines(keepends=True) for side in (stored, files))
        lines += difflib.unified_diff(before, after, f"{folder.name}/{name}", "the compiler's text")
    return "".join(lines)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_compiles_as_its_files_say(name: str, pytestconfig: pytest.Config) -> None:
    folder, files = EXPECTED / name, describe(name)
    if pytestconfig.getoption("update_golden"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for file, text in files.items():
            (folder / file).write_text(text)
    if diff := differences(folder, files):
        pytest.fail(f"{name} compiles differently.\n\n{diff}\n{ADVICE}", pytrace=False)


def test_every_folder_has_a_graph(pytestconfig: pytest.Config) -> None:
    stale = sorted(path for path in EXPECTED.iterdir() if path.name not in GRAPHS)
    if pytestconfig.getoption("update_golden"):
        for folder in stale:
            shutil.rmtree(folder)
    elif stale:
        names = ", ".join(folder.name for folder in stale)
        pytest.fail(f"golden_graphs.py has no graph for {names}.\n{ADVICE}", pytrace=False)
