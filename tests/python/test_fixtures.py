"""Files that earlier releases wrote still open, and those of later ones are refused."""

import json
import platform
import shutil
import sqlite3
import subprocess
from contextlib import AbstractContextManager, closing
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from training_models import (
    Arrays,
    Optimizer,
    assert_near,
    batches,
    loss_and_gradients,
    traced_trainer,
    weights_of,
)

import minitvm as mt
from minitvm import autoschedule as auto

RELEASES = sorted(each.parent for each in onnx_models.ROOT.glob("tests/fixtures/*/model.onnx"))
SETTING = {"target": "x86-64", "threads": 1}
FIT = {"batch_size": 8, "shuffle": False, "checkpoint": "checkpoint.npz", "quiet": True}

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name)
def release(
    request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """Each test works on a copy."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


@pytest.fixture
def data() -> Arrays:
    return dict(np.load("data.npz"))


@pytest.fixture
def weights() -> Arrays:
    return weights_of(onnx.load("model.onnx"))


def assert_is_the_model(executable: mt.Executable) -> None:
    w, x = weights_of(onnx.load("model.onnx")), np.load("data.npz")["x"]
    expected = np.tanh(x @ w["first.w"] + w["first.b"]) @ w["last.w"] + w["last.b"]
    assert [repr(each) for each in executable.inputs] == ["x: float32[batch, 5]"]
    for rows in 1, len(x):
        np.testing.assert_allclose(executable.run({"x": x[:rows]})[0], expected[:rows], atol=1e-5)


@on_x86
def test_the_library_runs() -> None:
    assert_is_the_model(mt.load_library("model.so"))


@on_x86
def test_the_training_step_runs(data: Arrays, weights: Arrays) -> None:
    step = mt.load_library("step.so")
    feed = {each.name: np.zeros(each.shape, each.dtype) for each in step.inputs} | weights | data
    loss, is_updated = step.run(feed)
    assert loss == pytest.approx(loss_and_gradients(weights, data)[0], rel=1e-5)
    assert is_updated
    assert not feed["momentum:last.w"].any(), "the state is known as such, and so is copied"


def test_the_text_form_of_a_model() -> None:
    assert_is_the_model(mt.compile("model.mtvm"))


def test_the_text_form_of_a_program() -> None:
    x, n = np.array([3.0, -1.5, 0.25, 2.0]), 2
    value, gradient = mt.compile("program.mtvm")(x, np.int64(n))
    # How often each element counts: a quarter once it is halved twice, and once for each running
    # sum but the nth, and once reversed.
    counts = 0.25 + np.arange(len(x), 0, -1) - (np.arange(len(x)) <= n) + 1
    assert value == pytest.approx(np.sum(x**n) + counts @ x + np.sin(x[n]), rel=1e-12)
    expected = n * x ** (n - 1) + counts + np.eye(len(x))[n] * np.cos(x[n])
    np.testing.assert_allclose(gradient, expected, rtol=1e-12)


def test_the_schedule_applies() -> None:
    schedule = auto.ScheduleConfig.from_json(Path("schedule.json").read_text())
    assert [(loop, p.transform.name, p.names, p.factors) for loop, p in schedule.transforms] == [
        ("C:i", "TILE", ["C:j"], [4, 16]),
        ("C:io", "PARALLEL", [], []),
        ("C:ji", "VECTORIZE", [], [0]),
        ("S", "COMPUTE_AT", ["C:jo"], []),
        ("S:k", "REORDER", ["S:i", "S:j"], []),
        ("S:i", "UNROLL", [], [0]),
        ("S:j", "PACK", [], [1, 16]),
        ("S:j", "VECTORIZE", [], [0]),
        ("S:k", "SPLIT", [], [8]),
    ]
    random = np.random.default_rng(0)
    a, w = (random.standard_normal(shape, np.float32) for shape in [(10, 20), (20, 35)])
    definition = "input A: float32[M, 20]; S[i, j] += A[i, k] * W[k, j]; C[i, j] = max(S[i, j], 0)"
    [c] = mt.kernel(definition, W=w).compile(schedule)(a)
    np.testing.assert_allclose(c, np.maximum(a @ w, 0), atol=1e-5)


def stored_records() -> dict:
    return json.loads(Path("records.json").read_text())


def test_the_database_and_its_export_hold_the_same() -> None:
    records = stored_records()
    count = len(records["trials"]) + len(records["winners"])
    assert mt.import_records("records.json", "tuning.db") == 0
    assert mt.import_records("records.json", "new.db") == count > 1
    for database in "tuning.db", "new.db":
        mt.export_records("again.json", database)
        again = json.loads(Path("again.json").read_text())
        assert (again["trials"], again["winners"]) == (records["trials"], records["winners"])


def test_the_winner_is_used() -> None:
    (winner,) = stored_records()["winners"]
    lines = auto.ScheduleConfig.from_json(json.dumps(winner["schedule"])).text().split()

    def has_winner(**options: object) -> bool:
        return " ".join(lines) in " ".join(mt.inspect("model.onnx", "kernels", **options).split())

    assert has_winner(database="tuning.db", **SETTING)
    assert not has_winner(**SETTING)


@on_x86
def test_the_winner_is_right() -> None:
    assert_is_the_model(mt.compile("model.onnx", database="tuning.db", **SETTING))


@on_x86
def test_a_search_goes_on_from_the_trials() -> None:
    class Look(auto.SearchAlgorithm):
        def run(self, session: auto.SearchSession) -> None:
            known.extend(trial.measurement.seconds for trial in session.known)

    known: list[float] = []
    records = stored_records()
    key = records["winners"][0]["kernel"]
    (kernel,) = (k for k in auto.kernels_of("model.onnx", target="x86-64") if k.key == key)
    measure = auto.MeasureOptions(dims={"batch": 8}, **SETTING)
    auto.AutoScheduler(Look(), measure=measure, database="tuning.db").auto_schedule(kernel)
    assert len(known) == sum(trial["kernel"] == key for trial in records["trials"]) > 0


def test_training_resumes(data: Arrays, weights: Arrays) -> None:
    reference, losses = Optimizer(weights, lr=0.05), []
    for batch in [*batches(data, 8)] * 2:
        loss, gradients = loss_and_gradients(reference.weights, batch)
        reference.step(gradients)
        losses.append(loss)
    trainer = mt.Trainer("model.onnx", lr=0.05)
    trainer.load_checkpoint("checkpoint.npz")
    assert abs(trainer.weights()["last.w"] - weights["last.w"]).max() > 0.1

    # A run that began afresh would give the same numbers, but for this mark.
    stored = dict(np.load("checkpoint.npz"))
    stored["history:losses"][0] = losses[0] = 7
    np.savez("checkpoint.npz", **stored)
    trainer = mt.Trainer("model.onnx", lr=0.05)
    history = trainer.fit(data, epochs=2, resume=True, **FIT)
    np.testing.assert_allclose(history.losses, losses, rtol=1e-4)
    assert_near(trainer.weights(), reference.weights, 1e-4)


def test_a_traced_model_resumes(data: Arrays) -> None:
    fit = FIT | {"checkpoint": "traced.npz", "resume": True}
    stored = np.load("traced.npz")["history:losses"]
    unbroken = traced_trainer(data).fit(data, epochs=2, **FIT | {"checkpoint": None}).losses
    resumed = traced_trainer(data).fit(data, epochs=2, **fit).losses
    np.testing.assert_array_equal(resumed[: len(stored)], stored)
    np.testing.assert_allclose(resumed, unbroken, rtol=1e-4)
    # This build has now written the file, so it can tell that the function has changed.
    with pytest.raises(mt.Error, match="a different model"):
        traced_trainer(data, limit=6).fit(data, epochs=3, **fit)


def test_mixed_precision_resumes(weights: Arrays) -> None:
    trainer = mt.Trainer("model.onnx", precision="fp16", lr=0.05)
    assert trainer.loss_scale == 65536
    trainer.load_checkpoint("mixed.npz")
    assert trainer.loss_scale == 32768
    assert_near(trainer.weights(), weights, 0)


def refusing_a_later_version() -> AbstractContextManager[object]:
    return pytest.raises(mt.Error, match=r"version 99\b.*version \d")


def replace(path: str, old: str, new: str) -> str:
    Path(path).write_text(text := Path(path).read_text().replace(old, new, 1))
    return text


def test_later_text_is_refused() -> None:
    replace("model.mtvm", "minitvm 1", "minitvm 99")
    with refusing_a_later_version():
        mt.load("model.mtvm")
    with refusing_a_later_version():
        auto.ScheduleConfig.from_json(replace("schedule.json", '"version":1', '"version":99'))
    replace("records.json", '"version":1', '"version":99')
    with refusing_a_later_version():
        mt.import_records("records.json", "new.db")


def test_a_later_database_is_refused() -> None:
    with closing(sqlite3.connect("tuning.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with refusing_a_later_version():
        mt.compile("model.onnx", database="tuning.db")


def test_a_later_checkpoint_is_refused() -> None:
    np.savez("later.npz", **{**np.load("checkpoint.npz"), "checkpoint:version": np.int64(99)})
    with refusing_a_later_version():
        mt.Trainer("model.onnx", lr=0.05).load_checkpoint("later.npz")


def test_a_later_library_is_refused() -> None:
    Path("later.c").write_text("const long minitvm_library[1] = {99};\n")
    subprocess.run(["cc", "-shared", "-fPIC", "later.c", "-o", "later.so"], check=True)
    with refusing_a_later_version():
        mt.load_library("later.so")
