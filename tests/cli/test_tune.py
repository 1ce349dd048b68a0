"""The `tune` command. Nothing here depends on which schedule turns out fastest."""

import contextlib
import json
import os
import pty
import re
import signal
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_models
import pytest
from command import PROGRAM, minitvm, minitvm_json, refusal

NET = ("net.onnx", "--dim", "rows=48", "--database", "records.db")
# Searches end at their number of trials, and never for lack of time.
TUNE = ("tune", *NET, "--budget", "1h")
ODD_NAME = "<script>&amp;"


@pytest.fixture(autouse=True)
def net(folder: Path) -> None:
    b = onnx_models.ModelBuilder()
    product = b.node("MatMul", b.input("x", ["rows", 72]), b.weight(72, 88))
    model = b.model(b.node("Relu", product, output="y"))
    model.graph.node[0].name = ODD_NAME
    onnx.save(model, "net.onnx")


def records() -> dict[str, Any]:
    minitvm("tune", "--database", "records.db", "--export", "records.json")
    return json.loads(Path("records.json").read_text())


def schedules(trials: list[dict[str, Any]]) -> list[str]:
    return [json.dumps(trial["schedule"]) for trial in trials]


@contextlib.contextmanager
def tuner(*flags: str, stderr: int = subprocess.PIPE) -> Iterator[subprocess.Popen[str]]:
    """In a process group of its own, as a shell would start it."""
    with subprocess.Popen(
        [PROGRAM, *TUNE, *flags], stdout=subprocess.PIPE, stderr=stderr, text=True, process_group=0
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_trials(process: subprocess.Popen[str], count: int) -> None:
    while process.poll() is None:
        with (
            contextlib.suppress(sqlite3.OperationalError),
            contextlib.closing(sqlite3.connect("file:records.db?mode=ro", uri=True)) as database,
        ):
            if database.execute("SELECT count(*) FROM trials").fetchone()[0] >= count:
                return
        time.sleep(0.02)
    pytest.fail(f"the tuner ended early: {process.communicate()}")


def test_tuning_reports_and_records_its_trials() -> None:
    result = minitvm_json(*TUNE, "--trials", "6", "--threads", "1", "--html", "report.html")
    [kernel] = result["kernels"]
    assert result["input_shapes"] == {"x": [48, 72]}
    assert (result["threads"], result["interrupted"]) == (1, False)
    assert 0 < result["valid_trials"] <= result["trials"] == len(kernel["history"]) <= 6
    assert 0 < result["seconds_after"] <= result["seconds_before"]
    assert result["improved"] == (kernel["schedule_after"] != kernel["schedule_before"])

    stored = records()
    assert len(set(schedules(stored["trials"]))) == result["trials"]
    assert [w["schedule"] for w in stored["winners"]] == [kernel["schedule_after"]] * result[
        "improved"
    ]

    tags: list[str] = []
    texts: list[str] = []

    class Page(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            assert not {"src", "href"} & dict(attrs).keys()
            tags.append(tag)

        def handle_data(self, data: str) -> None:
            texts.append(data)

    Page().feed(Path("report.html").read_text())
    assert {"svg", "path", "table", "pre"} <= set(tags)
    assert "script" not in tags
    assert any(ODD_NAME in text for text in texts)


@pytest.mark.parametrize(
    ("algorithm", "option"),
    [
        ("random", "repeats=3"),
        ("grid", "max_trials=3"),
        ("annealing", "cooling_rate=0.5"),
        ("genetic", "mutation_rate=0.5"),
        ("bayesian", "acquisition=ei"),
        ("differential-evolution", "population=4"),
    ],
)
def test_each_algorithm_can_be_chosen(algorithm: str, option: str) -> None:
    flags = ("--algorithm", algorithm, "--option", option, "--seed", "1", "--effort", "quick")
    [kernel] = minitvm_json(*TUNE, "--trials", "4", *flags)["kernels"]
    assert kernel["algorithm"] == algorithm
    assert 0 < kernel["trials"] <= 4


def test_no_effort_searches_nothing() -> None:
    result = minitvm("tune", *NET, "--effort", "none", "--budget", "1.5m")
    assert "0 trials" in result.stdout
    assert result.stderr == ""


def test_imported_winners_reach_the_compiler_and_hold_at_other_sizes() -> None:
    minitvm(*TUNE, "--trials", "6", "--algorithm", "random")
    stored = records()
    untuned = minitvm("inspect", "net.onnx", "--stage", "loops").stdout
    session = onnx_models.onnx_runtime(Path("net.onnx"))
    listings = set()
    for number, trial in enumerate([t for t in stored["trials"] if t["status"] == "valid"][-2:]):
        Path("winner.json").write_text(json.dumps(stored | {"trials": [], "winners": [trial]}))
        database = ("--database", f"{number}.db")
        assert minitvm_json("tune", "--import", "winner.json", *database)["imported"] == 1
        assert minitvm_json("tune", "--import", "winner.json", *database)["imported"] == 0
        listings.add(minitvm("inspect", "net.onnx", "--stage", "loops", *database).stdout)
        for rows in (1, 48, 101):
            x = np.random.default_rng(rows).standard_normal((rows, 72), np.float32)
            np.save("x.npy", x)
            minitvm("run", "net.onnx", "-i", "x.npy", "-o", "y.npy", *database)
            onnx_models.assert_close([np.load("y.npy")], session.run(None, {"x": x}))
    assert listings - {untuned}


def test_a_killed_tuner_is_resumed() -> None:
    with tuner("--algorithm", "random") as process:
        wait_for_trials(process, 3)
    before = schedules(records()["trials"])
    assert len(before) >= 3
    assert minitvm_json(*TUNE, "--algorithm", "random", "--trials", "3")["trials"] == 3
    after = schedules(records()["trials"])
    assert after[: len(before)] == before
    assert len(set(after)) == len(before) + 3


def test_ctrl_c_ends_with_a_summary() -> None:
    with tuner("--html", "report.html") as process:
        wait_for_trials(process, 2)
        os.killpg(process.pid, signal.SIGINT)
        summary, messages = process.communicate()
    assert (process.returncode, messages) == (130, "wrote report.html\n")
    assert "interrupted" in summary
    stored = records()
    assert stored["winners"] == []
    assert "crashed" not in {trial["status"] for trial in stored["trials"]}


def test_two_tuners_share_a_database() -> None:
    flags = ("--algorithm", "random", "--trials", "5", "--json")
    with tuner(*flags, "--seed", "1") as one, tuner(*flags, "--seed", "2") as other:
        results = [json.loads(process.communicate()[0]) for process in (one, other)]
    assert [result["trials"] for result in results] == [5, 5]
    assert len(records()["trials"]) >= 10


@pytest.mark.parametrize(("flag", "shown"), [("--verbose", True), ("--quiet", False)])
def test_a_terminal_gets_a_progress_bar(
    flag: str, shown: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    written = b""
    with tuner("--trials", "3", flag, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
            while more := os.read(screen, 4096):
                written += more
        assert process.wait() == 0
    os.close(screen)
    assert bool(re.search(rb"\[[= ]+\] +\d+%  \d\.\d\dx  \d+ trials", written)) == shown
    assert bool(written) == shown


def test_a_damaged_or_newer_database_is_left_alone() -> None:
    minitvm(*TUNE, "--trials", "2")
    path = Path("records.db")
    sound = path.read_bytes()
    newer = sound[:60] + (7).to_bytes(4) + sound[64:]
    for contents, cause in ((sound[: len(sound) // 2], "damaged"), (newer, "version 7, newer")):
        path.write_bytes(contents)
        for line in (TUNE, ("compile", "net.onnx", "-o", "net.so", "--database", path)):
            assert re.search(f"records.db: .*{cause}", refusal(*line))
        assert path.read_bytes() == contents


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", ["MODEL"]),
        ("--export a.json --html a.html", ["MODEL"]),
        ("--export a.json", ["no tuning records"]),
        ("--import net.onnx", ["net.onnx", "not JSON"]),
        ("absent.onnx", ["absent.onnx", "No such file"]),
        *(
            (f"net.onnx --budget={text}", ["--budget", "2m"])
            for text in ("soon", "0", "-1s", "5d", "inf", "nan")
        ),
        ("net.onnx --trials many", ["--trials", "many"]),
        ("net.onnx --seed 1.5", ["--seed", "1.5"]),
        ("net.onnx --effort heroic", ["heroic", "quick"]),
        ("net.onnx --algorithm magic", ["magic", "differential-evolution"]),
        ("net.onnx --option population", ["NAME=VALUE"]),
        ("net.onnx --option colour=red", ["colour", "finalists"]),
        ("net.onnx --option repeats=often", ["repeats", "often"]),
        ("net.onnx --algorithm genetic --option mutation_rate=2", ["mutation_rate", "0 to 1"]),
        ("net.onnx --dim columns=3", ["columns"]),
        ("net.onnx --html absent/report.html", ["absent/report.html"]),
        ("net.onnx --html net.onnx", ["it is the model"]),
        ("net.onnx --export records.db", ["it is the database"]),
    ],
)
def test_bad_flags(flags: str, words: list[str]) -> None:
    message = refusal("tune", "--database", "records.db", *flags.split())
    assert [word for word in words if word not in message] == [], message
