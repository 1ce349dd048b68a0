"""Runs clang-tidy on the C and C++ files, and remembers which have passed.

Files are checked in the batches in which the build compiles them, since most of the time goes to
the headers that they share. A batch is skipped if the same tool has passed it with the same
configuration, flags and contents, headers included. Where the checkout lies plays no part.

Usage: tidy.py [FILE...], after building.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sources import ROOT, sources

BUILD = ROOT / "build"
WORK = BUILD / "tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "minitvm-dev/tidy"
# This is the first release whose checks skip system headers, where they spent most of their time.
TIDY = ["clang-tidy-22", "--quiet", f"-p={WORK}"]
# A folder's own configuration also applies to its headers, wherever they are included.
CONFIGURATIONS = [ROOT / ".clang-tidy", *ROOT.glob("src/**/.clang-tidy")]
# clang-tidy cannot read the headers that another release has precompiled.
PRECOMPILED = re.compile(r"-Xclang -include(-pch)? -Xclang \S+")
JOBS = len(os.sched_getaffinity(0))

# The least model that has the headers of a stream and of a language model.
DECODER = """minitvm 1
function main(%ids: int64[1, n], %past: float32[1, seen, 2]) {
  %table = constant {value=float32[2, 2] [1, 0, 0, 1]}
  %logits = gather %table, %ids
  %next = concat %past, %logits {axis=1}
  return %logits, %next
}
"""

Commands = dict[Path, list[str]]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def members_of(unit: Path) -> set[Path]:
    """The source files in a batch that CMake has written, or else the file itself."""
    if unit.parent.name != "Unity":
        return {unit}
    return {Path(name).resolve() for name in re.findall('#include "(.*)"', unit.read_text())}


def compile_commands(files: list[Path]) -> Commands:
    """The commands that cover the files: the build's, or a plain one where CMake has none."""
    commands = {}
    covered = set()
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        if members := members_of(unit).intersection(files):
            commands[unit] = shlex.split(PRECOMPILED.sub("", entry["command"]))
            covered |= members

    def plain(file: Path) -> list[str]:
        language = ["clang-19"] if file.suffix == ".c" else ["clang++-19", "-std=c++20"]
        folders = [f"-I{ROOT}/include", f"-I{ROOT}/src", f"-isystem{WORK}"]
        return [*language, "-Wall", "-Wextra", *folders, "-c", str(file)]

    return commands | {file: plain(file) for file in files if file not in covered}


def prepare(commands: Commands) -> None:
    """Writes the database that the tools read, and the headers that C programs include."""
    WORK.mkdir(exist_ok=True)
    entries = [
        {"directory": str(BUILD), "file": str(file), "arguments": arguments}
        for file, arguments in commands.items()
    ]
    (WORK / "compile_commands.json").write_text(json.dumps(entries))
    model = ROOT / "examples/digits/model.onnx"
    for name in ("model", "layers", "pair"):
        output_of(BUILD / "bin/minitvm", "compile", "--quiet", model, "-o", WORK / f"{name}.so")
    (decoder := WORK / "decoder.mtvm").write_text(DECODER)
    for name, flag in {"language_model": "--language-model", "stream": "--state=past=next"}.items():
        output_of(
            BUILD / "bin/minitvm", "compile", "--quiet", decoder, flag, "-o", WORK / f"{name}.so"
        )
    train = "train", "--quiet", model, "--data", model.with_name("samples.npz"), "--epochs", "0"
    output_of(BUILD / "bin/minitvm", *train, "-o", WORK / "m.onnx", "--library", WORK / "step.so")


def files_read() -> dict[Path, list[str]]:
    """For each source, itself and every header that it includes."""
    database = f"--compilation-database={WORK}/compile_commands.json"
    scan = output_of("clang-scan-deps-22", database, "--format=experimental-full")
    jobs = (job for unit in json.loads(scan)["translation-units"] for job in unit["commands"])
    return {Path(job["input-file"]): job["file-deps"] for job in jobs}


@functools.cache
def digest_of(path: str | Path) -> str:
    contents = (BUILD / path).read_bytes().replace(bytes(ROOT), b"")
    return hashlib.sha256(contents).hexdigest()


def key_of(command: list[str], read: list[str], tool: str) -> str:
    contents = [f"{path} {digest_of(path)}" for path in {*CONFIGURATIONS, *read}]
    text = "\n".join([tool, *TIDY, *command, *sorted(contents, key=without_root)])
    return hashlib.sha256(without_root(text).encode()).hexdigest()


def without_root(text: str) -> str:
    return text.replace(str(ROOT), "")


def check(file: Path, mark: Path) -> bool:
    begin = time.monotonic()
    result = subprocess.run([*TIDY, file], capture_output=True, text=True, check=False)
    passed = result.returncode == 0
    if passed:
        mark.touch()
    findings = "" if passed else f"\n{result.stdout}{result.stderr}"
    print(f"{file.relative_to(ROOT)} ({time.monotonic() - begin:.0f} s){findings}", flush=True)
    return passed


def main(arguments: list[str]) -> int:
    chosen = [Path(argument).resolve() for argument in arguments] or sources(".c", ".cpp")
    commands = compile_commands(chosen)
    files = list(commands)
    prepare(commands)
    read = files_read()
    tool = output_of(TIDY[0], "--version").splitlines()[0]  # the other lines name this CPU
    marks = {file: CACHE / key_of(commands[file], read[file], tool) for file in files}

    # The batches with the most headers go first, so that no long job runs alone at the end.
    unchecked = [file for file in files if not marks[file].exists()]
    unchecked.sort(key=lambda file: -len(read[file]))
    print(f"clang-tidy: {len(unchecked)} of {len(files)} batches to check", flush=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(JOBS) as pool:
        failures = list(pool.map(lambda file: check(file, marks[file]), unchecked)).count(False)
    if failures:
        print(f"clang-tidy: {failures} batches have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
