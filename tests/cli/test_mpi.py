"""`tune` and `train` under mpirun, with local ranks."""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import HOLD_AT_CHECKPOINT, PACKAGE, PROGRAM, minitvm, minitvm_json, preloading, refusal
from sequence_models import descended, in_file, initial, sentences, tagger, tagging_loss
from training_models import (
    assert_near,
    assert_same_bits,
    images,
    perceptron,
    regularised,
    samples,
    weights_of,
)

import minitvm as mt

needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")

MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
# Searches end at their number of trials, and never for lack of time.
TUNE = ["tune", "net.onnx", "--threads", "1", "--database", "records.db", "--budget", "1h"]
TRAIN = ["train", "model.onnx", "--data", "data.npz", "-o", "out.onnx"]


@pytest.fixture(autouse=True)
def files(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    monkeypatch.setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none")
    b = onnx_models.ModelBuilder()
    product = b.node("MatMul", b.input("x", ["rows", 72]), b.weight(72, 88))
    onnx.save(b.model(b.node("Relu", product)), folder / "net.onnx")
    onnx.save(perceptron(), folder / "model.onnx")
    np.savez(folder / "data.npz", **samples(50))


def start(*commands: list[str | Path]) -> subprocess.Popen[str]:
    """One rank for each command."""
    ranks = [word for command in commands for word in (":", "-n", "1", *command)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A rank takes two trials at a time for each of its cores, so more cores would leave some idle.
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    return subprocess.Popen(["taskset", "-c", cores, *MPIRUN, *ranks[1:]], text=True, **pipes)


def together(*flags: list[str], status: int = 0) -> tuple[str, str]:
    with start(*([PROGRAM, *each] for each in flags)) as job:
        out, err = job.communicate()
    assert job.returncode == status, err
    return out, err


def kill_a_rank_once(is_time: Callable[[], bool], command: list[str | Path]) -> None:
    with start(command, command) as job:
        while not is_time():
            assert job.poll() is None, job.communicate()
            time.sleep(0.005)
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), signal.SIGKILL)
        job.communicate()
    assert job.returncode != 0


def recorded() -> list[str]:
    with (
        contextlib.suppress(sqlite3.OperationalError),
        contextlib.closing(sqlite3.connect("file:records.db?mode=ro", uri=True)) as database,
    ):
        rows = database.execute("SELECT record FROM trials ORDER BY id").fetchall()
        return [json.dumps(json.loads(record)["schedule"]) for [record] in rows]
    return []


def trained() -> dict[str, np.ndarray]:
    return weights_of(onnx.load("out.onnx"))


@needs_mpi
@pytest.mark.parametrize(
    ("algorithm", "ranks"),
    [
        *((name, 2) for name in ("auto", "grid", "annealing", "genetic", "bayesian")),
        ("random", 4),
        ("differential-evolution", 4),
    ],
)
def test_one_search_runs_on_all_ranks(algorithm: str, ranks: int) -> None:
    flags = ["--algorithm", algorithm, "--trials", "12", "--json", "--verbose"]
    others = ["tune", "absent.onnx", "--threads", "1", "--database", "other.db", "--verbose"]
    out, err = together([*TUNE, *flags], *[others] * (ranks - 1))
    result = json.loads(out)
    assert 0 < result["valid_trials"] <= result["trials"] == len(set(recorded())) <= 12
    timed = [int(count) for count in re.findall(r"rank \d timed (\d+)", err)]
    assert len(timed) == ranks - 1
    assert 0 < sum(timed) <= result["trials"]
    assert algorithm != "random" or min(timed) > 0
    assert not Path("other.db").exists()


@needs_mpi
def test_ranks_count_by_their_labels() -> None:
    data = sentences([9, 8, 9, 2, 1, 3])
    data["labels"][4][:] = -100
    onnx.save(tagger(), "model.onnx")
    np.savez("data.npz", **in_file(data))
    flags = [*TRAIN, "--optimizer", "sgd", "--lr", "0.5", "--batch-size", "3", "--accumulate", "2"]
    flags += ["--no-shuffle", "--eval", "data.npz", "--json"]
    (epoch,) = json.loads(together(flags, flags)[0])["epochs"]
    before = initial(tagger())
    after = descended(lambda w: tagging_loss(w, data), before, 0.5)
    assert_near(initial(onnx.load("out.onnx")), after, 1e-8)
    assert epoch["loss"] == pytest.approx(tagging_loss(before, data))
    assert epoch["eval_loss"] == pytest.approx(tagging_loss(after, data))


