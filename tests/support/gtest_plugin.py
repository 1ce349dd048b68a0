"""Has pytest run the C++ tests, so that one command covers a topic and shares it among the cores.

Each `*_test.cpp` stands for the tests that the test program says are defined in it.
"""

import functools
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

PROGRAM = Path(__file__).resolve().parents[2] / "build/tests/minitvm_tests"


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    is_test = file_path.name.endswith("_test.cpp")
    return GtestFile.from_parent(parent, path=file_path) if is_test else None


@functools.cache
def listed_tests() -> list[tuple[str, tuple[str, ...]]]:
    """Every test's name, with the topic and the name of its file."""
    with tempfile.NamedTemporaryFile() as listing:
        command = [PROGRAM, "--gtest_list_tests", f"--gtest_output=json:{listing.name}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        suites = json.load(listing)["testsuites"]
    return [
        (f"{suite['name']}.{test['name']}", Path(test["file"]).parts[-2:])
        for suite in suites
        for test in suite["testsuite"]
    ]


class GtestFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        names = [name for name, file in listed_tests() if file == self.path.parts[-2:]]
        if not names:
            raise self.CollectError(f"{PROGRAM} has no test from this file; build it first")
        for name in names:
            yield pytest.Function.from_parent(self, name=name, callobj=runner_of(name))


def runner_of(name: str):
    def run() -> None:
        command = [PROGRAM, f"--gtest_filter={name}"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0 or f"[ RUN      ] {name}\n" not in done.stdout:
            pytest.fail(f"exit code {done.returncode}\n{done.stdout}{done.stderr}", pytrace=False)
        if "[  SKIPPED ]" in done.stdout:
            pytest.skip(done.stdout.partition(": Skipped\n")[2].partition("\n")[0])

    return run
