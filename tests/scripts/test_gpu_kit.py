"""The GPU kit's runner goes on after a failure or a hang, and reports each."""

import fcntl
import os
import re
from pathlib import Path

from gpu_kit import Outcome, Part, parts_for, run_part, run_parts, summary_of, write_report

ROOT = Path(__file__).parents[2]


def shell(name: str, script: str, share: float = 1) -> Part:
    return Part(name, ["sh", "-c", script], share, {"WORD": name})


def passes(folder: Path, *parts: Part) -> bool:
    return write_report(folder, "", run_parts(parts, 1000, folder, os.environ, grace=0))


def test_a_failure_and_a_hang_stop_no_later_part(tmp_path: Path) -> None:
    hang = shell("hang", "sleep 1000", share=0)
    assert not passes(tmp_path, hang, shell("crash", "kill -9 $$"), shell("last", "echo $WORD"))
    report = (tmp_path / "report.md").read_text()
    verdicts = re.findall(r"## (.*),", report)
    assert verdicts == ["hang: OUT OF TIME", "crash: FAILED", "last: passed"]
    assert report.endswith("Failed: hang, crash.\n")
    assert (tmp_path / "last.log").read_text() == "last\n"


def test_a_part_may_use_the_time_that_earlier_ones_left(tmp_path: Path) -> None:
    assert passes(tmp_path, shell("quick", "true"), shell("slow", "sleep 0.1", share=0))


def test_a_part_leaves_no_process_behind(tmp_path: Path) -> None:
    """The shell's child ignores interrupts, and holds a lock for as long as it lives."""
    lock = tmp_path / "lock"
    part = shell("parent", f"exec 9>{lock}; flock 9; sleep 1000 &")
    assert run_part(part, 1e9, tmp_path, os.environ, grace=0).verdict == "passed"
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def test_the_summary_keeps_failures_and_totals(tmp_path: Path) -> None:
    log = tmp_path / "log"
    log.write_text("a.py::b PASSED\nFAILED a.py::c - wrong\n=== 1 failed, 1 passed in 0.5s ===\n")
    lines = summary_of(Outcome("tests", "FAILED", 1, log)).split("\n\n")[1].splitlines()
    assert lines == ["    FAILED a.py::c - wrong", "    1 failed, 1 passed in 0.5s"]


def test_the_summary_of_a_race_has_the_cause_of_a_failure(tmp_path: Path) -> None:
    log = tmp_path / "log"
    log.write_text("an illegal address\n| minilm | FAILED |\n")
    failed, passed = (summary_of(Outcome("race", each, 1, log)) for each in ("FAILED", "passed"))
    assert "| minilm | FAILED |\n    an illegal address" in failed
    assert "| minilm" in passed
    assert "illegal" not in passed


def test_the_parts_name_files_that_exist(tmp_path: Path) -> None:
    words = " ".join(word for p in parts_for("cuda", False, 1, tmp_path) for word in p.command[1:])
    files = set(re.findall(r"(?:tests|bench)/\S+\.py", words))
    assert "bench/gpu.py" in files
    assert [file for file in files if not (ROOT / file).exists()] == []