@needs_mpi
def test_python_ranks_end_with_the_same_winner_and_weights() -> None:
    script = f"""
import json, os, sys
sys.path.insert(0, {str(PACKAGE.parent)!r})
import minitvm as mt
result = mt.tune("net.onnx", 3600, trials=8, threads=1, database="records.db", distributed=True)
trainer = mt.Trainer("model.onnx")
trainer.fit("data.npz", batch_size=16, distributed=True)
with open(os.environ["OMPI_COMM_WORLD_RANK"] + ".json", "w") as file:
    weights = [each.tolist() for each in trainer.weights().values()]
    json.dump([result.trials, result.kernels[0].schedule_after.text(), weights], file)
"""
    with start(*[[sys.executable, "-c", script]] * 2) as job:
        assert job.wait() == 0, job.communicate()
    assert Path("0.json").read_text() == Path("1.json").read_text()
    assert json.loads(Path("0.json").read_text())[0] == 8


@needs_mpi
def test_ranks_that_differ_are_refused() -> None:
    _, err = together(TUNE, [*TUNE, "--target", "aarch64"], status=2)
    assert re.search("same target, but rank 0 has .* and rank 1 has", err)
    _, err = together(TRAIN, [*TRAIN, "--lr", "0.5"], status=2)
    assert "same lr, but rank 0 has 0.001 and rank 1 has 0.5" in err
    _, err = together(["tune", "absent.onnx"], TUNE, status=2)
    assert "absent.onnx" in err


@needs_mpi
def test_a_lost_rank_ends_the_search_and_the_next_goes_on() -> None:
    flags = [*TUNE, "--algorithm", "random"]
    kill_a_rank_once(lambda: bool(recorded()), [PROGRAM, *flags])
    before = recorded()
    together(*[[*flags, "--trials", "4"]] * 2)
    assert len(set(recorded())) == len(before) + 4


@needs_mpi
@pytest.mark.parametrize(("ranks", "more"), [(2, "--accumulate 3"), (4, "--clip-norm 0.1")])
def test_ranks_train_as_one_does(ranks: int, more: str) -> None:
    """The last batch has two samples, which leaves two of four ranks without any."""
    flags = [*TRAIN, "--batch-size", "12", "--epochs", "2", "--eval", "data.npz", *more.split()]
    alone, expected = minitvm_json(*flags), trained()
    result = json.loads(together(*[[*flags, "--json"]] * ranks)[0])
    assert_near(trained(), expected, 1e-9)
    assert result["losses"] == pytest.approx(alone["losses"], rel=1e-6)
    assert result["epochs"][1] == pytest.approx(alone["epochs"][1], rel=1e-6)


@needs_mpi
def test_an_overflow_on_one_rank_is_skipped_by_all() -> None:
    onnx.save(perceptron(np.float32), "model.onnx")
    data = samples(16, np.float32)
    data["x"][7, 0] = 1e30
    np.savez("data.npz", **data)
    flags = [
        *TRAIN,
        "--batch-size",
        "8",
        "--no-shuffle",
        "--precision",
        "fp16",
        "--loss-scale",
        "8",
    ]
    assert minitvm_json(*flags)["skipped"] == 1
    expected = trained()
    assert json.loads(together(*[[*flags, "--json"]] * 2)[0])["skipped"] == 1
    assert_near(trained(), expected, 1e-4)


@needs_mpi
def test_resuming_after_a_lost_rank_ends_with_the_same_weights() -> None:
    onnx.save(regularised(), "model.onnx")
    np.savez("data.npz", **images(50))
    flags = [*TRAIN, "--batch-size", "8", "--accumulate", "2", "--epochs", "40", "--resume"]
    together(flags, flags)
    expected, checkpoint = trained(), Path("out.onnx.checkpoint")
    checkpoint.unlink()
    held = [*preloading(HOLD_AT_CHECKPOINT), PROGRAM]
    kill_a_rank_once(Path("held").exists, [*held, *flags, "--checkpoint-every", "1"])
    together(flags, [*flags, "--checkpoint", "absent/elsewhere"])
    assert_same_bits(trained(), expected)


@needs_mpi
def test_an_error_of_mpi_ends_the_job(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    source = Path(__file__).with_name("failing_mpi.c")
    link = ["-Wl,--no-as-needed", "-l:libmpi.so.40", "-o", "failing.so"]
    subprocess.run(["gcc", "-shared", "-fPIC", source, *link], check=True)
    monkeypatch.setenv("MINITVM_MPI_LIBRARY", str(folder / "failing.so"))
    _, err = together(TRAIN, TRAIN, status=2)
    assert "MPI_Allreduce failed: MPI_ERR_COUNT" in err
    assert not Path("out.onnx").exists()


def test_a_launcher_without_mpi_is_an_error(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MINITVM_MPI_LIBRARY", "libabsent.so")
    minitvm(*TRAIN)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert "one of 2 ranks, but there is no MPI support" in refusal(*TUNE)
    assert "no MPI support" in refusal(*TRAIN)
    with pytest.raises(mt.Error, match="no MPI support"):
        mt.tune("net.onnx", distributed=True)
